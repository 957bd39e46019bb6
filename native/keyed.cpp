#include "keyed.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace headrace {
namespace {

// A Feistel network is visibly biased on a tiny domain, so those get a real Fisher-Yates shuffle.
constexpr uint64_t kLargestTable = 256;
constexpr uint64_t kRounds = 8;
// Tables of shifts pay for themselves once each entry is used this often.
constexpr uint64_t kPositionsForEachShift = 4;

uint64_t below(uint64_t bits, uint64_t bound) { return uint64_t((__uint128_t(bits) * bound) >> 64); }

uint64_t add_modulo(uint64_t a, uint64_t b, uint64_t bound) { return a + b >= bound ? a + b - bound : a + b; }

}  // namespace

Permutations::Permutations(uint64_t length)
    : length_(length), columns_(uint64_t(std::sqrt(double(length))) + 1), rows_((length + columns_ - 1) / columns_) {}

uint64_t Permutations::from_table(uint64_t key, uint64_t position) {
  if (table_.empty() || key != table_key_) {
    table_key_ = key;
    table_.resize(length_);
    std::iota(table_.begin(), table_.end(), 0);
    for (uint64_t i = 1; i < length_; ++i) std::swap(table_[i], table_[below(fold(key, i), i + 1)]);
  }
  return table_[position];
}

// A Feistel network on a nearly square grid. Each round waits for the one before, so positions go side by side.
template <size_t kLanes>
void Permutations::encipher(const int64_t* keys, size_t key_step, int64_t* positions) const {
  uint64_t row[kLanes], column[kLanes];
  for (size_t i = 0; i < kLanes; ++i) row[i] = positions[i] / columns_, column[i] = positions[i] % columns_;
  for (uint64_t round = 0; round < kRounds; round += 2) {
    for (size_t i = 0; i < kLanes; ++i)
      row[i] = add_modulo(row[i], below(fold(keys[i * key_step], column[i] * kRounds + round), rows_), rows_);
    for (size_t i = 0; i < kLanes; ++i)
      column[i] =
          add_modulo(column[i], below(fold(keys[i * key_step], row[i] * kRounds + round + 1), columns_), columns_);
  }
  for (size_t i = 0; i < kLanes; ++i) positions[i] = row[i] * columns_ + column[i];
}

// The same network for many positions with one key. Each round's shifts are hashed once, and then looked up.
void Permutations::encipher_by_tables(uint64_t key, std::span<int64_t> positions) const {
  const uint64_t side = std::max(rows_, columns_);
  std::vector<uint32_t> shifts(kRounds * side);
  for (uint64_t round = 0; round < kRounds; ++round)
    for (uint64_t i = 0; i < side; ++i)
      shifts[round * side + i] = below(fold(key, i * kRounds + round), round % 2 ? columns_ : rows_);
  constexpr size_t kBlock = 256;
  for (size_t start = 0; start < positions.size(); start += kBlock) {
    const auto block = positions.subspan(start, std::min(kBlock, positions.size() - start));
    uint64_t row[kBlock], column[kBlock];
    for (size_t i = 0; i < block.size(); ++i) row[i] = block[i] / columns_, column[i] = block[i] % columns_;
    for (uint64_t round = 0; round < kRounds; round += 2) {
      const uint32_t *of_rows = &shifts[round * side], *of_columns = of_rows + side;
      for (size_t i = 0; i < block.size(); ++i) row[i] = add_modulo(row[i], of_rows[column[i]], rows_);
      for (size_t i = 0; i < block.size(); ++i) column[i] = add_modulo(column[i], of_columns[row[i]], columns_);
    }
    for (size_t i = 0; i < block.size(); ++i) block[i] = row[i] * columns_ + column[i];
  }
}

void Permutations::apply(std::span<const int64_t> keys, std::span<int64_t> positions) {
  const size_t step = keys.size() != 1, count = positions.size();
  for (const uint64_t position : positions)
    if (position >= length_) throw std::out_of_range("a position lies outside the permutation");
  if (length_ <= kLargestTable) {
    for (size_t i = 0; i < count; ++i) positions[i] = from_table(keys[i * step], positions[i]);
    return;
  }
  size_t done = 0;
  if (!step && count >= kPositionsForEachShift * columns_) {
    encipher_by_tables(keys[0], positions);
    done = count;
  }
  for (; done + 4 <= count; done += 4) encipher<4>(&keys[done * step], step, &positions[done]);
  for (; done < count; ++done) encipher<1>(&keys[done * step], step, &positions[done]);
  // The few cells past `length_` are enciphered again until they land inside, which keeps the bijection.
  // A power-of-two domain would need up to four tries instead of one.
  for (size_t i = 0; i < count; ++i)
    while (uint64_t(positions[i]) >= length_) encipher<1>(&keys[i * step], step, &positions[i]);
}

}  // namespace headrace
