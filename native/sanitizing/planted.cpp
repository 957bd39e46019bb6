// One fault for each sanitizer, to show that it is live. Only sanitized builds have them.
#include <climits>
#include <thread>
#include <vector>

extern "C" {

[[gnu::visibility("default")]] int planted_overrun(int size) {
  const std::vector<char> bytes(size);
  return bytes.data()[size];
}

[[gnu::visibility("default")]] int planted_overflow(int step) { return INT_MAX + step; }

[[gnu::visibility("default")]] int planted_race(int count) {
  std::thread other([&] { ++count; });
  ++count;
  other.join();
  return count;
}
}
