#include "pad.h"

#include <algorithm>

namespace headrace {

ImageView pad(const ImageView& image, Box frame, Border border, Bytes fill) {
  thread_local std::vector<uint8_t> scratch;
  const size_t pixel = image.pixel_bytes();
  if (fill.size() != pixel) throw std::invalid_argument("the fill must be one pixel");
  const Canvas padded(scratch, frame.size(), image.channels, image.sample_bytes);
  for (int64_t y = 0; y < frame.height; ++y) {
    const int64_t row = source_index(frame.top + y, image.size.height, border);
    for (int64_t x = 0, run; x < frame.width; x += run) {
      const int64_t column = source_index(frame.left + x, image.size.width, border);
      const bool filled = row == kFill || column == kFill;
      run = !filled && column == frame.left + x ? std::min(frame.width - x, image.size.width - column) : 1;
      std::memcpy(padded.row(y) + x * pixel, filled ? fill.data() : image.row(row) + column * pixel, run * pixel);
    }
  }
  return padded;
}

}  // namespace headrace
