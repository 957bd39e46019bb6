// The steps of augmentations. Their arithmetic is in change.h, which the CPU shares.
#pragma once

#include "geometry.h"
#include "noise.h"
#include "team.h"

namespace headrace {

// In a block's shared memory.
struct Histograms {
  uint32_t counts[3][256];
};

HEADRACE_PORTABLE bool needs_histograms(ChangeKind kind) {
  return kind == ChangeKind::kContrast || kind == ChangeKind::kAutocontrast || kind == ChangeKind::kEqualize;
}

HEADRACE_PORTABLE float mean_luma_of(const Histograms& histograms, Shape shape) {
  double sums[3];
  HEADRACE_UNROLL
  for (int channel = 0; channel < 3; ++channel) {
    uint64_t sum = 0;
    for (int32_t level = 0; level < 256; ++level) sum += uint64_t(histograms.counts[channel][level]) * level;
    sums[channel] = double(sum);
  }
  return mean_luma(sums, shape.channels, shape.pixels());
}

// Gives each level of each channel its new one. One team does all of an image, so that it can count in shared memory.
HEADRACE_PORTABLE void tabulate(const Team& team, const Picture& input, const Change& change, Histograms& shared,
                                uint8_t* tables) {
  if (team.tile > 0) return;
  team.each_of(3 * 256, [&](int32_t item) { shared.counts[item / 256][item % 256] = 0; });
  team.each_of(input.shape.pixels(), [&](int32_t item) {
    for (int32_t channel = 0; channel < input.shape.channels; ++channel)
      count_one(&shared.counts[channel][channel_of(input.pixels[item], channel)]);
  });
  team.each_of(input.shape.channels, [&](int32_t channel) {
    uint8_t* const table = tables + 256 * channel;
    if (change.kind == ChangeKind::kAutocontrast) return autocontrast_table(shared.counts[channel], table);
    if (change.kind == ChangeKind::kEqualize) return equalize_table(shared.counts[channel], table);
    const float mean = mean_luma_of(shared, input.shape);
    for (int32_t level = 0; level < 256; ++level) table[level] = blended<uint8_t>(float(level), change.values[0], mean);
  });
}

HEADRACE_PORTABLE uint8_t luma_of(Pixel pixel, int32_t channels) {
  if (channels == 1) return channel_of(pixel, 0);
  return luma<uint8_t>(channel_of(pixel, 0), channel_of(pixel, 1), channel_of(pixel, 2));
}

HEADRACE_PORTABLE Pixel hue_turned(Pixel pixel, float turns) {
  const Rgb before{float(channel_of(pixel, 0)), float(channel_of(pixel, 1)), float(channel_of(pixel, 2))};
  const Rgb after = with_hue_turned(before, turns);
  return Pixel(nearest_sample<uint8_t>(after.red)) | Pixel(nearest_sample<uint8_t>(after.green)) << 8 |
         Pixel(nearest_sample<uint8_t>(after.blue)) << 16;
}

// The outermost rows and columns stand for themselves.
HEADRACE_PORTABLE uint8_t smoothed_at(const Picture& input, int32_t y, int32_t x, int32_t channel) {
  const uint8_t centre = channel_of(input.at(y, x), channel);
  if (y == 0 || x == 0 || y == input.shape.height - 1 || x == input.shape.width - 1) return centre;
  int32_t around = 0;
  for (int32_t row = y - 1; row <= y + 1; ++row)
    for (int32_t column = x - 1; column <= x + 1; ++column) around += channel_of(input.at(row, column), channel);
  return smoothed(centre, around);
}

HEADRACE_PORTABLE Pixel warped_at(const Picture& input, const Retouch& retouch, int32_t y, int32_t x) {
  const Change& change = retouch.change;
  const float across = warped_place(change.values, y, x), down = warped_place(change.values + 3, y, x);
  if (change.interpolation == Interpolation::kNearest)
    return input.at_or(int32_t(rintf(down)), int32_t(rintf(across)), retouch.fill);
  const int32_t height = input.shape.height, width = input.shape.width;
  const bool has_hard_rim = change.kind == ChangeKind::kPillowWarp;
  const bool is_outside =
      is_before_image(across) || is_after_image(across, width) || is_before_image(down) || is_after_image(down, height);
  if (has_hard_rim && is_outside) return retouch.fill;
  return pixel_from(input.shape.channels, [&](int32_t channel) {
    const auto at = [&](int32_t row, int32_t column) {
      if (has_hard_rim) {
        row = clamped(row, 0, height - 1);
        column = clamped(column, 0, width - 1);
      }
      return float(channel_of(input.at_or(row, column, retouch.fill), channel));
    };
    return nearest_sample<uint8_t>(interpolated(change.interpolation, cubic_slope(change.kind), down, across, at));
  });
}

// For the kinds that take one step. The result has `channels`.
HEADRACE_PORTABLE Pixel changed_at(const Picture& input, const Retouch& retouch, int32_t channels, int32_t y,
                                   int32_t x) {
  const ChangeKind kind = retouch.change.kind;
  if (is_warp(kind)) return warped_at(input, retouch, y, x);
  const float amount = retouch.change.values[0];
  const Pixel pixel = input.at(y, x);
  if (kind == ChangeKind::kHue) return hue_turned(pixel, amount);
  return pixel_from(channels, [&](int32_t channel) -> uint8_t {
    const uint8_t level = channel_of(pixel, channel);
    switch (kind) {
      case ChangeKind::kBrightness:
        return blended<uint8_t>(level, amount, 0.f);
      case ChangeKind::kSaturation:
        return blended<uint8_t>(level, amount, luma_of(pixel, input.shape.channels));
      case ChangeKind::kSharpness:
        return blended<uint8_t>(level, amount, smoothed_at(input, y, x, channel));
      case ChangeKind::kPosterize:
        return posterized(level, int(amount));
      case ChangeKind::kSolarize:
        return solarized(level, int(amount));
      case ChangeKind::kLiftShadows:
        return with_shadows_lifted(level, int(amount));
      case ChangeKind::kNoise:
        return with_noise(level, noise_of(retouch.change), uint32_t(y * input.shape.width + x) * channels + channel);
      default:
        return luma_of(pixel, input.shape.channels);
    }
  });
}

// Between the two passes of a blur, an area has a plane of floats for each channel.

HEADRACE_PORTABLE void blur_down_at(const Picture& input, const Blur& blur, int32_t y, int32_t x, float* planes) {
  const Shape shape = input.shape;
  for (int32_t channel = 0; channel < shape.channels; ++channel) {
    const auto at = [&](int32_t offset) {
      return float(channel_of(input.at(mirrored_inside(y + offset, shape.height), x), channel));
    };
    planes[channel * shape.pixels() + y * shape.width + x] = blurred(blur.weights(), blur.radius, at);
  }
}

HEADRACE_PORTABLE Pixel blurred_across_at(const float* planes, Shape shape, const Blur& blur, int32_t y, int32_t x) {
  return pixel_from(shape.channels, [&](int32_t channel) {
    const float* const line = planes + channel * shape.pixels() + y * shape.width;
    const auto at = [&](int32_t offset) { return line[mirrored_inside(x + offset, shape.width)]; };
    return nearest_sample<uint8_t>(blurred(blur.weights(), blur.radius, at));
  });
}

}  // namespace headrace
