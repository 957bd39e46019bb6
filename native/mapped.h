// Reading memory that may be a mapped file.
#pragma once

#include "common.h"

namespace headrace {

// Takes over SIGBUS, passing on any that `read_mapped` did not cause.
void install_mapping_guard();

// Runs `read`. If a file is truncated under its mapping, that throws IoFailure instead of killing the process.
// The frames of `read` are then abandoned, so they must hold no lock and nothing worth freeing.
void read_mapped(void (*read)(void*), void* context);

template <class Read>
void read_mapped(Read read) {
  read_mapped([](void* context) { (*static_cast<Read*>(context))(); }, &read);
}

inline void copy_mapped(uint8_t* to, const uint8_t* from, size_t size) {
  read_mapped([=] { std::memcpy(to, from, size); });
}

// Shuffled rows miss every cache. Asking for a later row's first lines now overlaps the waits.
inline void prefetch(const uint8_t* at, size_t size) {
  for (size_t offset = 0; offset < size && offset < 1024; offset += 64) __builtin_prefetch(at + offset);
}
constexpr size_t kPrefetchRows = 4;

}  // namespace headrace
