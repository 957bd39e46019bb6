// The arithmetic of augmentations, for one pixel. The GPU calls these functions, and the CPU's loops give their bits.
// The AVX2 loops of ../changes_* repeat some of it for vectors, and must be kept in step.
// A `Sample` is uint8_t, uint16_t or float. The GPU takes only the first.
#pragma once

#include "portable.h"

namespace headrace {

enum class Interpolation : int32_t { kNearest, kBilinear, kBicubic };

// In the order of `Kind` in _ops/changes.py. The comments name each kind's `values`.
enum class ChangeKind : int32_t {
  kNone,
  kBrightness,  // factor
  kContrast,    // factor
  kSaturation,  // factor
  kHue,         // turns, from 0 to 1
  kSharpness,   // factor
  kPosterize,   // bits to keep
  kSolarize,    // lowest level to invert
  kAutocontrast,
  kEqualize,
  kGrey,  // channels of the result
  kBlur,  // sigma, width and height of the kernel
  kWarp,  // a 2 x 3 matrix that takes an output pixel's (x, y, 1) to its place in the input
  kRequireUnitRange,
  kLiftShadows,  // what to add to the levels below 128
  kPillowWarp,   // as kWarp, but with Pillow's cubic and its hard rim. Never nearest.
  kNoise,        // see noise.h
};

HEADRACE_PORTABLE bool is_warp(ChangeKind kind) { return kind == ChangeKind::kWarp || kind == ChangeKind::kPillowWarp; }

// What one op does to one image. It keeps the image's height and width.
struct Change {
  ChangeKind kind;
  Interpolation interpolation;  // Of a warp.
  float values[6];
};

struct Rgb {
  float red, green, blue;
};

template <class Sample>
HEADRACE_PORTABLE constexpr bool is_float() {
  return sizeof(Sample) == 4;
}

template <class Sample>
HEADRACE_PORTABLE constexpr float white() {
  return is_float<Sample>() ? 1.f : sizeof(Sample) == 2 ? 65535.f : 255.f;
}

// Unlike `clamped`, it takes NaN to `lowest`, so that the result can always be made an integer.
HEADRACE_PORTABLE float confined(float value, float lowest, float highest) {
  return smaller(highest, larger(lowest, value));
}

// Floats stay as they are.
template <class Sample>
HEADRACE_PORTABLE Sample nearest_sample(float value) {
  if constexpr (is_float<Sample>()) {
    return value;
  } else {
    return Sample(int32_t(confined(value + 0.5f, 0.f, white<Sample>())));
  }
}

// Without it, a blend that should be whole could fall just short, and lose a level.
template <class Sample>
HEADRACE_PORTABLE constexpr float nudge() {
  return is_float<Sample>() ? 0.f : 0.01f;
}

// Gives `other` at a factor of 0, and `own` at 1. Integers are truncated, as in torchvision.
template <class Sample>
HEADRACE_PORTABLE Sample blended(float own, float factor, float other) {
  return Sample(confined(own * factor + (other * (1 - factor) + nudge<Sample>()), 0.f, white<Sample>()));
}

// By ITU-R 601.
template <class Sample>
HEADRACE_PORTABLE Sample luma(Sample red, Sample green, Sample blue) {
  if constexpr (is_float<Sample>()) {
    return red * 0.299f + green * 0.587f + blue * 0.114f;
  } else {
    return Sample((red * 9798u + green * 19235u + blue * 3735u + 16384u) >> 15);
  }
}

// What a change of contrast blends with. `sums` has the sum over all pixels for each of one or three channels.
HEADRACE_PORTABLE float mean_luma(const double* sums, int channels, int64_t pixels) {
  const double sum = channels == 3 ? sums[0] * 0.299 + sums[1] * 0.587 + sums[2] * 0.114 : sums[0];
  return float(sum / double(pixels));
}

// Keeps the lightest and the darkest channel's level, and goes `turns` around the colour wheel.
HEADRACE_PORTABLE Rgb with_hue_turned(Rgb pixel, float turns) {
  const float red = pixel.red, green = pixel.green, blue = pixel.blue;
  const float lightest = larger(red, larger(green, blue));
  const float spread = lightest - smaller(red, smaller(green, blue));
  // Hues count sixths of the wheel. They are kept multiplied by `spread`, which saves dividing by it.
  float hue = red - green + 4 * spread;
  if (green == lightest) hue = blue - red + 2 * spread;
  if (red == lightest) hue = green - blue;
  const float wheel = 6 * spread;
  hue += turns * wheel;
  if (hue >= wheel) hue -= wheel;
  // A channel is at its lightest within a sixth of its own hue, and at its darkest from two sixths away.
  const auto level = [&](float own_hue) {
    const float distance = fabsf(hue - own_hue * spread);
    return lightest - clamped(smaller(distance, fabsf(wheel - distance)) - spread, 0.f, spread);
  };
  return {level(0), level(2), level(4)};
}

// What a change of sharpness blends with. `around` is the sum of the 3 x 3 pixels, the centre among them.
HEADRACE_PORTABLE uint8_t smoothed(int32_t centre, int32_t around) {
  return uint8_t(uint16_t(around + 4 * centre + 6) / 13);  // A CPU divides many 16-bit numbers at once.
}

HEADRACE_PORTABLE uint8_t posterized(uint8_t level, int bits) { return uint8_t(level & (0xFF00 >> bits)); }

HEADRACE_PORTABLE uint8_t solarized(uint8_t level, int lowest) {
  return uint8_t(level >= lowest ? 255 - level : level);
}

HEADRACE_PORTABLE uint8_t with_shadows_lifted(uint8_t level, int added) {
  return uint8_t(level < 128 ? smaller(level + added, 255) : level);
}

// The next two take how often each of a channel's 256 levels occurs, and give each level its new one.

HEADRACE_PORTABLE void autocontrast_table(const uint32_t* counts, uint8_t* table) {
  int darkest = 0, lightest = 255;
  while (darkest < 255 && !counts[darkest]) ++darkest;
  while (lightest > 0 && !counts[lightest]) --lightest;
  HEADRACE_KEEP_LOOP
  for (int level = 0; level < 256; ++level) {
    const int stretched = lightest > darkest ? (level - darkest) * 255 / (lightest - darkest) : level;
    table[level] = uint8_t(clamped(stretched, 0, 255));
  }
}

// As Pillow does it.
HEADRACE_PORTABLE void equalize_table(const uint32_t* counts, uint8_t* table) {
  uint32_t all = 0, at_lightest = 0;
  HEADRACE_KEEP_LOOP
  for (int level = 0; level < 256; ++level) {
    all += counts[level];
    if (counts[level]) at_lightest = counts[level];
  }
  const uint32_t step = (all - at_lightest) / 255;
  uint32_t darker = 0;
  HEADRACE_KEEP_LOOP
  for (int level = 0; level < 256; ++level) {
    table[level] = uint8_t(step ? smaller((darker + step / 2) / step, 255u) : level);
    darker += counts[level];
  }
}

// Where a blur looks for a pixel past the edge: in the mirror image, which does not repeat the edge.
HEADRACE_PORTABLE int32_t mirrored_inside(int32_t index, int32_t length) {
  if (index >= 0 && index < length) return index;
  if (length == 1) return 0;
  const int32_t period = 2 * (length - 1), distance = index < 0 ? -index : index;
  const int32_t phase = distance < period ? distance : distance % period;  // Division is slow, and seldom needed.
  return phase < length ? phase : period - phase;
}

// One pass of a blur, which goes down first and then across, and rounds only at its end.
// `at(offset)` is a neighbour's value, and `weights` has `radius + 1` values, from the centre outwards.
template <class At>
HEADRACE_PORTABLE float blurred(const float* weights, int32_t radius, At at) {
  float sum = at(0) * weights[0];
  HEADRACE_KEEP_LOOP
  for (int32_t offset = 1; offset <= radius; ++offset) sum += (at(-offset) + at(offset)) * weights[offset];
  return sum;
}

// Far outside an image is as good as further.
constexpr float kFarBefore = -8, kFarAfter = 65536;

// Where a warp looks along one axis. `row` is that axis's half of the matrix.
HEADRACE_PORTABLE float warped_place(const float* row, int32_t y, int32_t x) {
  return confined(row[0] * float(x) + (row[1] * float(y) + row[2]), kFarBefore, kFarAfter);
}

// A warp of Pillow's gives the fill wherever a place is not inside along both axes. Other taps repeat the edge.
HEADRACE_PORTABLE bool is_before_image(float place) { return place < -0.5f; }
HEADRACE_PORTABLE bool is_after_image(float place, int32_t length) { return place >= float(length) - 0.5f; }

// The slope of a cubic's kernel at a distance of one pixel: that of Pillow's warps, or of PyTorch's and OpenCV's.
HEADRACE_PORTABLE float cubic_slope(ChangeKind kind) { return kind == ChangeKind::kPillowWarp ? -1.f : -0.75f; }

// Between the second and the third of four samples.
HEADRACE_PORTABLE float cubic_between(float first, float second, float third, float fourth, float share, float slope) {
  const float rest = 1 - share, overshoot = slope * share * rest;
  const float first_weight = overshoot * rest, fourth_weight = overshoot * share;
  const float third_weight = ((slope + 2) * rest - (slope + 3)) * rest * rest + 1;
  // Weighing differences keeps a flat area, such as the fill, exactly flat.
  return second + (first - second) * first_weight + (third - second) * third_weight + (fourth - second) * fourth_weight;
}

// One channel between pixels, bilinear or bicubic. `at(y, x)` is a sample's value, or the fill outside the image.
// A nearest warp takes the pixel at rintf(y) and rintf(x) instead.
template <class At>
HEADRACE_PORTABLE float interpolated(Interpolation interpolation, float slope, float y, float x, At at) {
  const float above = floorf(y), before = floorf(x), down = y - above, across = x - before;
  const int32_t top = int32_t(above), left = int32_t(before);
  if (interpolation == Interpolation::kBilinear) {
    const auto line = [&](int32_t row) { return at(row, left) + (at(row, left + 1) - at(row, left)) * across; };
    return line(top) + (line(top + 1) - line(top)) * down;
  }
  const auto line = [&](int32_t row) {
    return cubic_between(at(row, left - 1), at(row, left), at(row, left + 1), at(row, left + 2), across, slope);
  };
  return cubic_between(line(top - 1), line(top), line(top + 1), line(top + 2), down, slope);
}

}  // namespace headrace
