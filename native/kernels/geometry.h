// The steps that move pixels: resizing, cropping, padding and turning.
#pragma once

#include "program.h"

namespace headrace {

// An image in an area.
struct Picture {
  const Pixel* pixels;
  Shape shape;

  HEADRACE_PORTABLE Pixel at(int32_t y, int32_t x) const { return pixels[y * shape.width + x]; }
  HEADRACE_PORTABLE Pixel at_or(int32_t y, int32_t x, Pixel fill) const {
    return y >= 0 && y < shape.height && x >= 0 && x < shape.width ? at(y, x) : fill;
  }
};

HEADRACE_PORTABLE void weigh_output(const Slot& slot, const ResizedAxis& resized, int32_t output) {
  const int32_t first_tap = output * resized.axis.taps;
  Reach reach = resized.axis.weigh(resized.first_output + output, slot.note<float>(resized.weights) + first_tap,
                                   slot.note<int16_t>(resized.fixed) + first_tap);
  reach.first -= resized.first_input;
  slot.note<Reach>(resized.reaches)[output] = reach;
}

// One pass of a resize, once its weights are in the notes.
class Resampler {
 public:
  HEADRACE_PORTABLE Resampler(const Slot& slot, const ResizedAxis& resized)
      : reaches_(slot.note<Reach>(resized.reaches)),
        fixed_(slot.note<int16_t>(resized.fixed)),
        taps_(resized.axis.taps),
        shift_(resized.axis.shift) {}

  // The inputs are `line[0]`, `line[step]` and so on. Channels that the image lacks stay zero.
  HEADRACE_PORTABLE Pixel at(int32_t output, const Pixel* line, int32_t step) const {
    const Reach reach = reaches_[output];
    const int16_t* const weights = fixed_ + output * taps_;
    int32_t sums[4] = {};
    for (int32_t tap = 0; tap < reach.count; ++tap) {
      const Pixel pixel = line[(reach.first + tap) * step];
      HEADRACE_UNROLL
      for (int channel = 0; channel < 4; ++channel) sums[channel] += weights[tap] * channel_of(pixel, channel);
    }
    Pixel result = 0;
    HEADRACE_UNROLL
    for (int channel = 0; channel < 4; ++channel)
      result |= Pixel(clamped((sums[channel] + (1 << (shift_ - 1))) >> shift_, 0, 255)) << 8 * channel;
    return result;
  }

 private:
  const Reach* const reaches_;
  const int16_t* const fixed_;
  const int32_t taps_, shift_;
};

// `output` is the shape after the turn.
HEADRACE_PORTABLE Pixel framed_at(const Picture& input, const Frame& frame, Shape output, int32_t y, int32_t x) {
  if (frame.turn & kUpsideDown) y = output.height - 1 - y;
  if (frame.turn & kMirrored) x = output.width - 1 - x;
  const bool is_transposed = frame.turn & kTransposed;
  const int32_t row = source_index(frame.top + (is_transposed ? x : y), input.shape.height, frame.border);
  const int32_t column = source_index(frame.left + (is_transposed ? y : x), input.shape.width, frame.border);
  return row == kFill || column == kFill ? frame.fill : input.at(row, column);
}

}  // namespace headrace
