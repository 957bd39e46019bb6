#include "crc32c.h"

#include <array>

namespace headrace {
namespace {

// kTables[k][b] is the CRC of byte b followed by k zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

uint32_t by_table(uint32_t crc, const uint8_t* at, size_t size) {
  for (; size >= 8; size -= 8, at += 8) {
    const uint64_t word = load<uint64_t>(at) ^ crc;
    crc = 0;
    for (int k = 0; k < 8; ++k) crc ^= kTables[7 - k][(word >> 8 * k) & 0xFF];
  }
  while (size--) crc = (crc >> 8) ^ kTables[0][(crc ^ *at++) & 0xFF];
  return crc;
}

#ifdef HEADRACE_X86
constexpr size_t kLaneBytes = 128;

// kLaneTables[k][b] is what byte k of a CRC, if it is b, becomes over a lane of zeros.
const auto kLaneTables = [] {
  constexpr uint8_t zeros[kLaneBytes] = {};
  std::array<std::array<uint32_t, 256>, 4> tables;
  for (int k = 0; k < 4; ++k)
    for (uint32_t byte = 0; byte < 256; ++byte) tables[k][byte] = by_table(byte << 8 * k, zeros, kLaneBytes);
  return tables;
}();

uint32_t after_a_lane(uint32_t crc) {
  const auto& tables = kLaneTables;
  return tables[0][crc & 0xFF] ^ tables[1][crc >> 8 & 0xFF] ^ tables[2][crc >> 16 & 0xFF] ^ tables[3][crc >> 24];
}

// The instruction takes three cycles, and another can start in each, so three lanes cost as much as one.
HEADRACE_AVX2 uint32_t by_instruction(uint64_t crc, const uint8_t* at, size_t size) {
  for (; size >= 3 * kLaneBytes; size -= 3 * kLaneBytes, at += 3 * kLaneBytes) {
    uint64_t lanes[3] = {};
    for (size_t i = 0; i < kLaneBytes; i += 8)
      for (size_t k = 0; k < 3; ++k) lanes[k] = _mm_crc32_u64(lanes[k], load<uint64_t>(at + k * kLaneBytes + i));
    for (const uint64_t lane : lanes) crc = after_a_lane(crc) ^ lane;
  }
  for (; size >= 8; size -= 8, at += 8) crc = _mm_crc32_u64(crc, load<uint64_t>(at));
  while (size--) crc = _mm_crc32_u8(uint32_t(crc), *at++);
  return uint32_t(crc);
}
#else
constexpr auto by_instruction = by_table;
#endif

}  // namespace

uint32_t masked_crc32c(Bytes data) {
  const uint32_t crc =
      ~(use_simd() ? by_instruction(~0u, data.data(), data.size()) : by_table(~0u, data.data(), data.size()));
  return ((crc >> 15) | (crc << 17)) + 0xA282EAD8;
}

}  // namespace headrace
