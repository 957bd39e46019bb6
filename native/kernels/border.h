// What padding shows past an image's edge.
#pragma once

#include "portable.h"

namespace headrace {

enum class Border : int32_t { kConstant, kEdge, kReflect, kSymmetric };

constexpr int kFill = -1;

// Along one axis: the pixel that shows at `index`, or kFill.
template <class Index>
HEADRACE_PORTABLE Index source_index(Index index, Index length, Border border) {
  if (index >= 0 && index < length) return index;
  if (border == Border::kConstant) return kFill;
  if (border == Border::kEdge || length == 1) return clamped<Index>(index, 0, length - 1);
  const Index repeats_edge = border == Border::kSymmetric, period = 2 * (length - 1 + repeats_edge);
  const Index phase = (index % period + period) % period;
  return phase < length ? phase : period - phase - repeats_edge;
}

}  // namespace headrace
