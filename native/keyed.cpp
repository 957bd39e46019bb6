#include "keyed.h"

#include <cmath>
#include <numeric>

namespace headrace {
namespace {

// A Feistel network is visibly biased on a tiny domain, so those get a real Fisher-Yates shuffle.
constexpr uint64_t kLargestTable = 256;
constexpr uint64_t kRounds = 8;

uint64_t below(uint64_t bits, uint64_t bound) { return uint64_t((__uint128_t(bits) * bound) >> 64); }

uint64_t add_modulo(uint64_t a, uint64_t b, uint64_t bound) { return a + b >= bound ? a + b - bound : a + b; }

}  // namespace

Permutations::Permutations(uint64_t length)
    : length_(length), columns_(uint64_t(std::sqrt(double(length))) + 1), rows_((length + columns_ - 1) / columns_) {}

uint64_t Permutations::at(uint64_t key, uint64_t position) {
  return length_ <= kLargestTable ? from_table(key, position) : from_cipher(key, position);
}

uint64_t Permutations::from_table(uint64_t key, uint64_t position) {
  if (table_.empty() || key != table_key_) {
    table_key_ = key;
    table_.resize(length_);
    std::iota(table_.begin(), table_.end(), 0);
    for (uint64_t i = 1; i < length_; ++i) std::swap(table_[i], table_[below(fold(key, i), i + 1)]);
  }
  return table_[position];
}

// A Feistel network on a nearly square grid. The few cells past `length_` are enciphered again until they
// land inside, which keeps the bijection. A power-of-two domain would need up to four tries instead of one.
uint64_t Permutations::from_cipher(uint64_t key, uint64_t position) const {
  uint64_t row = position / columns_, column = position % columns_;
  do {
    for (uint64_t round = 0; round < kRounds; round += 2) {
      row = add_modulo(row, below(fold(key, column * kRounds + round), rows_), rows_);
      column = add_modulo(column, below(fold(key, row * kRounds + round + 1), columns_), columns_);
    }
  } while (row * columns_ + column >= length_);
  return row * columns_ + column;
}

}  // namespace headrace
