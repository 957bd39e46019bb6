// The segments of a JPEG's scan: the stretches between its restart markers, or without those, all of it.
#pragma once

#include "common.h"

namespace headrace {

constexpr size_t kMarkerBytes = 2;

// Where the marker after each segment is, or null unless all are there, in order, and then the end of the image.
// Otherwise a lost stretch of the file could shift the picture. The result is valid until this thread's next call.
const uint32_t* segment_ends(Bytes scan, size_t segments);

// Copies a segment without the zero after each 0xFF, and returns the copy's end. It may write 32 bytes past that.
uint8_t* unstuff(Bytes scan, size_t start, size_t end, uint8_t* to);

}  // namespace headrace
