// The Huffman codes of a sequential JPEG, read up to two at a time, with no branch for their values.
#pragma once

#include <algorithm>
#include <array>

#include "libjpeg.h"

namespace headrace {

// Reads bytes that have no stuffing. It checks no bounds, and looks up to 16 bytes ahead.
struct BitReader {
  const uint8_t* next;
  uint64_t window = 0;  // The next bit is the highest.
  uint32_t held = 0;

  void refill() {
    window |= __builtin_bswap64(load<uint64_t>(next)) >> held;
    next += (63 - held) / 8;
    held |= 56;
  }
  void drop(uint32_t bits) { window <<= bits, held -= bits; }
  bool has_passed(const uint8_t* end) const { return next - held / 8 > end; }
};

// A code, and the bits of the value that follows it.
struct alignas(4) Symbol {
  uint8_t bits, code_bits, value_shift;
  uint8_t step;  // To its coefficient from the one before. The end of a block steps past the last.

  int32_t value_in(uint64_t window) const {
    const uint64_t value = window << code_bits, negative = (value >> 63) - 1;
    return int32_t((((value ^ negative) >> 1 >> value_shift) ^ negative) - negative);
  }
};

// The second's bits count from the start of the first. If its code is not in sight, it has no bits and no step.
struct Pair {
  Symbol first, second;

  static Pair of(Symbol only) { return {only, {only.bits, 0, 63, 0}}; }
};

class HuffmanTable {
 public:
  // libjpeg must have accepted `stored`.
  void build(const JHUFF_TBL& stored, bool with_pairs) {
    uint32_t end = 0, count = 0;
    for (uint8_t length = 1; length <= kLongest; ++length) {
      const uint32_t span = 1 << (kLongest - length);
      first_index_[length] = count - end / span;
      for (int i = 0; i < stored.bits[length]; ++i, ++count, end += span) {
        const uint8_t zeros = stored.huffval[count] >> 4, size = stored.huffval[count] & 15;
        const uint8_t step = size || zeros == 15 ? zeros + 1 : DCTSIZE2;
        symbols_[count] = {uint8_t(length + size), length, uint8_t(63 - size), step};
        if (length <= kSight) std::fill_n(&pairs_[end >> kUnseen], span >> kUnseen, Pair::of(symbols_[count]));
      }
      ends_[length] = end;
    }
    std::fill(&pairs_[ends_[kSight] >> kUnseen], std::end(pairs_), Pair{});
    for (uint32_t index = 0; with_pairs && index < ends_[kSight] >> kUnseen; ++index) {
      auto& [first, second] = pairs_[index];
      const Symbol next = pairs_[(uint64_t(index) << first.bits) % std::size(pairs_)].first;
      if (next.bits && first.bits + next.code_bits <= kSight)
        second = {uint8_t(first.bits + next.bits), uint8_t(first.bits + next.code_bits), next.value_shift, next.step};
    }
  }

  // The look-up comes before the refill, so that it need not wait for it. `spare` holds the result for a long code.
  [[gnu::always_inline]] const Pair& next(BitReader& reader, Pair& spare, bool& is_bad) const {
    const Pair& pair = pairs_[reader.window >> (64 - kSight)];
    reader.refill();
    if (pair.second.bits) [[likely]]
      return pair;
    const uint32_t code = reader.window >> (64 - kLongest);
    for (int length = kSight + 1; length <= kLongest; ++length)
      if (code < ends_[length]) return spare = Pair::of(symbols_[first_index_[length] + (code >> (kLongest - length))]);
    is_bad = true;
    return spare = Pair::of({0, 0, 63, DCTSIZE2});
  }

 private:
  static constexpr int kSight = 10, kLongest = 16, kUnseen = kLongest - kSight;

  Pair pairs_[1 << kSight];
  Symbol symbols_[256];
  uint32_t ends_[kLongest + 1], first_index_[kLongest + 1];  // By length. An end is a code padded to the longest.
};

// Where each coefficient of the zigzag lies in its block. Those past the end land on the last, as in libjpeg. The zero
// that ends a block early does too, where it changes nothing.
constexpr auto kZigzag = [] {
  std::array<uint8_t, 3 * DCTSIZE2> places{};
  places.fill(DCTSIZE2 - 1);
  for (int diagonal = 0, k = 0; diagonal < 2 * DCTSIZE - 1; ++diagonal)
    for (int i = 0; i <= diagonal; ++i) {
      const int y = diagonal % 2 ? i : diagonal - i, x = diagonal - y;
      if (y < DCTSIZE && x < DCTSIZE) places[k++] = y * DCTSIZE + x;
    }
  return places;
}();

constexpr size_t kLongestBlockBytes = DCTSIZE2 * (16 + 15) / 8;

// Fills a block of zeros, or without `kStores` only passes over it.
template <bool kStores>
[[gnu::always_inline]] inline void read_block(BitReader& reader, const HuffmanTable& dc_table,
                                              const HuffmanTable& ac_table, uint32_t& dc, JCOEF* __restrict block,
                                              bool& is_bad) {
  Pair spare;
  const Symbol difference = dc_table.next(reader, spare, is_bad).first;
  dc += difference.value_in(reader.window);
  reader.drop(difference.bits);
  if (kStores) block[0] = JCOEF(dc);
  for (size_t k = 0;;) {
    const auto& [first, second] = ac_table.next(reader, spare, is_bad);
    const size_t first_k = k + first.step;
    k = first_k + second.step;
    if (kStores) {  // A second that is missing, or belongs to the next block, has the first's place.
      block[kZigzag[k]] = JCOEF(second.value_in(reader.window));
      block[kZigzag[first_k]] = JCOEF(first.value_in(reader.window));
    }
    if (k >= DCTSIZE2 - 1) return reader.drop(first.bits + (second.bits - first.bits) * (first_k < DCTSIZE2 - 1));
    reader.drop(second.bits);
  }
}

}  // namespace headrace
