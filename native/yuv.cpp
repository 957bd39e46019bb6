#include "yuv.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr int kFractionBits = 16;
// Damaged data may set the unused bits of a wide sample. Without them, no sum can overflow.
constexpr int32_t kLargestSample = 4095;

[[gnu::always_inline]] inline uint8_t level_of(int32_t sum) { return std::clamp(sum >> kFractionBits, 0, 255); }

// Repeats each sample for the two pixels that share it. The result starts at the pixel `left`.
template <class Sample>
[[gnu::always_inline]] inline const Sample* doubled(const Sample* row, int64_t left, int64_t width,
                                                    std::vector<Sample>& scratch) {
  const int64_t count = (left % 2 + width + 1) / 2;
  const Sample* __restrict from = row + left / 2;
  Sample* __restrict to = grown(scratch, 2 * count);
  for (int64_t x = 0; x < count; ++x) to[2 * x] = to[2 * x + 1] = from[x];
  return to + left % 2;
}

template <class Sample>
[[gnu::always_inline]] inline void convert_row(const Sample* __restrict ys, const Sample* __restrict us,
                                               const Sample* __restrict vs, int64_t width, const YuvMatrix matrix,
                                               uint8_t* __restrict rgb) {
  for (int64_t x = 0; x < width; ++x) {
    const int32_t y = (ys[x] & kLargestSample) - matrix.black;
    const int32_t u = (us[x] & kLargestSample) - matrix.grey;
    const int32_t v = (vs[x] & kLargestSample) - matrix.grey;
    const int32_t luma = y * matrix.luma + (1 << (kFractionBits - 1));
    rgb[3 * x] = level_of(luma + v * matrix.red_from_v);
    rgb[3 * x + 1] = level_of(luma + u * matrix.green_from_u + v * matrix.green_from_v);
    rgb[3 * x + 2] = level_of(luma + u * matrix.blue_from_u);
  }
}

template <class Sample>
const Sample* row_of(const Plane& plane, int64_t row) {
  return reinterpret_cast<const Sample*>(plane.bytes.data() + row * plane.stride);
}

template <class Sample>
[[gnu::always_inline]] inline void convert(const YuvFrame& frame, Box box, uint8_t* into, size_t stride) {
  thread_local std::vector<Sample> u_scratch, v_scratch;
  for (int64_t row = 0; row < box.height; ++row) {
    const int64_t colour_row = (box.top + row) >> frame.halves_rows;
    const Sample* ys = row_of<Sample>(frame.y, box.top + row) + box.left;
    const Sample* us = row_of<Sample>(frame.u, colour_row);
    const Sample* vs = row_of<Sample>(frame.v, colour_row);
    us = frame.halves_columns ? doubled(us, box.left, box.width, u_scratch) : us + box.left;
    vs = frame.halves_columns ? doubled(vs, box.left, box.width, v_scratch) : vs + box.left;
    convert_row(ys, us, vs, box.width, frame.matrix, into + row * stride);
  }
}

#ifdef HEADRACE_X86
constexpr int64_t kBlockPixels = 16;

// The levels of one channel for a block, as 16-bit numbers. Each even pixel shares its colour with the next.
[[gnu::always_inline]] HEADRACE_AVX2 inline __m256i levels_of(__m256i even_luma, __m256i odd_luma, __m256i colour) {
  const __m256i even = _mm256_srli_epi32(_mm256_add_epi32(even_luma, colour), kFractionBits);
  return _mm256_blend_epi16(even, _mm256_add_epi32(odd_luma, colour), 0xAA);
}

[[gnu::always_inline]] HEADRACE_AVX2 inline __m256i times(__m256i values, int32_t factor) {
  return _mm256_mullo_epi32(values, _mm256_set1_epi32(factor));
}

[[gnu::always_inline]] HEADRACE_AVX2 inline __m256i picked(__m256i bytes, __m128i places) {
  return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(places));
}

// Clamps a block's levels to bytes and interleaves them. Each half of a register has 8 pixels, and so 16 + 8 bytes.
[[gnu::always_inline]] HEADRACE_AVX2 inline void store_block(__m256i red, __m256i green, __m256i blue, uint8_t* rgb) {
  const __m256i red_green = _mm256_packus_epi16(red, green), blues = _mm256_packus_epi16(blue, blue);
  const __m256i heads =
      _mm256_or_si256(picked(red_green, _mm_setr_epi8(0, 8, -1, 1, 9, -1, 2, 10, -1, 3, 11, -1, 4, 12, -1, 5)),
                      picked(blues, _mm_setr_epi8(-1, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1, -1, 4, -1)));
  const __m256i tails =
      _mm256_or_si256(picked(red_green, _mm_setr_epi8(13, -1, 6, 14, -1, 7, 15, -1, 0, 0, 0, 0, 0, 0, 0, 0)),
                      picked(blues, _mm_setr_epi8(-1, 5, -1, -1, 6, -1, -1, 7, 0, 0, 0, 0, 0, 0, 0, 0)));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(rgb), _mm256_castsi256_si128(heads));
  _mm_storeu_si64(rgb + 16, _mm256_castsi256_si128(tails));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(rgb + 24), _mm256_extracti128_si256(heads, 1));
  _mm_storeu_si64(rgb + 40, _mm256_extracti128_si256(tails, 1));
}

