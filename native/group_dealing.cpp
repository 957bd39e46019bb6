// The cost of a deal is the chi-square of its table of parts and classes, plus a term for the sizes of the parts.
// Each group first goes where it adds the least. Moves and swaps that lower the cost follow.
#include "group_dealing.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr int kRounds = 4;
// Bounds the work of a round of swaps. With many groups, moves alone give a close balance.
constexpr size_t kSwappedCells = 500'000;
// A change must gain more than rounding could.
constexpr double kLeastGain = 1e-12;

class Deal {
 public:
  Deal(const Groups& groups, std::span<const int64_t> part_sizes)
      : parts(groups.size()),
        groups_(groups),
        part_sizes_(part_sizes),
        group_sizes_(groups.size()),
        class_weights_(groups.class_count),
        held_(groups.class_count * part_sizes.size()),
        held_in_all_(part_sizes.size()) {
    double samples = 0;
    std::vector<double> groups_in_class(groups.class_count);
    for (size_t group = 0; group < groups.size(); ++group) {
      for (int64_t cell = groups.offsets[group]; cell < groups.offsets[group + 1]; ++cell) {
        group_sizes_[group] += groups.counts[cell];
        class_weights_[groups.classes[cell]] += groups.counts[cell];
        ++groups_in_class[groups.classes[cell]];
      }
      samples += group_sizes_[group];
    }
    for (double& weight : class_weights_) weight = 1 / weight;
    // Classes of few groups would all go to the largest part, so the sizes count more where there are many of those.
    for (const double count : groups_in_class) size_weight_ += 1 / (count * samples);
  }

  // For a group that is in no part.
  void place(size_t group) {
    size_t best = 0;
    double least = cost_of_adding(group, 0);
    for (size_t part = 1; part < part_sizes_.size(); ++part) {
      const double cost = cost_of_adding(group, part);
      if (cost < least * (1 - kLeastGain)) {
        best = part;
        least = cost;
      }
    }
    add(group, best);
  }

  bool move_if_better(size_t group) {
    const int64_t before = parts[group];
    remove(group);
    place(group);
    return parts[group] != before;
  }

  bool swap_if_better(size_t first, size_t second) {
    const size_t firsts_part = parts[first], seconds_part = parts[second];
    if (firsts_part == seconds_part) return false;
    remove(first);
    remove(second);
    const double kept = cost_of_adding(first, firsts_part) + cost_of_adding(second, seconds_part);
    const double swapped = cost_of_adding(first, seconds_part) + cost_of_adding(second, firsts_part);
    const bool is_better = swapped < kept * (1 - kLeastGain);
    add(first, is_better ? seconds_part : firsts_part);
    add(second, is_better ? firsts_part : seconds_part);
    return is_better;
  }

  std::vector<int64_t> parts;

 private:
  size_t place_of(int64_t cell, size_t part) const { return groups_.classes[cell] * part_sizes_.size() + part; }

  double cost_of_adding(size_t group, size_t part) const {
    const double size = group_sizes_[group];
    double cost = size * (2 * held_in_all_[part] + size) * size_weight_;
    for (int64_t cell = groups_.offsets[group]; cell < groups_.offsets[group + 1]; ++cell) {
      const double count = groups_.counts[cell];
      cost += count * (2 * held_[place_of(cell, part)] + count) * class_weights_[groups_.classes[cell]];
    }
    return cost / part_sizes_[part];
  }

  void add(size_t group, size_t part) {
    parts[group] = part;
    count(group, 1);
  }

  void remove(size_t group) { count(group, -1); }

  void count(size_t group, int sign) {
    held_in_all_[parts[group]] += sign * group_sizes_[group];
    for (int64_t cell = groups_.offsets[group]; cell < groups_.offsets[group + 1]; ++cell)
      held_[place_of(cell, parts[group])] += sign * groups_.counts[cell];
  }

  const Groups& groups_;
  std::span<const int64_t> part_sizes_;
  std::vector<double> group_sizes_, class_weights_, held_, held_in_all_;
  double size_weight_ = 0;
};

}  // namespace

std::vector<int64_t> deal_groups(const Groups& groups, std::span<const int64_t> part_sizes) {
  Deal deal(groups, part_sizes);
  for (size_t group = 0; group < groups.size(); ++group) deal.place(group);

  const size_t reach = kSwappedCells / groups.counts.size();
  bool has_changed = true;
  for (int round = 0; round < kRounds && has_changed; ++round) {
    has_changed = false;
    for (size_t group = 0; group < groups.size(); ++group) {
      has_changed |= deal.move_if_better(group);
      const size_t end = std::min(groups.size(), group + 1 + reach);
      for (size_t other = group + 1; other < end; ++other) has_changed |= deal.swap_if_better(group, other);
    }
  }
  return std::move(deal.parts);
}

}  // namespace headrace
