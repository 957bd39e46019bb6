// Hands each change to the file that makes it, and keeps the memory of the results.
#include <cmath>
#include <cstdio>

#include "changes_parts.h"
#include "kernels/noise.h"

namespace headrace {
namespace {

// Bicubic interpolation overshoots a little.
bool is_near_unit_range(const uint8_t* floats, size_t count) {
  int32_t all_are = 1;
  for (size_t i = 0; i < count; ++i) {
    const float sample = sample_at<float>(floats, i);
    all_are &= (sample >= -0.25f) & (sample <= 1.25f);
  }
  return all_are;
}

// Colour changes clip floats to [0, 1], which would silently ruin an image that is normalised or in [0, 255].
void require_unit_range(const ImageView& image, const char* advice) {
  if (image.sample_bytes != sizeof(float) || vectorised<is_near_unit_range>(image.data, samples_of(image))) return;
  float lowest = INFINITY, highest = -INFINITY;
  for (size_t i = 0; i < samples_of(image); ++i) {
    const float sample = sample_at<float>(image.data, i);
    if (std::isnan(sample)) lowest = highest = NAN;
    lowest = smaller(lowest, sample);
    highest = larger(highest, sample);
  }
  char range[64];
  std::snprintf(range, sizeof range, "%.3g to %.3g", lowest, highest);
  throw BadData("floats must be in [0, 1] for this op, not " + std::string(range) + ". " + advice);
}

}  // namespace

// Two buffers take turns, so that a result can be the next input.
Canvas canvas_for(const ImageView& image, size_t channels) {
  thread_local std::vector<uint8_t> first, second;
  const bool is_in_first = uintptr_t(image.data) - uintptr_t(first.data()) < first.size();
  Canvas canvas(is_in_first ? second : first, {1, int64_t(pixels_of(image)) + kSparePixels}, channels,
                image.sample_bytes);
  canvas.size = image.size;
  canvas.stride = canvas.row_bytes();
  return canvas;
}

ImageView changed(const ImageView& image, const Change& change, Bytes fill) {
  if (samples_of(image) == 0) return image;
  switch (change.kind) {
    case ChangeKind::kNone:
      return image;
    case ChangeKind::kBrightness:
    case ChangeKind::kContrast:
    case ChangeKind::kSharpness:
      return blend(image, change);
    case ChangeKind::kSaturation:
    case ChangeKind::kHue:
    case ChangeKind::kGrey:
      return change_colours(image, change);
    case ChangeKind::kPosterize:
    case ChangeKind::kSolarize:
    case ChangeKind::kLiftShadows:
    case ChangeKind::kAutocontrast:
    case ChangeKind::kEqualize:
      return change_levels(image, change);
    case ChangeKind::kBlur:
      return blur(image, change);
    case ChangeKind::kWarp:
    case ChangeKind::kPillowWarp:
      return warp(image, change, fill);
    case ChangeKind::kRequireUnitRange:
      require_unit_range(image, "Put it before T.Normalize");
      return image;
    case ChangeKind::kNoise:
      if (noise_of(change).clips) require_unit_range(image, "Pass clip=False, or put it before T.Normalize");
      return add_noise(image, change);
  }
  throw std::invalid_argument("there is no such change");
}

}  // namespace headrace
