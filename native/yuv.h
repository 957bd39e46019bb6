// Turns a box of a video frame's planes into RGB.
#pragma once

#include "image.h"

namespace headrace {

// One plane's samples, which have one or two bytes each.
struct Plane {
  Bytes bytes;
  size_t stride;  // Bytes from row to row.
};

// The levels count in the frame's samples. The factors are in 65,536ths of a level of the result.
struct YuvMatrix {
  int32_t black, grey;
  int32_t luma, red_from_v, green_from_u, green_from_v, blue_from_u;
};

struct YuvFrame {
  Plane y, u, v;
  size_t sample_bytes;
  bool halves_rows, halves_columns;  // Whether two pixels share a sample of U and V, down and across.
  YuvMatrix matrix;
};

// Each pixel takes the colour sample that covers it, so it does not depend on the box. `into` starts at the box.
void yuv_to_rgb(const YuvFrame& frame, Box box, uint8_t* into, size_t stride);

}  // namespace headrace
