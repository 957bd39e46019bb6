#include <algorithm>

#include "arrays.h"
#include "group_dealing.h"

namespace headrace {
namespace {

void require_sound(const Groups& groups, std::span<const int64_t> part_sizes) {
  require_rows(groups.classes.size(), groups.counts.size());
  const auto is_class = [&](int64_t number) { return number >= 0 && size_t(number) < groups.class_count; };
  const bool covers_cells = groups.offsets.size() > 1 && groups.offsets.front() == 0 &&
                            groups.offsets.back() == std::ssize(groups.counts) &&
                            std::ranges::is_sorted(groups.offsets);
  if (!covers_cells || groups.counts.empty() || part_sizes.empty() || !std::ranges::all_of(groups.classes, is_class))
    throw std::invalid_argument("the groups do not fit their classes or parts");
}

auto dealt_groups(Vector<int64_t> offsets, Vector<int64_t> classes, Vector<int64_t> counts, uint32_t class_count,
                  Vector<int64_t> part_sizes) {
  const Groups groups{span_of(offsets), span_of(classes), span_of(counts), class_count};
  require_sound(groups, span_of(part_sizes));
  std::vector<int64_t> parts;
  {
    WithoutGil released;
    parts = deal_groups(groups, span_of(part_sizes));
  }
  return to_numpy(std::move(parts));
}

}  // namespace

void bind_splits(nb::module_& module) { module.def("deal_groups", dealt_groups); }

}  // namespace headrace
