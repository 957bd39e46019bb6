// Values that will not be read soon go around the CPU's caches, which saves fetching the lines that they replace.
#pragma once

#include <algorithm>

#include "common.h"

namespace headrace {

// Whether a chunk's output is too large to stay in a core's own cache.
inline bool is_worth_streaming(size_t output_bytes) { return output_bytes > (2 << 20) && use_simd(); }

// Call it after the last of them, or another thread might not see it.
inline void finish_streaming() {
#ifdef HEADRACE_X86
  _mm_sfence();
#endif
}

template <class Value>
HEADRACE_AVX2 void stream(Value* to, const Value* from, size_t count) {
#ifdef HEADRACE_X86
  constexpr size_t kAtOnce = sizeof(__m256i) / sizeof(Value);
  for (; count && reinterpret_cast<uintptr_t>(to) % sizeof(__m256i); --count) *to++ = *from++;
  for (; count >= kAtOnce; count -= kAtOnce, to += kAtOnce, from += kAtOnce)
    _mm256_stream_si256((__m256i*)to, _mm256_loadu_si256((const __m256i*)from));
#endif
  std::copy_n(from, count, to);
}

// Writes compute(0), compute(1), ...
template <class Value, class Compute>
[[gnu::always_inline]] inline void write_values(Value* __restrict to, size_t count, bool streams, Compute&& compute) {
  constexpr size_t kBlock = 1024 / sizeof(Value);
  if (!streams) {
    for (size_t i = 0; i < count; ++i) to[i] = compute(i);
    return;
  }
  alignas(64) Value block[kBlock];
  for (size_t done = 0; done < count; done += kBlock) {
    const size_t size = std::min(kBlock, count - done);
    for (size_t i = 0; i < size; ++i) block[i] = compute(done + i);
    stream(to + done, block, size);
  }
}

}  // namespace headrace
