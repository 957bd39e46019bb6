#pragma once

#include "image.h"
#include "kernels/border.h"

namespace headrace {

// Cuts out `frame`, which may reach past the image. `fill` is one pixel. Valid until the thread's next call.
ImageView pad(const ImageView& image, Box frame, Border border, Bytes fill);

// Writes the pixel `count` times.
void fill_pixels(Bytes pixel, int64_t count, uint8_t* to);

}  // namespace headrace
