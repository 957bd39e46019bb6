// Affine warps, a pixel at a time unless another file has a faster way.
#include "changes_warp.h"

namespace headrace {
namespace {

// A copy with `margin` pixels of fill on each side, so that a warp need not ask which pixels are inside.
ImageView framed(const ImageView& image, int64_t margin, Bytes fill) {
  thread_local std::vector<uint8_t> scratch;
  const auto [height, width] = image.size;
  const Canvas frame(scratch, {height + 2 * margin, width + 2 * margin}, image.channels, image.sample_bytes);
  uint8_t* all_fill = frame.row(0);
  repeat_pixel(fill, frame.stride, all_fill);

  const size_t margin_bytes = margin * fill.size();
  for (int64_t y = 1; y < frame.size.height; ++y) {
    if (y < margin || y >= margin + height) {
      std::memcpy(frame.row(y), all_fill, frame.stride);
    } else {
      std::memcpy(frame.row(y), all_fill, margin_bytes);
      std::memcpy(frame.row(y) + margin_bytes, image.row(y - margin), image.stride);
      std::memcpy(frame.row(y) + margin_bytes + image.stride, all_fill, margin_bytes);
    }
  }
  return frame;
}

// The index in the frame of the first tap for the pixel at `index`. Further out there is only more fill.
int64_t first_tap(int32_t index, int64_t length, int32_t taps) {
  return clamped<int64_t>(index + taps - (taps - 1) / 2, 0, length + taps);
}

void take_nearest(const ImageView frame, const Change change, const Canvas to) {
  specialise_pixel_bytes(frame, [=](auto size) {
    for (int32_t y = 0; y < to.size.height; ++y)
      for (int32_t x = 0; x < to.size.width; ++x) {
        const int64_t column = first_tap(int32_t(rintf(warped_place(change.values, y, x))), to.size.width, 1);
        const int64_t row = first_tap(int32_t(rintf(warped_place(change.values + 3, y, x))), to.size.height, 1);
        std::memcpy(to.row(y) + x * size, frame.row(row) + column * size, size);
      }
  });
}

template <class Sample, Interpolation kInterpolation>
[[gnu::flatten]] void interpolate(const ImageView frame, const Change change, const Canvas to) {
  constexpr int32_t kTaps = taps_of(kInterpolation), kBefore = kTaps / 2 - 1;
  const size_t channels = frame.channels;
  Sample* __restrict out = samples_in<Sample>(to);
  for (int32_t y = 0; y < to.size.height; ++y)
    for (int32_t x = 0; x < to.size.width; ++x) {
      const float across = warped_place(change.values, y, x), down = warped_place(change.values + 3, y, x);
      const int32_t left = int32_t(floorf(across)), top = int32_t(floorf(down));
      const uint8_t* corner = frame.row(first_tap(top, to.size.height, kTaps)) +
                              first_tap(left, to.size.width, kTaps) * frame.pixel_bytes();
      for (size_t c = 0; c < channels; ++c) {
        const auto at = [&](int32_t row, int32_t column) {
          const uint8_t* line = corner + (row - top + kBefore) * frame.stride;
          return float(sample_at<Sample>(line, (column - left + kBefore) * channels + c));
        };
        *out++ = nearest_sample<Sample>(interpolated(kInterpolation, down, across, at));
      }
    }
}

void warp_each_pixel(const ImageView& frame, const Change& change, const Canvas& to) {
  if (change.interpolation == Interpolation::kNearest) return take_nearest(frame, change, to);
  with_sample_type(frame, [&]<class Sample>(Sample) {
    if (change.interpolation == Interpolation::kBicubic)
      return interpolate<Sample, Interpolation::kBicubic>(frame, change, to);
    interpolate<Sample, Interpolation::kBilinear>(frame, change, to);
  });
}

}  // namespace

ImageView warp(const ImageView& image, const Change& change, Bytes fill) {
  require_argument(change.interpolation >= Interpolation::kNearest && change.interpolation <= Interpolation::kBicubic,
                   "there is no such interpolation");
  require_argument(fill.size() == image.pixel_bytes(), "a warp's fill must be one pixel");
  const auto [height, width] = image.size;
  if (std::max(height, width) > kLongestWarpedSide)
    throw BadData("an image of " + std::to_string(height) + " x " + std::to_string(width) +
                  " has a side above the limit of 32,766");
  const Canvas to = canvas_for(image, image.channels);
  if (try_shift(image, change, fill, to)) return to;
  const ImageView frame = framed(image, taps_of(change.interpolation), fill);
#ifdef HEADRACE_X86
  if (use_simd() && try_warp_avx2(frame, change, to)) return to;
#endif
  warp_each_pixel(frame, change, to);
  return to;
}

}  // namespace headrace
