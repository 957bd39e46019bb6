// The JPEGs whose codes this process has read to their end. They are known by their bytes, so it does not matter where
// a file comes from, and one that has changed is a new one.
#pragma once

#include "common.h"

namespace headrace {

// Its length and its checksum. Never 0. Sidecars store it, so it must never change.
uint64_t identity_of(Bytes file);

bool is_known_as_sound(uint64_t identity);
// It takes 11 to 22 bytes a file. Past 200 million files it remembers no more, and those are read to their end each
// time.
void remember_as_sound(uint64_t identity);

}  // namespace headrace
