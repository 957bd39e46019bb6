// Copying out of memory that may be a mapped file.
#pragma once

#include "common.h"

namespace headrace {

// Takes over SIGBUS, passing on any that `copy_mapped` did not cause.
void install_mapping_guard();

// memcpy, except that a file truncated under its mapping throws IoFailure instead of killing the process.
void copy_mapped(uint8_t* to, const uint8_t* from, size_t size);

// Shuffled rows miss every cache. Asking for a later row's first lines now overlaps the waits.
inline void prefetch(const uint8_t* at, size_t size) {
  for (size_t offset = 0; offset < size && offset < 1024; offset += 64) __builtin_prefetch(at + offset);
}
constexpr size_t kPrefetchRows = 4;

}  // namespace headrace
