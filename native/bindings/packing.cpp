// Saved loader states depend on which pack each sequence gets: never change it.
#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "arrays.h"
#include "keyed.h"

namespace headrace {
namespace {

using Numbers = nb::ndarray<int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Table = nb::ndarray<int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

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

// Spreads the lengths over the packs that best-fit has made, and needs no further pack for that.
//
// Each round lays out every pack's sequences in a random order, after a random part of its padding. Two packs in which
// a sequence ends at the same place then exchange all that follows that place, so both still fit.
class Blender {
 public:
  Blender(std::span<const int64_t> lengths, std::span<const int64_t> starts, int64_t capacity, uint64_t key)
      : members(lengths.size()),
        offsets(starts.begin(), starts.end()),
        lengths_(lengths),
        capacity_(capacity),
        key_(key),
        following_(lengths.size()),
        endings_(std::bit_ceil(std::min<size_t>(capacity + 1, 2 * lengths.size()))) {
    std::iota(members.begin(), members.end(), 0);
  }

  void blend() {
    for (int64_t round = rounds(); round > 0; --round) exchange_tails();
    const auto is_longer = [&](int64_t a, int64_t b) { return std::pair(lengths_[a], b) > std::pair(lengths_[b], a); };
    for (size_t pack = 0; pack < packs(); ++pack) std::ranges::sort(members_of(pack), is_longer);
  }

  std::vector<int64_t> members, offsets;

 private:
  static constexpr int64_t kNone = -1, kFewestRounds = 4, kMostRounds = 32, kMeetings = 12;
  struct Ending {
    int64_t place = kNone, sequence = kNone;
  };

  size_t packs() const { return offsets.size() - 1; }

  std::span<int64_t> members_of(size_t pack) {
    return checked_subspan(std::span(members), offsets[pack], offsets[pack + 1] - offsets[pack]);
  }

  // The end of a sequence meets about `packs / mean length` others in a round, so few packs need more rounds.
  int64_t rounds() const {
    const int64_t mean_length = std::reduce(lengths_.begin(), lengths_.end()) / int64_t(lengths_.size());
    return std::clamp(kMeetings * mean_length / int64_t(packs()), kFewestRounds, kMostRounds);
  }

  // The bound is below 2 to the power of 32. The standard library's draws would differ between compilers.
  int64_t draw_below(uint64_t bound) { return (fold(key_, draws_++) >> 32) * bound >> 32; }

  void shuffle(std::span<int64_t> values) {
    for (size_t count = values.size(); count > 1; --count) std::swap(values[count - 1], values[draw_below(count)]);
  }

  void exchange_tails() {
    std::vector<int64_t> visited(packs()), firsts;
    std::iota(visited.begin(), visited.end(), 0);
    shuffle(visited);
    std::ranges::fill(endings_, Ending{});
    for (const int64_t pack : visited) firsts.push_back(link(members_of(pack)));

    int64_t count = 0;
    for (size_t pack = 0; pack < packs(); ++pack) {
      for (int64_t sequence = firsts[pack]; sequence != kNone; sequence = following_[sequence])
        members[count++] = sequence;
      offsets[pack + 1] = count;
    }
  }

  // Links a pack's sequences, exchanges tails with the packs that were linked before, and returns the first sequence.
  int64_t link(std::span<int64_t> pack) {
    int64_t padding = capacity_;
    for (const int64_t sequence : pack) padding -= lengths_[sequence];
    if (pack.empty() || padding < 0) throw std::out_of_range("a pack is empty or too full");
    shuffle(pack);
    int64_t place = draw_below(padding + 1);
    for (size_t index = 0; index < pack.size(); ++index) {
      const int64_t sequence = pack[index];
      following_[sequence] = index + 1 < pack.size() ? pack[index + 1] : kNone;
      if (lengths_[sequence] == 0) continue;  // It ends where its own neighbour does.
      place += lengths_[sequence];
      Ending& latest = endings_[place & (endings_.size() - 1)];
      if (latest.place == place) std::swap(following_[sequence], following_[latest.sequence]);
      latest = {place, sequence};
    }
    return pack[0];
  }

  const std::span<const int64_t> lengths_;
  const int64_t capacity_;
  const uint64_t key_;
  uint64_t draws_ = 0;
  std::vector<int64_t> following_;
  std::vector<Ending> endings_;  // A hash table of the latest sequence that has ended at each place.
};

// `lengths` has the sequences pack by pack. Returns their indices in the new packs, and where each of those starts.
auto blend_packs(Vector<int64_t> lengths, Vector<int64_t> offsets, int64_t capacity, int64_t key) {
  const auto starts = span_of(offsets);
  if (starts.size() < 2 || starts.front() != 0 || starts.back() <= 0 || size_t(starts.back()) != lengths.size())
    throw std::out_of_range("the packs must hold all sequences");
  if (std::ranges::min(span_of(lengths)) < 0) throw std::out_of_range("a length is negative");
  Blender blender(span_of(lengths), starts, capacity, key);
  {
    WithoutGil released;
    blender.blend();
  }
  return std::tuple(to_numpy(std::move(blender.members)), to_numpy(std::move(blender.offsets)));
}

// Writes each token's place in its sequence, and the number of that sequence in its pack. The padding gets zeros.
void number_tokens(Vector<int64_t> lengths, Vector<int64_t> offsets, Table positions, Table segments) {
  require_rows(positions.shape(0) + 1, offsets.size());
  require_rows(segments.size(), positions.size());
  WithoutGil released;
  const size_t capacity = positions.shape(1);
  for (size_t pack = 0; pack < positions.shape(0); ++pack) {
    const std::span own_positions(positions.data() + pack * capacity, capacity);
    const std::span own_segments(segments.data() + pack * capacity, capacity);
    int64_t filled = 0, segment = 0;
    for (const int64_t length : checked_subspan(span_of(lengths), offsets(pack), offsets(pack + 1) - offsets(pack))) {
      const auto places = checked_subspan(own_positions, filled, length);
      std::iota(places.begin(), places.end(), int64_t(0));
      std::ranges::fill(own_segments.subspan(filled, length), ++segment);
      filled += length;
    }
    std::ranges::fill(own_positions.subspan(filled), 0);
    std::ranges::fill(own_segments.subspan(filled), 0);
  }
}

}  // namespace

void bind_packing(nb::module_& module) {
  module.def("blend_packs", blend_packs);
  module.def("count_packs", count_packs);
  module.def("lay_out_packs", lay_out_packs);
  module.def("number_tokens", number_tokens);
}

}  // namespace headrace
