// Randomness computed from keys. Saved loader states depend on every bit of it: never change it.
#pragma once

#include "common.h"

namespace headrace {

// The finaliser of SplitMix64: a bijection in which every input bit reaches every output bit.
inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// A key for `value` under `key`. The key is mixed first, so (1, 0) and (0, 1) are unrelated.
inline uint64_t fold(uint64_t key, uint64_t value) { return mix(mix(key) + (value + 1) * 0x9E3779B97F4A7C15); }

inline double to_unit_interval(uint64_t bits) { return double(bits >> 11) * 0x1p-53; }

// A family of permutations of [0, length), one per key, none of them stored.
class Permutations {
 public:
  explicit Permutations(uint64_t length);
  // Replaces each position by its image. There is a key for each, or one for all.
  void apply(std::span<const int64_t> keys, std::span<int64_t> positions);

 private:
  uint64_t from_table(uint64_t key, uint64_t position);
  template <size_t kLanes>
  void encipher(const int64_t* keys, size_t key_step, int64_t* positions) const;
  void encipher_by_tables(uint64_t key, std::span<int64_t> positions) const;

  uint64_t length_, columns_, rows_;
  uint64_t table_key_ = 0;
  std::vector<uint8_t> table_;
};

}  // namespace headrace
