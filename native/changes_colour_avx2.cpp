// Saturation, hue and grey for eight pixels at a time, a pixel a lane.
#include "changes_avx2.h"
#include "changes_colour.h"

#ifdef HEADRACE_X86

namespace headrace::avx2 {
namespace {

// Eight RGB pixels as they lie in memory, with the first four in the low halves of the vectors.
template <class Sample>
class Pixels {
 public:
  HEADRACE_AVX2_INLINE Pixels(const uint8_t* rgb, size_t first) {
    const uint8_t* at = rgb + first * 3 * kSize;
    for (int part = 0; part < kParts; ++part) parts_[part] = load_halves(at + 16 * part, at + 16 * part + 12 * kSize);
  }

  HEADRACE_AVX2_INLINE __m256 levels(int channel) const { return as_floats<Sample>(samples(channel)); }

  HEADRACE_AVX2_INLINE __m256i luma() const {
    if constexpr (is_float<Sample>())
      return _mm256_castps_si256(levels(0) * 0.299f + levels(1) * 0.587f + levels(2) * 0.114f);
    __m256i sum = _mm256_set1_epi32(16384);
    if constexpr (kSize == 1) {
      // As 16-bit halves of a lane, red and green share one multiply-add.
      const __m256i red_and_green = shuffled(parts_[0], [](int i) { return i % 2 ? -1 : i / 4 * 3 + i % 4 / 2; });
      sum = _mm256_add_epi32(sum, _mm256_madd_epi16(red_and_green, _mm256_set1_epi32(9798 | 19235 << 16)));
      sum = _mm256_add_epi32(sum, _mm256_madd_epi16(samples(2), _mm256_set1_epi32(3735)));
    } else {
      sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(samples(0), _mm256_set1_epi32(9798)));
      sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(samples(1), _mm256_set1_epi32(19235)));
      sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(samples(2), _mm256_set1_epi32(3735)));
    }
    return _mm256_srli_epi32(sum, 15);
  }

 private:
  static constexpr int kSize = sizeof(Sample);
  static constexpr int kParts = (12 * kSize + 15) / 16;

  HEADRACE_AVX2_INLINE __m256i samples(int channel) const {
    if constexpr (is_float<Sample>()) {
      // Each part has a channel's samples in other lanes than the other parts have.
      const __m256i a = parts_[channel], b = parts_[(channel + 1) % 3], c = parts_[(channel + 2) % 3];
      const __m256i mixed = _mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x44), c, 0x22);
      return shuffled(mixed, [=](int i) { return (i / 4 * 3 + channel) % 4 * 4 + i % 4; });
    }
    __m256i found = _mm256_setzero_si256();
#pragma GCC unroll 3
    for (int part = 0; part < kParts; ++part)
      found |= shuffled(parts_[part],
                        [=](int i) { return i % 4 < kSize ? (i / 4 * 3 + channel) * kSize + i % 4 - 16 * part : -1; });
    return found;
  }

  __m256i parts_[kParts];
};

HEADRACE_AVX2_INLINE __m256 magnitude(__m256 value) { return _mm256_andnot_ps(_mm256_set1_ps(-0.f), value); }

// As `with_hue_turned`.
HEADRACE_AVX2_INLINE void turn(__m256 (&levels)[3], float turns) {
  const __m256 red = levels[0], green = levels[1], blue = levels[2];
  const __m256 lightest = larger(red, larger(green, blue));
  const __m256 spread = lightest - smaller(red, smaller(green, blue));
  __m256 hue = red - green + 4.f * spread;
  hue = green == lightest ? blue - red + 2.f * spread : hue;
  hue = red == lightest ? green - blue : hue;
  const __m256 wheel = 6.f * spread;
  hue += turns * wheel;
  hue = hue >= wheel ? hue - wheel : hue;
  for (int c = 0; c < 3; ++c) {
    const __m256 distance = magnitude(hue - float(2 * c) * spread);
    const __m256 darker = smaller(distance, magnitude(wheel - distance)) - spread;
    levels[c] = lightest - smaller(larger(darker, _mm256_setzero_ps()), spread);
  }
}

}  // namespace

template <class Sample>
HEADRACE_AVX2 size_t Colours<Sample>::saturate(const uint8_t* from, size_t pixels, float factor, Sample* to) {
  size_t x = 0;
  for (; x + kLanes <= pixels; x += kLanes) {
    const Pixels<Sample> rgb(from, x);
    const __m256 grey = as_floats<Sample>(rgb.luma());
    __m256i channels[3];
#pragma GCC unroll 3
    for (int c = 0; c < 3; ++c) channels[c] = blended<Sample>(rgb.levels(c), factor, grey);
    store_pixels(channels, to + 3 * x);
  }
  return x;
}

template <class Sample>
HEADRACE_AVX2 size_t Colours<Sample>::turn_hue(const uint8_t* from, size_t pixels, float turns, Sample* to) {
  size_t x = 0;
  for (; x + kLanes <= pixels; x += kLanes) {
    const Pixels<Sample> rgb(from, x);
    __m256 levels[3] = {rgb.levels(0), rgb.levels(1), rgb.levels(2)};
    turn(levels, turns);
    __m256i channels[3];
    for (int c = 0; c < 3; ++c) channels[c] = nearest_sample<Sample>(levels[c]);
    store_pixels(channels, to + 3 * x);
  }
  return x;
}

template <class Sample>
HEADRACE_AVX2 size_t Colours<Sample>::make_grey(const uint8_t* from, size_t pixels, size_t channels, Sample* to) {
  size_t x = 0;
  for (; x + kBlock <= pixels; x += kBlock) {
    __m256i greys[4];
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) greys[part] = Pixels<Sample>(from, x + part * kLanes).luma();
    if (channels == 1) {
      store_block(greys, to + x);
    } else {
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part)
        store_pixels({greys[part], greys[part], greys[part]}, to + 3 * (x + part * kLanes));
    }
  }
  return x;
}

template <class Sample>
HEADRACE_AVX2 size_t Colours<Sample>::triple(const uint8_t* from, size_t pixels, Sample* to) {
  constexpr int kSize = sizeof(Sample), kPerHalf = 16 / kSize;
  size_t x = 0;
  for (; x + 2 * kPerHalf <= pixels; x += 2 * kPerHalf) {
    const __m256i greys = _mm256_loadu_si256((const __m256i_u*)(from + x * kSize));
    __m256i thirds[3];
#pragma GCC unroll 3
    for (int third = 0; third < 3; ++third)
      thirds[third] = shuffled(greys, [=](int i) { return (16 * third + i) / (3 * kSize) * kSize + i % kSize; });
    for (int i = 0; i < 6; ++i) store_half(thirds[i % 3], i / 3, to + 3 * x + i * kPerHalf);
  }
  return x;
}

template struct Colours<uint8_t>;
template struct Colours<uint16_t>;
template struct Colours<float>;

}  // namespace headrace::avx2

#endif
