// Deals whole groups of samples to the parts of a split, so that each part gets its share of each class.
#pragma once

#include "common.h"

namespace headrace {

// Group `g` has `counts[i]` samples of `classes[i]`, for each `i` from `offsets[g]` up to `offsets[g + 1]`.
struct Groups {
  std::span<const int64_t> offsets, classes, counts;
  size_t class_count;

  size_t size() const { return offsets.size() - 1; }
};

// The part of each group. The groups are placed in their order, so large ones should come first.
// Saved states depend on the result.
std::vector<int64_t> deal_groups(const Groups& groups, std::span<const int64_t> part_sizes);

}  // namespace headrace
