// The threads of one CUDA block. On the host a loop stands in for them.
//
// A team works in phases, and its threads wait for each other after each. Within a phase no thread may read what
// another writes, so the order of the host's loop cannot matter. Code between phases runs in every thread of a GPU, so
// it may read only what the kernel never writes.
#pragma once

#include "portable.h"

namespace headrace {

struct Team {
  int32_t size;
  int32_t tile, tiles;  // Several teams may share one image.

#ifdef __CUDACC_RTC__
  // One phase. Returns whether `work(thread)` was true in any thread.
  template <class Work>
  HEADRACE_PORTABLE bool any(Work work) const {
    return __syncthreads_or(work(int32_t(threadIdx.x)));
  }

  template <class Work>
  HEADRACE_PORTABLE void each_without_waiting(Work work) const {
    work(int32_t(threadIdx.x));
  }
#else
  const int32_t* order;  // Of the threads.

  template <class Work>
  bool any(Work work) const {
    bool found = false;
    for (int32_t turn = 0; turn < size; ++turn) found |= work(order[turn]);
    return found;
  }

  template <class Work>
  void each_without_waiting(Work work) const {
    for (int32_t turn = 0; turn < size; ++turn) work(order[turn]);
  }
#endif

  // One phase, in which this team alone works on all items. Returns whether `work(item)` was true for any.
  template <class Work>
  HEADRACE_PORTABLE bool any_of(int32_t items, Work work) const {
    return any([&](int32_t thread) {
      bool found = false;
      for (int32_t item = thread; item < items; item += size) found |= work(item);
      return found;
    });
  }

  template <class Work>
  HEADRACE_PORTABLE void each_of(int32_t items, Work work) const {
    any_of(items, [&](int32_t item) {
      work(item);
      return false;
    });
  }

  // A kernel's last phase, in which all of the image's teams share the items.
  template <class Work>
  HEADRACE_PORTABLE void share(int32_t items, Work work) const {
    each_without_waiting([&](int32_t thread) {
      HEADRACE_KEEP_LOOP
      for (int32_t item = tile * size + thread; item < items; item += tiles * size) work(item);
    });
  }
};

HEADRACE_PORTABLE void count_one(uint32_t* counter) {
#ifdef __CUDACC_RTC__
  atomicAdd(counter, 1u);
#else
  ++*counter;
#endif
}

}  // namespace headrace
