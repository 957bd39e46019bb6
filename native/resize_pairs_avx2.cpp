// Resizes in which each output blends two neighbours, as when a bilinear resize enlarges.
//
// Their weights add up to one, so the output is `a + (b - a) * weight`. That fits 16 bits, which takes half the
// instructions of the general kernels, and it rounds exactly as they do.
#include <algorithm>

#include "resize.h"
#include "rows_ahead.h"

#ifdef HEADRACE_X86

namespace headrace {
namespace {

// `mulhrs` rounds away 15 bits, so a doubled difference suits weights of 14.
constexpr int kPairShift = 14;

// Each 16-bit element of `pairs` has the bytes a and b, and that of `weights` has b's weight.
HEADRACE_AVX2 __m256i blended(__m256i pairs, __m256i weights) {
  const __m256i minus_two_and_two = _mm256_set1_epi16(0x02FE);
  const __m256i doubled_differences = _mm256_maddubs_epi16(pairs, minus_two_and_two);
  const __m256i firsts = _mm256_and_si256(pairs, _mm256_set1_epi16(0xFF));
  return _mm256_add_epi16(firsts, _mm256_mulhrs_epi16(doubled_differences, weights));
}

// How to make eight bytes of an output row from sixteen of an input row.
struct Block {
  static constexpr size_t kOutputs = 8, kInputs = 16;

  uint8_t places[kOutputs][2];  // Of each output's pair, from `start` on.
  int16_t weights[kOutputs];
  size_t start;
};
constexpr size_t kBlocksAtOnce = 2;

// False if the inputs of a block lie too far apart, as when the resize shrinks much.
bool plan_blocks(const Filter& filter, size_t channels, std::vector<Block>& blocks) {
  constexpr size_t kBytesAtOnce = kBlocksAtOnce * Block::kOutputs;
  const size_t width = filter.first.size();
  blocks.assign((width * channels + kBytesAtOnce - 1) / kBytesAtOnce * kBlocksAtOnce, Block{});

  size_t x = 0, channel = 0;
  for (Block& block : blocks) {
    if (x == width) break;
    // A mirrored filter goes from right to left.
    const size_t last_x = std::min(x + (channel + Block::kOutputs - 1) / channels, width - 1);
    block.start = std::min(filter.first[x], filter.first[last_x]) * channels;
    for (size_t output = 0; output < Block::kOutputs && x < width; ++output) {
      const size_t a = filter.first[x] * channels + channel - block.start;
      const size_t b = a + (filter.count[x] - 1) * channels;
      if (b >= Block::kInputs) return false;
      block.places[output][0] = uint8_t(a);
      block.places[output][1] = uint8_t(b);
      block.weights[output] = filter.fixed[x * filter.taps + 1];
      if (++channel == channels) channel = 0, ++x;
    }
  }
  return true;
}

HEADRACE_AVX2 __m256i in_lanes(const void* low, const void* high) {
  return _mm256_loadu2_m128i(static_cast<const __m128i*>(high), static_cast<const __m128i*>(low));
}

}  // namespace

bool blends_pairs(const Filter& filter) {
  return filter.shift == kPairShift && std::ranges::all_of(filter.count, [](int32_t count) { return count <= 2; });
}

// The last store of a row runs into the next one, which is written afterwards.
HEADRACE_AVX2 void blend_down_avx2(const ImageView& from, const Filter& filter, const Canvas& to) {
  const size_t row_bytes = to.row_bytes();
  RowsAhead ahead(from);
  for (int64_t y = 0; y < to.size.height; ++y) {
    ahead.fetch_past(filter.first[y] + filter.count[y]);
    const uint8_t *upper = from.row(filter.first[y]), *lower = from.row(filter.first[y] + filter.count[y] - 1);
    const __m256i weights = _mm256_set1_epi16(filter.fixed[y * filter.taps + 1]);
    uint8_t* out = to.row(y);
    for (size_t x = 0; x < row_bytes; x += 32) {
      const __m256i a = _mm256_loadu_si256((const __m256i*)(upper + x));
      const __m256i b = _mm256_loadu_si256((const __m256i*)(lower + x));
      const __m256i left = blended(_mm256_unpacklo_epi8(a, b), weights);
      const __m256i right = blended(_mm256_unpackhi_epi8(a, b), weights);
      _mm256_storeu_si256((__m256i*)(out + x), _mm256_packus_epi16(left, right));
    }
  }
}

// Two rows at a time, a row per lane.
HEADRACE_AVX2 bool blend_across_avx2(const ImageView& from, const Filter& filter, const Canvas& to) {
  thread_local std::vector<Block> scratch;
  if (!plan_blocks(filter, from.channels, scratch)) return false;
  const Block* const blocks = scratch.data();
  const size_t row_bytes = to.row_bytes();
  const int64_t height = to.size.height;
  RowsAhead ahead(from);
  for (int64_t y = 0; y < height; y += 2) {
    ahead.fetch_past(y + 2);
    const int64_t next_y = std::min(y + 1, height - 1);
    const uint8_t *upper = from.row(y), *lower = from.row(next_y);
    uint8_t *upper_out = to.row(y), *lower_out = to.row(next_y);
    const Block* block = blocks;
    for (size_t written = 0; written < row_bytes; written += 16) {
      __m256i halves[2];
#pragma GCC unroll 2
      for (__m256i& half : halves) {
        const __m256i places = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)block->places));
        const __m256i weights = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)block->weights));
        half = blended(_mm256_shuffle_epi8(in_lanes(upper + block->start, lower + block->start), places), weights);
        ++block;
      }
      const __m256i bytes = _mm256_packus_epi16(halves[0], halves[1]);
      if (written + 16 <= row_bytes) {
        _mm256_storeu2_m128i((__m128i*)(lower_out + written), (__m128i*)(upper_out + written), bytes);
      } else {
        uint8_t tail[32];
        _mm256_storeu_si256((__m256i*)tail, bytes);
        std::memcpy(upper_out + written, tail, row_bytes - written);
        std::memcpy(lower_out + written, tail + 16, row_bytes - written);
      }
    }
  }
  return true;
}

}  // namespace headrace

#endif
