#include "filter.h"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

// If `taps` is a compile-time constant, an output's few weights are cleared without a call of memset.
template <class Taps>
[[gnu::flatten]] void weigh_outputs(Axis axis, Taps taps, int64_t start, Filter& filter) {
  axis.taps = taps;
  for (size_t i = 0; i < filter.first.size(); ++i) {
    const Reach reach = axis.weigh(start + i, &filter.weights[i * taps], &filter.fixed[i * taps]);
    filter.first[i] = reach.first;
    filter.count[i] = reach.count;
  }
}

}  // namespace

Axis axis_of(Extent extent, int64_t to, Resampling how) {
  // A reduction is a power of two, so dividing by it is exact.
  const double pixel = 1 / double(extent.reduction), scale = extent.length * pixel / double(to);
  const double begin = extent.start % extent.reduction * pixel;
  const double stretch = how.antialias ? std::max(scale, 1.0) : 1.0;
  const double radius = (how.interpolation == Interpolation::kBilinear ? 1 : 2) * stretch;
  return {.how = how,
          .pixels = extent.length,
          .samples = extent.samples(),
          .outputs = to,
          .pixel = pixel,
          .begin = begin,
          .end = begin + extent.length * pixel,
          .scale = scale,
          .shrink = 1 / stretch,
          .radius = radius,
          .taps = (int32_t(std::ceil(2 * radius)) + 3) / 4 * 4,
          .shift = std::min(14 + std::ilogb(stretch), 22)};  // Wider filters have smaller weights: keep their digits.
}

void Filter::build(Extent extent, int64_t to, int64_t start, int64_t length, Resampling how) {
  const Axis axis = axis_of(extent, to, how);
  first.resize(length);
  count.assign(length, 1);
  if (how.interpolation == Interpolation::kNearest) {
    taps = 0;
    // Summed step by step, as Pillow does, so that ties fall on the same side.
    double centre = axis.begin + axis.scale / 2;
    for (int64_t i = 0; i < start + length; ++i, centre += axis.scale)
      if (i >= start)
        first[i - start] = std::min(int64_t(how.align_corners ? axis.centre_of(i) : centre), axis.samples - 1);
    return;
  }

  taps = axis.taps;
  shift = axis.shift;
  weights.resize(length * taps);
  fixed.resize(length * taps);
  if (taps == 4) return weigh_outputs(axis, std::integral_constant<int32_t, 4>(), start, *this);
  if (taps == 8) return weigh_outputs(axis, std::integral_constant<int32_t, 8>(), start, *this);
  weigh_outputs(axis, axis.taps, start, *this);
}

int64_t Filter::rebase() {
  const int32_t origin = first.front();
  for (int32_t& input : first) input -= origin;
  return origin;
}

void Filter::reverse() {
  std::ranges::reverse(first);
  std::ranges::reverse(count);
  for (size_t left = 0, right = first.size() - 1; left < right; ++left, --right)
    for (size_t tap = 0; tap < taps; ++tap) {
      std::swap(weights[left * taps + tap], weights[right * taps + tap]);
      std::swap(fixed[left * taps + tap], fixed[right * taps + tap]);
    }
}

}  // namespace headrace
