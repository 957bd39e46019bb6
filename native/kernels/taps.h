// The weights of one output of a bilinear or bicubic resize. The CPU and the GPU both get theirs here.
#pragma once

#include "change.h"

namespace headrace {

struct Resampling {
  Interpolation interpolation;
  bool antialias;
  bool align_corners;  // The first and last outputs sit on the first and last inputs.
};

// The inputs of one output.
struct Reach {
  int32_t first, count;
};

// A resize along one axis. Lengths count input samples, each of which may stand for several pixels of a full image.
struct Axis {
  Resampling how;
  int64_t pixels, samples, outputs;
  double pixel;       // The width of a pixel.
  double begin, end;  // The first and the last sample may lie partly outside.
  double scale;       // From one output to the next.
  double shrink, radius;
  int32_t taps;   // A multiple of four, and at least any output's count.
  int32_t shift;  // Fixed weights sum to 1 << shift.

  HEADRACE_PORTABLE double centre_of(int64_t output) const {
    if (!how.align_corners) return begin + (double(output) + 0.5) * scale;
    // In float, as TensorFlow and PyTorch compute it: doubles would differ from them by a hundredth of a level.
    const float step = outputs > 1 ? float(pixels - 1) / float(outputs - 1) : 0.f;
    return begin + (smaller<double>(float(output) * step, double(pixels - 1)) + 0.5) * pixel;
  }

  HEADRACE_PORTABLE Reach reach_of(int64_t output) const {
    const double centre = centre_of(output);
    return inside(low_end(centre), high_end(centre));
  }

  // Fills `weights` and `fixed`, which have `taps` places. Unused ones get zero.
  HEADRACE_PORTABLE Reach weigh(int64_t output, float* weights, int16_t* fixed) const {
    const double centre = centre_of(output);
    int64_t low = low_end(centre), high = high_end(centre);
    const Reach reach = inside(low, high);
    // Past the edge, antialiasing leaves taps out, and plain interpolation repeats the edge pixel.
    if (how.antialias) low = reach.first, high = low + reach.count;

    for (int32_t tap = 0; tap < taps; ++tap) weights[tap] = 0, fixed[tap] = 0;
    double total = 0;
    HEADRACE_KEEP_LOOP
    for (int64_t x = low; x < high; ++x) {
      double weight = kernel((double(x) + 0.5 - centre) * shrink);
      // A sample on the rim counts only as far as it lies inside.
      if (how.antialias && (x == 0 || x == samples - 1))
        weight *= smaller(double(x + 1), end) - larger(double(x), begin);
      float& sum = weights[clamped<int64_t>(x, 0, samples - 1) - reach.first];
      sum = float(sum + weight);
      total += weight;
    }

    // Rounding the running sum makes the fixed weights add up exactly, so flat areas stay flat.
    const double normaliser = 1 / total, one = 1 << shift;
    double sum = 0;
    int64_t given = 0;
    HEADRACE_KEEP_LOOP
    for (int32_t tap = 0; tap < reach.count; ++tap) {
      sum += weights[tap] * normaliser;
      weights[tap] = float(weights[tap] * normaliser);
      const int64_t due = int64_t(sum * one + one + 0.5) - int64_t(one);
      fixed[tap] = int16_t(due - given);
      given = due;
    }
    return reach;
  }

 private:
  HEADRACE_PORTABLE double kernel(double x) const {
    x = fabs(x);
    if (how.interpolation == Interpolation::kBilinear) return larger(0.0, 1 - x);
    const double a = how.antialias ? -0.5 : -0.75;  // Pillow's constant, and PyTorch's.
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }

  // The offset makes it round down below zero too.
  HEADRACE_PORTABLE int64_t low_end(double centre) const {
    return int64_t(centre - radius + 0.5 + double(samples) + 2) - samples - 2;
  }

  HEADRACE_PORTABLE int64_t high_end(double centre) const {
    return smaller(int64_t(centre + radius + 0.5), low_end(centre) + taps);
  }

  HEADRACE_PORTABLE Reach inside(int64_t low, int64_t high) const {
    const int64_t first = larger<int64_t>(low, 0);
    return {int32_t(first), int32_t(smaller(high, samples) - first)};
  }
};

}  // namespace headrace
