// What this thread's kernels have done since Python last asked. It tells apart the parts of a fused pass.
#pragma once

#include <chrono>

namespace headrace {

struct Counters {
  double bytes_read, decoding_seconds, resizing_seconds;
  double decoded_bytes, resized_bytes;  // Of the whole images, whatever part was needed.
  double helpers_cpu, helpers_wall;     // The seconds that other threads gave to this one's loops.
  double shared_cpu, shared_wall;       // The seconds of all threads in those loops, with this one's.

  void add(const Counters& other) {
    bytes_read += other.bytes_read;
    decoding_seconds += other.decoding_seconds;
    resizing_seconds += other.resizing_seconds;
    decoded_bytes += other.decoded_bytes;
    resized_bytes += other.resized_bytes;
    helpers_cpu += other.helpers_cpu;
    helpers_wall += other.helpers_wall;
  }
};

inline thread_local Counters counters{};

// Adds the time of its own life to a counter.
class Timer {
 public:
  explicit Timer(double& seconds) : seconds_(seconds) {}
  ~Timer() { seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  double& seconds_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace headrace