// The arithmetic of `convert_row`, for 8-bit pixels of which each pair shares a colour.
[[gnu::always_inline]] HEADRACE_AVX2 inline void convert_block(const uint8_t* ys, const uint8_t* us, const uint8_t* vs,
                                                               const YuvMatrix& matrix, uint8_t* rgb) {
  const __m256i pairs = _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(ys)));
  const __m256i offset = _mm256_set1_epi32((1 << (kFractionBits - 1)) - matrix.black * matrix.luma);
  const __m256i even = _mm256_add_epi32(times(_mm256_and_si256(pairs, _mm256_set1_epi32(0xFF)), matrix.luma), offset);
  const __m256i odd = _mm256_add_epi32(times(_mm256_srli_epi32(pairs, 16), matrix.luma), offset);
  const __m256i grey = _mm256_set1_epi32(matrix.grey);
  const __m256i u = _mm256_sub_epi32(_mm256_cvtepu8_epi32(_mm_loadu_si64(us)), grey);
  const __m256i v = _mm256_sub_epi32(_mm256_cvtepu8_epi32(_mm_loadu_si64(vs)), grey);
  const __m256i green = _mm256_add_epi32(times(u, matrix.green_from_u), times(v, matrix.green_from_v));
  store_block(levels_of(even, odd, times(v, matrix.red_from_v)), levels_of(even, odd, green),
              levels_of(even, odd, times(u, matrix.blue_from_u)), rgb);
}

// The usual video. The box must be more than a block and a pixel wide.
HEADRACE_AVX2 void convert_in_blocks(const YuvFrame& frame, Box box, uint8_t* into, size_t stride) {
  const YuvMatrix matrix = frame.matrix;
  const int64_t right = box.left + box.width;
  const int64_t pairs_start = box.left + box.left % 2, pairs_end = right - right % 2;
  for (int64_t row = 0; row < box.height; ++row) {
    const int64_t colour_row = (box.top + row) >> frame.halves_rows;
    const uint8_t* ys = row_of<uint8_t>(frame.y, box.top + row);
    const uint8_t* us = row_of<uint8_t>(frame.u, colour_row);
    const uint8_t* vs = row_of<uint8_t>(frame.v, colour_row);
    uint8_t* rgb = into + row * stride;
    for (int64_t next = pairs_start; next < pairs_end; next += kBlockPixels) {
      const int64_t x = std::min(next, pairs_end - kBlockPixels);  // The last block overlaps the one before it.
      convert_block(ys + x, us + x / 2, vs + x / 2, matrix, rgb + 3 * (x - box.left));
    }
    for (const int64_t x : {box.left, right - 1})  // Each may be half of a pair.
      convert_row(ys + x, us + x / 2, vs + x / 2, 1, matrix, rgb + 3 * (x - box.left));
  }
}
#endif

// The same loops, which the compiler may vectorise more widely here.
template <class Sample>
HEADRACE_AVX2 void convert_avx2(const YuvFrame& frame, Box box, uint8_t* into, size_t stride) {
  convert<Sample>(frame, box, into, stride);
}

template <class Sample>
void convert_on_this_cpu(const YuvFrame& frame, Box box, uint8_t* into, size_t stride) {
#ifdef HEADRACE_X86
  const bool suits_blocks = sizeof(Sample) == 1 && frame.halves_columns && box.width > kBlockPixels + 1;
  if (use_simd() && suits_blocks) return convert_in_blocks(frame, box, into, stride);
#endif
  if (use_simd()) return convert_avx2<Sample>(frame, box, into, stride);
  convert<Sample>(frame, box, into, stride);
}

void require_holding(const Plane& plane, int64_t last_row, int64_t last_column, size_t sample_bytes) {
  const size_t row_bytes = (last_column + 1) * sample_bytes;
  const bool has_rows = plane.stride > 0 && size_t(last_row) < plane.bytes.size() / plane.stride;
  if (!has_rows || row_bytes > plane.stride) throw std::out_of_range("the box lies outside a plane");
}

}  // namespace

void yuv_to_rgb(const YuvFrame& frame, Box box, uint8_t* into, size_t stride) {
  if (frame.sample_bytes != 1 && frame.sample_bytes != 2) throw std::invalid_argument("samples have one or two bytes");
  const int64_t last_row = box.top + box.height - 1, last_column = box.left + box.width - 1;
  require_holding(frame.y, last_row, last_column, frame.sample_bytes);
  for (const Plane& plane : {frame.u, frame.v})
    require_holding(plane, last_row >> frame.halves_rows, last_column >> frame.halves_columns, frame.sample_bytes);
  if (frame.sample_bytes == 1) return convert_on_this_cpu<uint8_t>(frame, box, into, stride);
  convert_on_this_cpu<uint16_t>(frame, box, into, stride);
}

}  // namespace headrace
