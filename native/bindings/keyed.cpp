// These take microseconds, so they keep the GIL: getting it back could take longer than the work.
#include "keyed.h"

#include "arrays.h"

namespace headrace {
namespace {

using Integers = Vector<int64_t>;

// Applies `compute` to each pair. An array of one value stands for all rows, as in NumPy.
template <class Compute>
auto pairwise(const Integers& left, const Integers& right, Compute&& compute) {
  const size_t left_step = left.size() != 1, right_step = right.size() != 1;
  if (left_step && right_step) require_rows(left.size(), right.size());
  std::vector<int64_t> results(left_step ? left.size() : right.size());
  for (size_t row = 0; row < results.size(); ++row)
    results[row] = compute(left.data()[row * left_step], right.data()[row * right_step]);
  return to_numpy(std::move(results));
}

}  // namespace

void bind_keyed(nb::module_& module) {
  module.def("fold", [](Integers keys, Integers values) { return pairwise(keys, values, fold); });

  module.def("uniform", [](Integers keys, size_t count) {
    std::vector<double> draws(keys.size() * count);
    for (size_t row = 0; row < keys.size(); ++row)
      for (size_t draw = 0; draw < count; ++draw)
        draws[row * count + draw] = to_unit_interval(fold(keys.data()[row], draw));
    return to_numpy(std::move(draws));
  });

  module.def("permute", [](Integers keys, Integers positions, uint64_t length) {
    auto permuted = pairwise(keys, positions, [](uint64_t, uint64_t position) { return position; });
    Permutations(length).apply({keys.data(), keys.size()}, {permuted.data(), permuted.size()});
    return permuted;
  });

  module.def("first_of_permutations", [](Integers keys, Integers counts, Integers lengths) {
    require_rows(counts.size(), keys.size());
    require_rows(lengths.size(), keys.size());
    std::vector<int64_t> drawn;
    for (size_t row = 0; row < keys.size(); ++row) {
      if (counts(row) < 0 || counts(row) > lengths(row)) throw std::out_of_range("a permutation is too short");
      for (int64_t position = 0; position < counts(row); ++position) drawn.push_back(position);
      Permutations(lengths(row)).apply({&keys(row), 1}, std::span(drawn).last(counts(row)));
    }
    return to_numpy(std::move(drawn));
  });
}

}  // namespace headrace
