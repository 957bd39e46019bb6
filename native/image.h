// The nouns of the image kernels.
#pragma once

#include "common.h"
#include "kernels/colours.h"

namespace headrace {

constexpr int64_t kMaxPixels = int64_t(1) << 28;
// The SIMD kernels may read or write this far past the last pixel of a scratch buffer.
constexpr size_t kSlack = 64;

struct Size {
  int64_t height, width;
  bool operator==(const Size&) const = default;
  // A last row or column that is only partly covered counts.
  Size reduced(int by) const { return {(height + by - 1) / by, (width + by - 1) / by}; }
};

struct Box {
  int64_t top, left, height, width;
  bool operator==(const Box&) const = default;
  Size size() const { return {height, width}; }
  bool inside(Size outer) const {
    return top >= 0 && left >= 0 && top + height <= outer.height && left + width <= outer.width;
  }
};

inline Box all_of(Size size) { return {0, 0, size.height, size.width}; }

// Interleaved pixels that someone else owns.
struct ImageView {
  const uint8_t* data;
  Size size;
  size_t stride;  // Bytes from row to row.
  size_t channels, sample_bytes;

  size_t pixel_bytes() const { return channels * sample_bytes; }
  size_t row_bytes() const { return size.width * pixel_bytes(); }
  const uint8_t* row(int64_t y) const { return data + y * stride; }
  ImageView crop(Box box) const {
    return {row(box.top) + box.left * pixel_bytes(), box.size(), stride, channels, sample_bytes};
  }
};

// A packed image in a scratch buffer, for a kernel to fill.
struct Canvas : ImageView {
  Canvas(std::vector<uint8_t>& scratch, Size size, size_t channels, size_t sample_bytes)
      : ImageView{grown(scratch, size.height * size.width * channels * sample_bytes + kSlack), size,
                  size.width * channels * sample_bytes, channels, sample_bytes} {}
  uint8_t* row(int64_t y) const { return const_cast<uint8_t*>(data) + y * stride; }
};

enum class Format : int64_t { kOther = 0, kJpeg = 1, kPng = 2 };
enum class Mode { kRgb, kGray, kRgba, kIndex };

constexpr size_t channels_of(Mode mode) { return mode == Mode::kRgb ? 3 : mode == Mode::kRgba ? 4 : 1; }

struct ImageHeader {
  Size size;        // As stored.
  int orientation;  // EXIF's 1 to 8.
};

inline void require_within_limit(Size size) {
  if (size.height > kMaxPixels || size.width > kMaxPixels || size.height * size.width > kMaxPixels)
    throw BadData("an image of " + std::to_string(size.height) + " x " + std::to_string(size.width) +
                  " is above the limit of " + std::to_string(kMaxPixels) + " pixels");
}

// Replaces each RGB pixel of a row by its luma.
template <class Sample>
void rgb_to_gray(Sample* row, int64_t width) {
  for (int64_t x = 0; x < width; ++x) row[x] = grey_of(row[3 * x], row[3 * x + 1], row[3 * x + 2]);
}

}  // namespace headrace
