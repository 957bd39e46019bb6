#include "pad.h"

#include <algorithm>

namespace headrace {
namespace {

void pad_with_fill(const ImageView& image, Box frame, Bytes fill, const Canvas& padded) {
  thread_local std::vector<uint8_t> scratch;
  uint8_t* all_fill = grown(scratch, padded.stride);
  fill_pixels(fill, frame.width, all_fill);

  // The image shows between these columns of the frame.
  const size_t pixel = image.pixel_bytes();
  const int64_t begin = std::clamp<int64_t>(-frame.left, 0, frame.width);
  const int64_t end = std::clamp<int64_t>(image.size.width - frame.left, begin, frame.width);
  for (int64_t y = 0; y < frame.height; ++y) {
    const int64_t row = frame.top + y;
    uint8_t* to = padded.row(y);
    if (row < 0 || row >= image.size.height || begin == end) {
      std::memcpy(to, all_fill, padded.stride);
    } else {
      std::memcpy(to, all_fill, begin * pixel);
      std::memcpy(to + begin * pixel, image.row(row) + (frame.left + begin) * pixel, (end - begin) * pixel);
      std::memcpy(to + end * pixel, all_fill, (frame.width - end) * pixel);
    }
  }
}

void pad_with_own_pixels(const ImageView& image, Box frame, Border border, const Canvas& padded) {
  const size_t pixel = image.pixel_bytes();
  for (int64_t y = 0; y < frame.height; ++y) {
    const uint8_t* from = image.row(source_index(frame.top + y, image.size.height, border));
    for (int64_t x = 0, run; x < frame.width; x += run) {
      const int64_t column = source_index(frame.left + x, image.size.width, border);
      const bool is_inside = column == frame.left + x;
      run = is_inside ? std::min(frame.width - x, image.size.width - column) : 1;
      std::memcpy(padded.row(y) + x * pixel, from + column * pixel, run * pixel);
    }
  }
}

}  // namespace

void fill_pixels(Bytes pixel, int64_t count, uint8_t* to) {
  if (count == 0) return;
  const size_t bytes = count * pixel.size();
  std::memcpy(to, pixel.data(), pixel.size());
  for (size_t done = pixel.size(); done < bytes; done *= 2) std::memcpy(to + done, to, std::min(done, bytes - done));
}

ImageView pad(const ImageView& image, Box frame, Border border, Bytes fill) {
  thread_local std::vector<uint8_t> scratch;
  if (fill.size() != image.pixel_bytes()) throw std::invalid_argument("the fill must be one pixel");
  const Canvas padded(scratch, frame.size(), image.channels, image.sample_bytes);
  if (border == Border::kConstant) {
    pad_with_fill(image, frame, fill, padded);
  } else {
    pad_with_own_pixels(image, frame, border, padded);
  }
  return padded;
}

}  // namespace headrace
