#include "emulation.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace headrace {
namespace {

std::vector<int32_t> turns(size_t count, uint64_t order) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == 1) std::ranges::reverse(numbers);
  if (order > 1) std::ranges::shuffle(numbers, std::mt19937_64(order));
  return numbers;
}

// A block finds whatever was there before in its shared memory.
template <class Shared>
Shared& soiled(Shared& shared) {
  std::memset(&shared, 0xA5, sizeof shared);
  return shared;
}

}  // namespace

void emulate(std::string_view kernel, std::span<Slot> slots, int32_t tiles, int32_t threads, int32_t step,
             uint64_t order) {
  const std::vector<int32_t> thread_order = turns(threads, order);
  CodeBooks books;
  Histograms histograms;
  for (const int32_t block : turns(slots.size() * tiles, order)) {
    Slot& slot = slots[block / tiles];
    const Team team{threads, block % tiles, tiles, thread_order.data()};
    if (kernel == "read_codes_kernel") {
      read_codes(team, slot, soiled(books));
    } else if (kernel == "inverse_dct_kernel") {
      inverse_dct(team, slot);
    } else if (kernel == "step_kernel") {
      run_step(team, slot, step, soiled(histograms));
    } else {
      throw std::invalid_argument("there is no such kernel");
    }
  }
}

}  // namespace headrace
