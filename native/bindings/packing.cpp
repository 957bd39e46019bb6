// Saved loader states depend on which pack each sequence gets: never change it.
#include <map>

#include "arrays.h"

namespace headrace {
namespace {

// Each sequence goes to the fullest pack that has room for it, and among equals to the one that waited longest.
std::vector<int64_t> best_fit(std::span<const int64_t> lengths, int64_t capacity) {
  std::multimap<int64_t, int64_t> packs_by_room;
  std::vector<int64_t> packs;
  packs.reserve(lengths.size());
  int64_t begun = 0;
  for (const int64_t length : lengths) {
    if (length < 0 || length > capacity) throw std::out_of_range("a sequence is longer than a pack");
    auto found = packs_by_room.lower_bound(length);
    if (found == packs_by_room.end()) found = packs_by_room.emplace(capacity, begun++);
    auto pack = packs_by_room.extract(found);
    packs.push_back(pack.mapped());
    pack.key() -= length;
    packs_by_room.insert(std::move(pack));
  }
  return packs;
}

}  // namespace

void bind_packing(nb::module_& module) {
  module.def("best_fit", [](Vector<int64_t> lengths, int64_t capacity) {
    std::vector<int64_t> packs;
    {
      WithoutGil released;
      packs = best_fit({lengths.data(), lengths.size()}, capacity);
    }
    return to_numpy(std::move(packs));
  });
}

}  // namespace headrace
