// Both passes pair up two taps as 16-bit values, so that one multiply-add serves both.
#include <algorithm>

#include "resize.h"
#include "rows_ahead.h"

#ifdef HEADRACE_X86

namespace headrace {
namespace {

HEADRACE_AVX2 __m256i weight_pair(const int16_t* weights) {
  return _mm256_set1_epi32(load<int32_t>(reinterpret_cast<const uint8_t*>(weights)));
}

HEADRACE_AVX2 __m256i add_products(__m256i total, __m256i samples, __m256i weights) {
  return _mm256_add_epi32(total, _mm256_madd_epi16(samples, weights));
}

HEADRACE_AVX2 __m256i to_bytes(const __m256i (&totals)[4], __m256i shift) {
  return _mm256_packus_epi16(
      _mm256_packs_epi32(_mm256_srav_epi32(totals[0], shift), _mm256_srav_epi32(totals[1], shift)),
      _mm256_packs_epi32(_mm256_srav_epi32(totals[2], shift), _mm256_srav_epi32(totals[3], shift)));
}

// A shuffle, the same in both lanes, that takes byte i of each lane from `source(i)`; -1 gives zero.
template <class Source>
HEADRACE_AVX2 __m256i lane_shuffle(Source source) {
  int8_t bytes[32];
  for (int i = 0; i < 32; ++i) bytes[i] = int8_t(source(i % 16));
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
}

}  // namespace

// The last store of a row runs into the next one, which is written afterwards.
HEADRACE_AVX2 void resize_down_avx2(const ImageView& from, const Filter& filter, const Canvas& to) {
  if (blends_pairs(filter)) return blend_down_avx2(from, filter, to);
  const __m256i zero = _mm256_setzero_si256(), shift = _mm256_set1_epi32(filter.shift);
  const __m256i half = _mm256_set1_epi32(1 << (filter.shift - 1));
  const size_t stride = from.stride, row_bytes = to.row_bytes();
  RowsAhead ahead(from);
  for (int64_t y = 0; y < to.size.height; ++y) {
    ahead.fetch_past(filter.first[y] + filter.count[y]);
    const int16_t* weights = &filter.fixed[y * filter.taps];
    const int32_t count = filter.count[y];
    const uint8_t* top = from.row(filter.first[y]);
    uint8_t* out = to.row(y);
    for (size_t x = 0; x < row_bytes; x += 32) {
      __m256i totals[4] = {half, half, half, half};
      for (int32_t tap = 0; tap < count; tap += 2) {
        const uint8_t* in = top + tap * stride + x;
        const __m256i upper = _mm256_loadu_si256((const __m256i*)in);
        const __m256i lower = _mm256_loadu_si256((const __m256i*)(tap + 1 < count ? in + stride : in));
        const __m256i pair = weight_pair(weights + tap);
        const __m256i left = _mm256_unpacklo_epi8(upper, lower), right = _mm256_unpackhi_epi8(upper, lower);
        totals[0] = add_products(totals[0], _mm256_unpacklo_epi8(left, zero), pair);
        totals[1] = add_products(totals[1], _mm256_unpackhi_epi8(left, zero), pair);
        totals[2] = add_products(totals[2], _mm256_unpacklo_epi8(right, zero), pair);
        totals[3] = add_products(totals[3], _mm256_unpackhi_epi8(right, zero), pair);
      }
      _mm256_storeu_si256((__m256i*)(out + x), to_bytes(totals, shift));
    }
  }
}

namespace {

// Four output pixels of two rows at a time: a row per lane, a channel per 32-bit element.
// `taps` is a compile-time constant for the usual filter widths, which unrolls the innermost loop.
// With `kTwoTaps`, only the first two of each four have a weight.
template <bool kTwoTaps = false, class Taps>
HEADRACE_AVX2 void resize_across(const ImageView& from, const Filter& filter, const Canvas& to, Taps taps) {
  const int channels = int(from.channels);
  const auto taps_from = [=](int tap) {
    return [=](int i) { return i % 2 || i / 4 >= channels ? -1 : (tap + i % 4 / 2) * channels + i / 4; };
  };
  const __m256i first_taps = lane_shuffle(taps_from(0)), last_taps = lane_shuffle(taps_from(2));
  const __m256i close_up = lane_shuffle([=](int i) { return i / channels * 4 + i % channels; });
  const __m256i shift = _mm256_set1_epi32(filter.shift), half = _mm256_set1_epi32(1 << (filter.shift - 1));
  const auto [height, width] = to.size;
  const size_t row_bytes = to.row_bytes(), last_group = (from.size.width - 1) * channels;
  // Three more columns, of no weight, complete the last four.
  std::vector<size_t> starts(width + 3);
  std::vector<int16_t> fixed(filter.fixed);
  fixed.resize((width + 3) * taps);
  for (int64_t x = 0; x < width; ++x) starts[x] = size_t(filter.first[x]) * channels;

  RowsAhead ahead(from);
  for (int64_t y = 0; y < height; y += 2) {
    ahead.fetch_past(y + 2);
    const int64_t next_y = std::min(y + 1, height - 1);
    const uint8_t *upper = from.row(y), *lower = from.row(next_y);
    uint8_t *upper_out = to.row(y), *lower_out = to.row(next_y);
    const int16_t* weights = fixed.data();
    const size_t* start = starts.data();
    for (size_t written = 0; written < row_bytes; written += 4 * channels) {
      __m256i totals[4] = {half, half, half, half};
#pragma GCC unroll 4
      for (__m256i& total : totals) {
        for (size_t tap = 0; tap < taps; tap += 4, weights += 4) {
          // Taps past the row have no weight, but wide filters have so many that they could pass the slack.
          const size_t at = tap < 8 ? *start + tap * channels : std::min(*start + tap * channels, last_group);
          const __m256i pixels = _mm256_loadu2_m128i((const __m128i*)(lower + at), (const __m128i*)(upper + at));
          total = add_products(total, _mm256_shuffle_epi8(pixels, first_taps), weight_pair(weights));
          if constexpr (!kTwoTaps)
            total = add_products(total, _mm256_shuffle_epi8(pixels, last_taps), weight_pair(weights + 2));
        }
        ++start;
      }
      const __m256i bytes = _mm256_shuffle_epi8(to_bytes(totals, shift), close_up);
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
}

}  // namespace

HEADRACE_AVX2 void resize_across_avx2(const ImageView& from, const Filter& filter, const Canvas& to) {
  if (blends_pairs(filter) && blend_across_avx2(from, filter, to)) return;
  // As when a bilinear resize shrinks without antialiasing.
  if (filter.taps == 4 && std::ranges::all_of(filter.count, [](int32_t count) { return count <= 2; }))
    return resize_across<true>(from, filter, to, std::integral_constant<size_t, 4>());
  if (filter.taps == 4) return resize_across(from, filter, to, std::integral_constant<size_t, 4>());
  if (filter.taps == 8) return resize_across(from, filter, to, std::integral_constant<size_t, 8>());
  if (filter.taps == 12) return resize_across(from, filter, to, std::integral_constant<size_t, 12>());
  resize_across(from, filter, to, filter.taps);
}

}  // namespace headrace

#endif
