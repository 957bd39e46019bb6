// Affine warps.
#include "changes_parts.h"

namespace headrace {

void warp(const ImageView& image, const Change& change, Bytes fill, const Canvas& to) {
  const auto [height, width] = image.size;
  if (height > kLongestWarpedSide || width > kLongestWarpedSide)
    throw BadData("an image of " + std::to_string(height) + " x " + std::to_string(width) +
                  " has a side above the limit of 32,766");
  const size_t pixel_bytes = image.pixel_bytes();
  if (fill.size() != pixel_bytes) throw std::invalid_argument("a warp's fill must be one pixel");
  const auto pixel = [&](int32_t y, int32_t x) {
    const bool is_inside = y >= 0 && y < image.size.height && x >= 0 && x < image.size.width;
    return is_inside ? image.row(y) + x * pixel_bytes : fill.data();
  };
  for (int32_t y = 0; y < height; ++y)
    for (int32_t x = 0; x < width; ++x) {
      const float across = warped_place(change.values, y, x), down = warped_place(change.values + 3, y, x);
      uint8_t* out = to.row(y) + x * pixel_bytes;
      if (change.interpolation == Interpolation::kNearest) {
        std::memcpy(out, pixel(int32_t(rintf(down)), int32_t(rintf(across))), pixel_bytes);
        continue;
      }
      with_sample_type(image, [&]<class Sample>(Sample) {
        for (size_t c = 0; c < image.channels; ++c) {
          const auto at = [&](int32_t row, int32_t column) { return float(sample_at<Sample>(pixel(row, column), c)); };
          reinterpret_cast<Sample*>(out)[c] =
              nearest_sample<Sample>(interpolated(change.interpolation, down, across, at));
        }
      });
    }
}

}  // namespace headrace
