#include "pad.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr int64_t kFill = -1;

int64_t source_index(int64_t index, int64_t length, Border border) {
  if (index >= 0 && index < length) return index;
  if (border == Border::kConstant) return kFill;
  if (border == Border::kEdge || length == 1) return std::clamp<int64_t>(index, 0, length - 1);
  const int64_t repeats_edge = border == Border::kSymmetric, period = 2 * (length - 1 + repeats_edge);
  const int64_t phase = (index % period + period) % period;
  return phase < length ? phase : period - phase - repeats_edge;
}

}  // namespace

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
