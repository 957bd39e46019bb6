// Reading memory that may be a mapped file.
#pragma once

#include "common.h"

namespace headrace {

// Takes over SIGBUS, passing on any that `read_mapped` did not cause.
void install_mapping_guard();

// Runs `read`. If a file is truncated under its mapping, that throws IoFailure instead of killing the process.
// The frames of `read` are then abandoned, so they must hold no lock and nothing worth freeing.
void read_mapped(void (*read)(void*), void* context);

// One guard for all rows, as setting it up costs as much as copying a small one.
template <class Body>
void for_each_mapped_row(size_t rows, Body&& body) {
  volatile size_t current = 0;
  auto loop = [&] {
    for (size_t row = 0; row < rows; ++row) {
      current = row;
      std::atomic_signal_fence(std::memory_order_seq_cst);
      body(row);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
  };
  blaming(current, [&] { read_mapped([](void* context) { (*static_cast<decltype(loop)*>(context))(); }, &loop); });
}

// Shuffled rows miss every cache. Asking for a later row's first lines now overlaps the waits.
inline void prefetch(const uint8_t* at, size_t size) {
  for (size_t offset = 0; offset < size && offset < 1024; offset += 64) __builtin_prefetch(at + offset);
}
constexpr size_t kPrefetchRows = 12;

}  // namespace headrace
