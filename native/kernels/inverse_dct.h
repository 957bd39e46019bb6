// From the coefficients in area 0 to a plane of samples for each component in area 1, with libjpeg's accurate integer
// method: the algorithm of Loeffler, Ligtenberg and Moschytz, with constants of 13 bits.
#pragma once

#include "huffman.h"

namespace headrace {

// libjpeg-turbo's SIMD code adds pairs of values in 16 bits, and its plain code wraps samples that are far outside
// their range. Within these limits both give the true result. Only damage, or a very odd encoder, goes past them.
constexpr int32_t kValueLimit = 1 << 14, kSampleLimit = 1 << 9;

// Eight values, `kStep` apart. The arithmetic is unsigned so that it may wrap around on values past the limits.
template <int kStep, int kShift>
HEADRACE_PORTABLE void inverse_dct_of_line(int32_t* line) {
  uint32_t x[8];
  HEADRACE_UNROLL
  for (int i = 0; i < 8; ++i) x[i] = uint32_t(line[i * kStep]);

  const uint32_t half = 1u << (kShift - 1);
  const uint32_t sum = (x[0] + x[4]) * 8192 + half, difference = (x[0] - x[4]) * 8192 + half;
  const uint32_t rotated = (x[2] + x[6]) * 4433;
  const uint32_t outer = rotated + x[2] * 6270, inner = rotated - x[6] * 15137;
  const uint32_t even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const uint32_t all = (x[1] + x[3] + x[5] + x[7]) * 9633;
  const uint32_t of_1_7 = (x[1] + x[7]) * 7373, of_3_5 = (x[3] + x[5]) * 20995;
  const uint32_t of_3_7 = all - (x[3] + x[7]) * 16069, of_1_5 = all - (x[1] + x[5]) * 3196;
  const uint32_t odd[4] = {x[1] * 12299 - of_1_7 + of_1_5, x[3] * 25172 - of_3_5 + of_3_7,
                           x[5] * 16819 - of_3_5 + of_1_5, x[7] * 2446 - of_1_7 + of_3_7};

  HEADRACE_UNROLL
  for (int i = 0; i < 4; ++i) {
    line[i * kStep] = int32_t(even[i] + odd[i]) >> kShift;
    line[(7 - i) * kStep] = int32_t(even[i] - odd[i]) >> kShift;
  }
}

// For a limit that is a power of two.
HEADRACE_PORTABLE bool are_within(const int32_t* block, int32_t limit) {
  uint32_t bits = 0;
  HEADRACE_UNROLL
  for (int i = 0; i < kBlockValues; ++i) bits |= uint32_t(block[i]) + uint32_t(limit);
  return bits < 2 * uint32_t(limit);
}

// Returns whether all values stayed within the limits.
HEADRACE_PORTABLE bool inverse_dct_of_block(const BlockRow* stored, const uint16_t* quantisers, uint64_t* to,
                                            int32_t blocks_across) {
  int32_t block[kBlockValues];
  HEADRACE_UNROLL
  for (int y = 0; y < 8; ++y) {
    const BlockRow row = stored[y];
    HEADRACE_UNROLL
    for (int x = 0; x < 8; ++x) block[8 * y + x] = row.values[x] * int32_t(quantisers[8 * y + x]);
  }
  bool is_sound = are_within(block, kValueLimit);

  HEADRACE_UNROLL
  for (int x = 0; x < 8; ++x) inverse_dct_of_line<8, 11>(block + x);
  is_sound &= are_within(block, kValueLimit);

  HEADRACE_UNROLL
  for (int y = 0; y < 8; ++y) inverse_dct_of_line<1, 18>(block + 8 * y);
  is_sound &= are_within(block, kSampleLimit);

  HEADRACE_UNROLL
  for (int y = 0; y < 8; ++y) {
    uint64_t samples = 0;
    HEADRACE_UNROLL
    for (int x = 0; x < 8; ++x) samples |= uint64_t(clamped(block[8 * y + x] + 128, 0, 255)) << 8 * x;
    to[y * blocks_across] = samples;
  }
  return is_sound;
}

// A thread does one block at a time.
HEADRACE_PORTABLE void inverse_dct(const Team& team, Slot& slot) {
  if (!slot.head().photo) return;
  const Photo& photo = *slot.part<Photo>(slot.head().photo);
  team.share(photo.stored_blocks(), [&](int32_t index) {
    const int32_t mcu = index / photo.member_count;
    const Member member = photo.members[index % photo.member_count];
    const Component& component = photo.components[member.component];
    const int32_t row = mcu / photo.columns * component.blocks_down + member.row;
    const int32_t column = mcu % photo.columns * component.blocks_across + member.column;
    const int32_t blocks_across = photo.columns * component.blocks_across;
    uint64_t* const plane = reinterpret_cast<uint64_t*>(slot.area<uint8_t>(1) + component.plane);
    const bool is_sound = inverse_dct_of_block(slot.area<BlockRow>(0) + 8 * index, component.quantisers,
                                               plane + 8 * row * blocks_across + column, blocks_across);
    // Threads may race here, but all write the same.
    if (!is_sound) slot.verdict = Verdict::kOutOfRange;
  });
}

}  // namespace headrace
