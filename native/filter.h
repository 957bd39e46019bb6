// The weights of a resize along one axis.
#pragma once

#include "common.h"
#include "kernels/taps.h"

namespace headrace {

// What is resized along one axis: `length` pixels from `start` on. Each input sample stands for `reduction` of them,
// so the first and last samples may lie partly outside.
struct Extent {
  int64_t start, length, reduction;

  int64_t first_sample() const { return start / reduction; }
  int64_t samples() const { return (start + length - 1) / reduction + 1 - first_sample(); }
};

Axis axis_of(Extent extent, int64_t to, Resampling how);

// Output i is the sum of `count[i]` inputs from `first[i]` on, times weights [i * taps, ...).
struct Filter {
  // Covers outputs [start, start + length) of a resize of `extent` to `to` samples. Each output's weights
  // are the same for any range, which is what makes a crop after a resize exact when the two are fused.
  void build(Extent extent, int64_t to, int64_t start, int64_t length, Resampling how);
  // Moves the origin from the extent's first sample to the first that is used, and returns how far it moved.
  int64_t rebase();
  int64_t inputs() const { return first.back() + count.back(); }
  // Puts the outputs in the opposite order. It comes after the two calls above, which need the first order.
  void reverse();

  size_t taps;  // A multiple of four; unused weights are zero.
  int shift;    // `fixed` weights sum to 1 << shift.
  std::vector<int32_t> first, count;
  std::vector<float> weights;
  std::vector<int16_t> fixed;
};

}  // namespace headrace
