// Turns stored tokens into the int64 that frameworks index with.
#pragma once

#include "common.h"

namespace headrace {

struct Widening {
  size_t width;  // 1, 2 or 4 bytes.
  bool is_signed;
  bool streams;  // See streaming.h.
};

void widen(const uint8_t* from, size_t count, Widening how, int64_t* to);

}  // namespace headrace
