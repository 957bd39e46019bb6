#pragma once

#include "mask_records.h"

namespace headrace {

// Draws an instance where its moves have left it. `to` has a byte for each pixel of `size`.
void draw_mask(const Instance& instance, Size size, uint8_t* to);

}  // namespace headrace
