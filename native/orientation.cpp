#include "codecs.h"

namespace headrace {

// Damaged EXIF is common and says nothing about the pixels, so it counts as upright.
int exif_orientation(Bytes tiff) {
  constexpr uint32_t kOrientationTag = 0x0112, kEntryBytes = 12;
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i)
      value = value << 8 | tiff[tiff[0] == 'M' ? at + i : at + size - 1 - i];
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t index = 0; index < number(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntryBytes;
    const uint32_t value = number(entry + 8, number(entry + 2, 2) == 4 ? 4 : 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return value;
  }
  return 1;
}

ImageView turn_upright(const ImageView& image, int orientation) {
  thread_local std::vector<uint8_t> scratch;
  const auto [height, width] = image.size;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const size_t pixel = image.pixel_bytes();

  const Canvas upright(scratch, transposed ? Size{width, height} : image.size, image.channels, image.sample_bytes);
  for (int64_t y = 0; y < height; ++y)
    for (int64_t x = 0; x < width; ++x) {
      const int64_t row = from_bottom ? height - 1 - y : y, column = from_right ? width - 1 - x : x;
      uint8_t* to = transposed ? upright.row(column) + row * pixel : upright.row(row) + column * pixel;
      std::memcpy(to, image.row(y) + x * pixel, pixel);
    }
  return upright;
}

}  // namespace headrace
