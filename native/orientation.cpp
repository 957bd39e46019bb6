#include <algorithm>

#include "codecs.h"

namespace headrace {
namespace {

ImageView turned(const ImageView& image, bool from_right, bool from_bottom, bool transposes,
                 std::vector<uint8_t>& scratch) {
  constexpr int64_t kBandRows = 16;  // Few enough to stay in the CPU's cache while their columns are read.
  const int64_t height = image.size.height, width = image.size.width;
  const Canvas result(scratch, transposes ? Size{width, height} : image.size, image.channels, image.sample_bytes);
  specialise(image.pixel_bytes(), [&](auto pixel) {
    const ptrdiff_t down = (transposes ? size_t(pixel) : result.stride) * (from_bottom ? -1 : 1);
    const ptrdiff_t across = (transposes ? result.stride : size_t(pixel)) * (from_right ? -1 : 1);
    uint8_t* const origin =
        result.row(0) - (from_bottom ? (height - 1) * down : 0) - (from_right ? (width - 1) * across : 0);
    const ImageView from = image;  // A copy, which the stores cannot alias.
    for (int64_t band = 0; band < height; band += kBandRows)
      for (int64_t x = 0; x < width; ++x)
        for (int64_t y = band; y < std::min(band + kBandRows, height); ++y)
          std::memcpy(origin + y * down + x * across, from.row(y) + x * pixel, pixel);
  });
  return result;
}

// Damaged EXIF is common and says nothing about the pixels, so it counts as none.
std::optional<int> exif_orientation(std::string_view tiff) {
  if (tiff.starts_with(kExifPrefix)) tiff.remove_prefix(kExifPrefix.size());
  constexpr uint32_t kOrientationTag = 0x0112, kEntryBytes = 12;
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i)
      value = value << 8 | uint8_t(tiff[tiff[0] == 'M' ? at + i : at + size - 1 - i]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t index = 0; index < number(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntryBytes;
    const uint32_t value = number(entry + 8, number(entry + 2, 2) == 4 ? 4 : 2);
    if (number(entry, 2) == kOrientationTag) return value >= 1 && value <= 8 ? value : 1;
  }
  return std::nullopt;
}

// As an attribute, in either kind of quotes, or as an element.
int xmp_orientation(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation='", "tiff:Orientation>"}) {
    const size_t at = xmp.find(start);
    if (at == xmp.npos || at + start.size() == xmp.size()) continue;
    if (const char digit = xmp[at + start.size()]; digit >= '1' && digit <= '8') return digit - '0';
  }
  return 1;
}

}  // namespace

int orientation_in(std::string_view exif, std::string_view xmp) {
  const std::optional<int> of_exif = exif_orientation(exif);
  return of_exif ? *of_exif : xmp_orientation(xmp);
}

Righting righting_of(int orientation) {
  return {.from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8,
          .from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7,
          .transposes = orientation >= 5};
}

ImageView turn_upright(const ImageView& image, int orientation) {
  thread_local std::vector<uint8_t> scratch;
  const auto [from_right, from_bottom, transposes] = righting_of(orientation);
  return turned(image, from_right, from_bottom, transposes, scratch);
}

Box after_rounding_up(Box box, Size upright, int orientation, int multiple) {
  const Size reduced = upright.reduced(multiple);
  const bool grows_up = orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
  const bool grows_left = orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
  if (grows_up) box.top += reduced.height * multiple - upright.height;
  if (grows_left) box.left += reduced.width * multiple - upright.width;
  return box;
}

ImageView transposed(const ImageView& image) {
  thread_local std::vector<uint8_t> scratch;
  return turned(image, false, false, true, scratch);
}

}  // namespace headrace
