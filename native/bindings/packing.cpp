// Saved loader states depend on which pack each sequence gets: never change it.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "arrays.h"

namespace headrace {
namespace {

using Numbers = nb::ndarray<int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Each sequence goes to the fullest pack that has room for it, and among equals to the one that waited longest.
class BestFit {
 public:
  explicit BestFit(int64_t capacity) : capacity_(capacity) {}

  size_t packs() const { return next_.size(); }

  // Places `count` sequences of one length. Calls `note(pack, taken)` for each run of them that one pack takes.
  template <class Note>
  void place(int64_t length, int64_t count, Note&& note) {
    if (length < 0 || length > capacity_) throw std::out_of_range("a sequence is longer than a pack");
    while (count) {
      const auto found = fullest_with_room(length);
      const int64_t room = found->first;
      // A pack that takes a sequence is then the fullest with room, so it takes all that fit. An empty sequence leaves
      // its pack as full as the others, and sends it to the back of their queue.
      const int64_t taken = length ? std::min(room / length, count) : 1;
      Queue& from = found->second;
      Queue& to = queues_[room - taken * length];
      for (; count >= taken && from.first != kNone; count -= taken) {
        const int64_t pack = pop(from);
        push(to, pack);
        note(pack, taken);
      }
      if (from.first == kNone) queues_.erase(found);
    }
  }

 private:
  static constexpr int64_t kNone = -1;
  // The packs with equal room, linked through `next_`.
  struct Queue {
    int64_t first = kNone, last = kNone;
  };
  using Queues = std::map<int64_t, Queue>;

  // It begins a pack if none has room.
  Queues::iterator fullest_with_room(int64_t length) {
    auto found = queues_.lower_bound(length);
    if (found != queues_.end()) return found;
    found = queues_.try_emplace(found, capacity_);
    next_.push_back(kNone);
    push(found->second, next_.size() - 1);
    return found;
  }

  int64_t pop(Queue& queue) { return std::exchange(queue.first, next_[queue.first]); }

  void push(Queue& queue, int64_t pack) {
    next_[pack] = kNone;
    (queue.first == kNone ? queue.first : next_[queue.last]) = pack;
    queue.last = pack;
  }

  const int64_t capacity_;
  Queues queues_;  // By their packs' room.
  std::vector<int64_t> next_;
};

// Sequences of one kind are equally long. `lengths` has the length of each kind, in rising order.
struct Sequences {
  Sequences(const Vector<uint32_t>& kinds, const Vector<int64_t>& lengths)
      : kinds(kinds.data(), kinds.size()), lengths(span_of(lengths)), counts(lengths.size()) {
    for (const uint32_t kind : this->kinds) ++counts.at(kind);
  }

  template <class Note>
  size_t place_longest_first(int64_t capacity, Note&& note) const {
    BestFit packer(capacity);
    for (size_t kind = counts.size(); kind--;) packer.place(lengths[kind], counts[kind], note);
    return packer.packs();
  }

  const std::span<const uint32_t> kinds;
  const std::span<const int64_t> lengths;
  std::vector<int64_t> counts;
};

size_t count_packs(Vector<uint32_t> kinds, Vector<int64_t> lengths, int64_t capacity) {
  WithoutGil released;
  return Sequences(kinds, lengths).place_longest_first(capacity, [](int64_t, int64_t) {});
}

// A sequence's rank is its place when all are sorted longest first, with equal ones in their given order.
// Writes each rank's place among the members of all packs, and returns where each pack starts there.
std::vector<int64_t> find_places(const Sequences& sequences, int64_t capacity, std::span<int64_t> by_rank) {
  std::vector<int64_t> offsets(1);
  int64_t* next = by_rank.data();
  sequences.place_longest_first(capacity, [&](int64_t pack, int64_t taken) {
    if (size_t(pack) + 1 == offsets.size()) offsets.push_back(0);
    offsets[pack + 1] += taken;
    next = std::fill_n(next, taken, pack);
  });
  // Each pack's entry starts at the pack's first place, and has moved on to its end when all ranks are placed.
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), int64_t(0));
  for (int64_t& pack_then_place : by_rank) pack_then_place = offsets[pack_then_place + 1]++;
  return offsets;
}

// Writes the positions of each pack's sequences to `members`, and returns where each pack starts.
auto lay_out_packs(Vector<uint32_t> kinds, Vector<int64_t> lengths, int64_t capacity, Numbers members,
                   Numbers scratch) {
  require_rows(members.size(), kinds.size());
  require_rows(scratch.size(), kinds.size());
  std::vector<int64_t> offsets;
  {
    WithoutGil released;
    const Sequences sequences(kinds, lengths);
    const std::span places(scratch.data(), scratch.size());
    offsets = find_places(sequences, capacity, places);
    std::vector<int64_t> next_rank(lengths.size());
    std::exclusive_scan(sequences.counts.rbegin(), sequences.counts.rend(), next_rank.rbegin(), int64_t(0));
    int64_t* const positions = members.data();
    for (size_t position = 0; position < places.size(); ++position)
      positions[places[next_rank[sequences.kinds[position]]++]] = position;
  }
  return to_numpy(std::move(offsets));
}

}  // namespace

void bind_packing(nb::module_& module) {
  module.def("count_packs", count_packs);
  module.def("lay_out_packs", lay_out_packs);
}

}  // namespace headrace
