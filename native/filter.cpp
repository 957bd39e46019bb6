#include "filter.h"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

double kernel(double x, Resampling how) {
  x = std::abs(x);
  if (how.interpolation == Interpolation::kBilinear) return std::max(0.0, 1 - x);
  const double a = how.antialias ? -0.5 : -0.75;  // Pillow's constant, and PyTorch's.
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// In float, as TensorFlow and PyTorch compute it: doubles would differ from them by a hundredth of a level.
double between_corners(int64_t output, int64_t from, int64_t to) {
  const float step = to > 1 ? float(from - 1) / float(to - 1) : 0;
  return std::min<double>(float(output) * step, from - 1);
}

}  // namespace

void Filter::build(Extent extent, int64_t to, int64_t start, int64_t length, Resampling how) {
  // In samples. A reduction is a power of two, so dividing by it is exact.
  const double pixel = 1 / double(extent.reduction), scale = extent.length * pixel / double(to);
  const double begin = extent.start % extent.reduction * pixel, end = begin + extent.length * pixel;
  const int64_t from = extent.samples();
  const auto centre_of = [&](int64_t i) {
    return begin + (how.align_corners ? (between_corners(i, extent.length, to) + 0.5) * pixel : (i + 0.5) * scale);
  };
  first.resize(length);
  count.assign(length, 1);
  if (how.interpolation == Interpolation::kNearest) {
    // Summed step by step, as Pillow does, so that ties fall on the same side.
    double centre = begin + scale / 2;
    for (int64_t i = 0; i < start + length; ++i, centre += scale)
      if (i >= start) first[i - start] = std::min(int64_t(how.align_corners ? centre_of(i) : centre), from - 1);
    return;
  }

  const double stretch = how.antialias ? std::max(scale, 1.0) : 1.0, shrink = 1 / stretch;
  const double radius = (how.interpolation == Interpolation::kBilinear ? 1 : 2) * stretch;
  taps = (size_t(std::ceil(2 * radius)) + 3) / 4 * 4;
  shift = std::min(14 + std::ilogb(stretch), 22);  // Wider filters have smaller weights: keep their digits.
  weights.assign(length * taps, 0);
  fixed.assign(length * taps, 0);
  for (int64_t i = 0; i < length; ++i) {
    const double centre = centre_of(start + i);
    int64_t low = int64_t(centre - radius + 0.5 + from + 2) - from - 2;  // Rounds down below zero too.
    int64_t high = std::min(int64_t(centre + radius + 0.5), low + int64_t(taps));
    first[i] = std::max<int64_t>(low, 0);
    count[i] = std::min(high, from) - first[i];
    // Past the edge, antialiasing leaves taps out, and plain interpolation repeats the edge pixel.
    if (how.antialias) low = first[i], high = low + count[i];

    float* row = &weights[i * taps];
    double total = 0;
    for (int64_t x = low; x < high; ++x) {
      double weight = kernel((x + 0.5 - centre) * shrink, how);
      // A sample on the rim counts only as far as it lies inside.
      if (how.antialias && (x == 0 || x == from - 1))
        weight *= std::min<double>(x + 1, end) - std::max<double>(x, begin);
      row[std::clamp<int64_t>(x, 0, from - 1) - first[i]] += weight;
      total += weight;
    }
    // Rounding the running sum makes the fixed weights add up exactly, so flat areas stay flat.
    const double normaliser = 1 / total, one = 1 << shift;
    double sum = 0;
    for (int64_t tap = 0, given = 0; tap < count[i]; ++tap) {
      sum += row[tap] * normaliser;
      row[tap] *= normaliser;
      const int64_t due = int64_t(sum * one + one + 0.5) - int64_t(one);
      fixed[i * taps + tap] = due - given;
      given = due;
    }
  }
}

int64_t Filter::rebase() {
  const int32_t origin = first.front();
  for (int32_t& input : first) input -= origin;
  return origin;
}

}  // namespace headrace
