// The functions of kernels/change.h for eight values at once, with the same operations in the same order, and the
// loads and stores that go with them. Compilers make slow code of clamping floats and of interleaved channels.
//
// A vector of samples has one in each 32-bit lane: a float's bits, or an integer that the stores bring into range.
#pragma once

#include <utility>

#include "changes_parts.h"

#ifdef HEADRACE_X86

#define HEADRACE_AVX2_INLINE [[gnu::always_inline]] HEADRACE_AVX2 inline

namespace headrace::avx2 {

constexpr int32_t kLanes = 8;
constexpr int32_t kBlock = 4 * kLanes;

// The operands are swapped to treat NaN and zeros as kernels/portable.h does.
HEADRACE_AVX2_INLINE __m256 smaller(__m256 a, __m256 b) { return _mm256_min_ps(b, a); }
HEADRACE_AVX2_INLINE __m256 larger(__m256 a, __m256 b) { return _mm256_max_ps(b, a); }

HEADRACE_AVX2_INLINE __m256 confined(__m256 value, float lowest, float highest) {
  return smaller(_mm256_set1_ps(highest), larger(_mm256_set1_ps(lowest), value));
}

// `value` must be below 2^31, or NaN, which becomes a negative integer.
template <class Sample>
HEADRACE_AVX2_INLINE __m256i nearest_sample(__m256 value) {
  return is_float<Sample>() ? _mm256_castps_si256(value) : _mm256_cvttps_epi32(value + 0.5f);
}

template <class Sample>
HEADRACE_AVX2_INLINE __m256i blended(__m256 own, float factor, __m256 other) {
  const __m256 blend = own * factor + (other * (1 - factor) + nudge<Sample>());
  if constexpr (is_float<Sample>()) return _mm256_castps_si256(confined(blend, 0, 1));
  return _mm256_cvttps_epi32(smaller(blend, _mm256_set1_ps(white<Sample>())));
}

HEADRACE_AVX2_INLINE __m256 linear_between(__m256 first, __m256 second, __m256 share) {
  return first + (second - first) * share;
}

template <class Sample>
HEADRACE_AVX2_INLINE __m256 as_floats(__m256i samples) {
  return is_float<Sample>() ? _mm256_castsi256_ps(samples) : _mm256_cvtepi32_ps(samples);
}

// Eight samples in a row.
template <class Sample>
HEADRACE_AVX2_INLINE __m256 floats_at(const uint8_t* samples, size_t index) {
  const uint8_t* at = samples + index * sizeof(Sample);
  if constexpr (sizeof(Sample) == 1) return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(at)));
  if constexpr (sizeof(Sample) == 2)
    return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i_u*)at)));
  return _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i_u*)at));
}

HEADRACE_AVX2_INLINE __m256i load_halves(const uint8_t* low, const uint8_t* high) {
  return _mm256_loadu2_m128i((const __m128i_u*)high, (const __m128i_u*)low);
}

HEADRACE_AVX2_INLINE void store_half(__m256i halves, int half, void* to) {
  _mm_storeu_si128((__m128i_u*)to, half ? _mm256_extracti128_si256(halves, 1) : _mm256_castsi256_si128(halves));
}

template <class Source, int... kBytes>
HEADRACE_AVX2_INLINE __m256i shuffled(__m256i bytes, Source source, std::integer_sequence<int, kBytes...>) {
  const auto index = [](int byte) { return char(byte >= 0 && byte < 16 ? byte : -1); };
  return _mm256_shuffle_epi8(bytes, _mm256_setr_epi8(index(source(kBytes % 16))...));
}

// Byte i of each half is that half's byte `source(i)`, or zero if it has no such byte.
template <class Source>
HEADRACE_AVX2_INLINE __m256i shuffled(__m256i bytes, Source source) {
  return shuffled(bytes, source, std::make_integer_sequence<int, 32>());
}

// Swaps the rows and columns of the four lanes in each half of four vectors.
HEADRACE_AVX2_INLINE void transpose(__m256i* vectors) {
  const __m256i low01 = _mm256_unpacklo_epi32(vectors[0], vectors[1]);
  const __m256i low23 = _mm256_unpacklo_epi32(vectors[2], vectors[3]);
  const __m256i high01 = _mm256_unpackhi_epi32(vectors[0], vectors[1]);
  const __m256i high23 = _mm256_unpackhi_epi32(vectors[2], vectors[3]);
  vectors[0] = _mm256_unpacklo_epi64(low01, low23);
  vectors[1] = _mm256_unpackhi_epi64(low01, low23);
  vectors[2] = _mm256_unpacklo_epi64(high01, high23);
  vectors[3] = _mm256_unpackhi_epi64(high01, high23);
}

// Each half has the bytes of that half of four vectors.
HEADRACE_AVX2_INLINE __m256i packed_to_bytes(const __m256i* samples) {
  return _mm256_packus_epi16(_mm256_packs_epi32(samples[0], samples[1]), _mm256_packs_epi32(samples[2], samples[3]));
}

// Stores four vectors of samples, one after another.
template <class Sample>
HEADRACE_AVX2_INLINE void store_block(const __m256i* samples, Sample* to) {
  auto* vectors = (__m256i_u*)to;
  if constexpr (sizeof(Sample) == 1) {
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(vectors, _mm256_permutevar8x32_epi32(packed_to_bytes(samples), in_order));
  } else if constexpr (sizeof(Sample) == 2) {
    for (int i = 0; i < 2; ++i) {
      const __m256i packed = _mm256_packus_epi32(samples[2 * i], samples[2 * i + 1]);
      _mm256_storeu_si256(vectors + i, _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0)));
    }
  } else {
    for (int i = 0; i < 4; ++i) _mm256_storeu_si256(vectors + i, samples[i]);
  }
}

// Stores eight pixels from a vector for each channel. It may write up to 15 bytes more.
template <class Sample, int kChannels>
HEADRACE_AVX2_INLINE void store_pixels(const __m256i (&channels)[kChannels], Sample* to) {
  __m256i vectors[4] = {};
  for (int c = 0; c < kChannels; ++c) vectors[c] = channels[c];
  if constexpr (sizeof(Sample) == 1) {
    __m256i pixels = packed_to_bytes(vectors);
    if (kChannels > 1) pixels = shuffled(pixels, [](int i) { return i % kChannels * 4 + i / kChannels; });
    for (int half = 0; half < 2; ++half) store_half(pixels, half, to + 4 * half * kChannels);
  } else if constexpr (kChannels == 1) {
    const __m256i pixels = is_float<Sample>() ? vectors[0] : _mm256_packus_epi32(vectors[0], vectors[0]);
    for (int half = 0; half < 2; ++half) store_half(pixels, half, to + 4 * half);
  } else {
    transpose(vectors);
    if constexpr (!is_float<Sample>())
      for (__m256i& pixels : vectors) pixels = _mm256_packus_epi32(pixels, pixels);
    for (int x = 0; x < kLanes; ++x) store_half(vectors[x % 4], x / 4, to + x * kChannels);
  }
}

}  // namespace headrace::avx2

#endif
