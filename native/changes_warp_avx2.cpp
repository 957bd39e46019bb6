// Warps for eight pixels at a time.
#include <array>
#include <bit>
#include <utility>

#include "changes_avx2.h"
#include "changes_warp.h"

#ifdef HEADRACE_X86

namespace headrace {
namespace avx2 {
namespace {

// The columns from `first` to before `end`.
struct Span {
  float first, end;
};

// How one row of the result moves along one axis of the image.
template <int kTaps>
class Axis {
 public:
  // All the taps of a place this far before the image are fill.
  static constexpr int kReach = kTaps / 2 + 1;

  Axis(const float* row, int32_t y, int64_t length)
      : step_(row[0]), start_(row[1] * float(y) + row[2]), last_(float(length + (kTaps - 1) / 2)) {}

  // As `warped_place`, but it stops at the edge of the frame. Further out there is only more fill.
  HEADRACE_AVX2_INLINE __m256 places(__m256 xs) const { return confined(step_ * xs + start_, -kReach, last_); }

  // Leaves out columns that are sure to see only fill. A pixel is kept to spare, in the image and in the result, for
  // rounding. A step of 0 gives infinities, which keep all or none. NaN comes only of rows that see nothing.
  Span narrowed(Span span) const {
    const float at_first = (-kReach - 1 - start_) / step_, at_last = (last_ + 1 - start_) / step_;
    const float first = headrace::confined(std::min(at_first, at_last) - 1, span.first, span.end);
    return {first, headrace::confined(std::max(at_first, at_last) + 2, first, span.end)};
  }

 private:
  float step_, start_, last_;
};

// For each row of the result. In a loop of their own, the divisions overlap.
template <int kTaps>
HEADRACE_AVX2 std::vector<Span> visible_spans(const Change change, Size size) {
  std::vector<Span> spans(size.height);
  for (int32_t y = 0; y < int32_t(size.height); ++y) {
    const Axis<kTaps> columns(change.values, y, size.width), rows(change.values + 3, y, size.height);
    spans[y] = rows.narrowed(columns.narrowed({0, float(size.width)}));
  }
  return spans;
}

// Where eight pixels find their first tap, and how far they are between taps.
struct alignas(32) Sources {
  int32_t offsets[kLanes];  // In bytes, from `origin_in` the frame.
  float across[kLanes], down[kLanes];
};

template <int kTaps>
const uint8_t* origin_in(const ImageView& frame) {
  return frame.row(Axis<kTaps>::kReach) + Axis<kTaps>::kReach * frame.pixel_bytes();
}

// Stores the fractions in `shares`. The nearest pixel needs none.
template <int kTaps>
HEADRACE_AVX2_INLINE __m256i whole_parts(__m256 places, float* shares) {
  if constexpr (kTaps == 1) return _mm256_cvtps_epi32(places);
  const __m256 whole = _mm256_floor_ps(places);
  _mm256_store_ps(shares, places - whole);
  return _mm256_cvttps_epi32(whole);
}

// Calls read(sources, out) for each run of pixels that sees the image, and writes `outside` to the other pixels.
// Finding a whole row's sources before reading any keeps the CPU from waiting for either.
template <int kTaps, class PixelBytes, class Read>
HEADRACE_AVX2 void for_each_run(const ImageView frame, const Change change, PixelBytes pixel_bytes, Bytes outside,
                                const Canvas to, Read read) {
  const int32_t width = int32_t(to.size.width);
  const std::vector<Span> spans = visible_spans<kTaps>(change, to.size);
  std::vector<Sources> sources(rounded_up(width, kLanes) / kLanes);
  std::vector<uint8_t> all_outside(to.stride);
  repeat_pixel(outside, to.stride, all_outside.data());
  for (int32_t y = 0; y < to.size.height; ++y) {
    const Axis<kTaps> columns(change.values, y, width), rows(change.values + 3, y, to.size.height);
    const int32_t first = int32_t(spans[y].first), end = int32_t(spans[y].end);
    const std::span<Sources> run(sources.data(), rounded_up(end - first, kLanes) / kLanes);
    __m256 xs = _mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7) + float(first);
#pragma GCC unroll 2
    for (Sources& eight : run) {
      const __m256i column = whole_parts<kTaps>(columns.places(xs), eight.across);
      const __m256i row = whole_parts<kTaps>(rows.places(xs), eight.down);
      const __m256i before = _mm256_mullo_epi32(column, _mm256_set1_epi32(int32_t(pixel_bytes)));
      const __m256i above = _mm256_mullo_epi32(row, _mm256_set1_epi32(int32_t(frame.stride)));
      _mm256_store_si256((__m256i*)eight.offsets, _mm256_add_epi32(above, before));
      xs += float(kLanes);
    }
    std::copy_n(all_outside.data(), first * pixel_bytes, to.row(y));
    read(run, to.row(y) + first * pixel_bytes);
    std::copy_n(all_outside.data(), (width - end) * pixel_bytes, to.row(y) + end * pixel_bytes);
  }
}

template <class PixelBytes>
HEADRACE_AVX2 void copy_pixels(const uint8_t* origin, std::span<const Sources> run, PixelBytes pixel_bytes,
                               uint8_t* to) {
  // One move of a power of two beats two smaller ones. The next pixel takes the extra bytes.
  const size_t move_bytes = pixel_bytes <= 16 ? std::bit_ceil(size_t(pixel_bytes)) : size_t(pixel_bytes);
  for (const Sources& eight : run) {
    if (pixel_bytes == 1) {  // Collecting a mask's bytes saves seven stores.
      const auto at = [&](int i) { return char(origin[eight.offsets[i]]); };
      const __m128i all = _mm_setr_epi8(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), 0, 0, 0, 0, 0, 0, 0, 0);
      _mm_storeu_si64(to, all);
    } else {
      for (int i = 0; i < kLanes; ++i) std::memcpy(to + i * pixel_bytes, origin + eight.offsets[i], move_bytes);
    }
    to += kLanes * pixel_bytes;
  }
}

template <class PixelBytes>
void take_nearest(const ImageView& frame, const Change& change, PixelBytes pixel_bytes, const Canvas& to) {
  const uint8_t* origin = origin_in<1>(frame);
  const auto read = [=](std::span<const Sources> run, uint8_t* out) { copy_pixels(origin, run, pixel_bytes, out); };
  for_each_run<1>(frame, change, pixel_bytes, {frame.data, pixel_bytes}, to, read);
}

// The `kCount` samples that follow each of eight offsets. Plain loads and shuffles beat the CPU's own gathers.
template <class Sample, int kCount>
class Gathered {
 public:
  HEADRACE_AVX2_INLINE Gathered(const uint8_t* from, const int32_t* offsets) {
#pragma GCC unroll 4
    for (int word = 0; word < kWords; word += 4, from += 16) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) words_[word + i] = load_halves(from + offsets[i], from + offsets[i + 4]);
      transpose(words_ + word);
    }
  }

  HEADRACE_AVX2_INLINE __m256 operator[](int index) const {
    const __m256i word = words_[index * kSize / 4];
    if constexpr (is_float<Sample>()) return _mm256_castsi256_ps(word);
    return _mm256_cvtepi32_ps(shuffled(word, [=](int i) { return i % 4 < kSize ? i + index * kSize % 4 : -1; }));
  }

 private:
  static constexpr int kSize = sizeof(Sample);
  static constexpr int kWords = (kCount * kSize + 15) / 16 * 4;
  __m256i words_[kWords];  // Vector n has the nth four bytes after each offset.
};

HEADRACE_AVX2_INLINE __m256 between(const __m256 (&taps)[2], __m256 share, float) {
  return linear_between(taps[0], taps[1], share);
}

// As `cubic_between`.
HEADRACE_AVX2_INLINE __m256 between(const __m256 (&taps)[4], __m256 share, float slope) {
  const __m256 first = taps[0], second = taps[1], third = taps[2], fourth = taps[3];
  const __m256 rest = 1.f - share, overshoot = slope * share * rest;
  const __m256 first_weight = overshoot * rest, fourth_weight = overshoot * share;
  const __m256 third_weight = ((slope + 2) * rest - (slope + 3)) * rest * rest + 1.f;
  return second + (first - second) * first_weight + (third - second) * third_weight + (fourth - second) * fourth_weight;
}

// One origin for each row of taps.
template <int kTaps>
using Origins = std::array<const uint8_t*, kTaps>;

// As `interpolated`, with a pixel in each lane. Inlined, it would work out the origins anew for each pixel.
template <class Sample, int kChannels, int kTaps>
[[gnu::noinline]] HEADRACE_AVX2 void interpolate_pixels(const Origins<kTaps> origins, std::span<const Sources> run,
                                                        float slope, Sample* to) {
  for (const Sources& eight : run) {
    __m256 lines[kChannels][kTaps];
#pragma GCC unroll 4
    for (int line = 0; line < kTaps; ++line) {
      const Gathered<Sample, kTaps * kChannels> samples(origins[line], eight.offsets);
#pragma GCC unroll 4
      for (int c = 0; c < kChannels; ++c) {
        __m256 taps[kTaps];
#pragma GCC unroll 4
        for (int tap = 0; tap < kTaps; ++tap) taps[tap] = samples[tap * kChannels + c];
        lines[c][line] = between(taps, _mm256_load_ps(eight.across), slope);
      }
    }
    __m256i channels[kChannels];
#pragma GCC unroll 4
    for (int c = 0; c < kChannels; ++c)
      channels[c] = nearest_sample<Sample>(between(lines[c], _mm256_load_ps(eight.down), slope));
    store_pixels(channels, to);
    to += kLanes * kChannels;
  }
}

// The same for any number of channels, with a channel in each lane. The next pixel overwrites the lanes to spare.
template <class Sample, int kTaps>
HEADRACE_AVX2 void interpolate_channels(const Origins<kTaps> origins, std::span<const Sources> run, size_t channels,
                                        float slope, Sample* to) {
  for (const Sources& eight : run)
    for (int i = 0; i < kLanes; ++i, to += channels)
      for (size_t c = 0; c < channels; c += kLanes) {
        __m256 lines[kTaps];
#pragma GCC unroll 4
        for (int line = 0; line < kTaps; ++line) {
          __m256 taps[kTaps];
          for (int tap = 0; tap < kTaps; ++tap)
            taps[tap] = floats_at<Sample>(origins[line] + eight.offsets[i], tap * channels + c);
          lines[line] = between(taps, _mm256_set1_ps(eight.across[i]), slope);
        }
        store_pixels({nearest_sample<Sample>(between(lines, _mm256_set1_ps(eight.down[i]), slope))}, to + c);
      }
}

// A bilinear warp that only zooms and shifts. All rows of the result then look at the same columns, so each row of the
// image is interpolated across once, for all rows that need it.
template <class Sample, int kChannels>
HEADRACE_AVX2 void zoom(const ImageView frame, const Change change, const Canvas to) {
  struct alignas(32) Across {
    float channels[kChannels][kLanes];
  };
  const size_t eights = rounded_up(to.size.width, kLanes) / kLanes;
  std::vector<Sources> sources(eights);
  const Axis<2> columns(change.values, 0, to.size.width);
  __m256 xs = _mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7);
  for (Sources& eight : sources) {
    const __m256i column = whole_parts<2>(columns.places(xs), eight.across);
    _mm256_store_si256((__m256i*)eight.offsets, _mm256_mullo_epi32(column, _mm256_set1_epi32(frame.pixel_bytes())));
    xs += float(kLanes);
  }

  // Even rows of the image go into the first, and odd ones into the second.
  std::vector<Across> lines[2] = {std::vector<Across>(eights), std::vector<Across>(eights)};
  int32_t held[2] = {INT32_MIN, INT32_MIN};
  for (int32_t y = 0; y < to.size.height; ++y) {
    alignas(32) float down[kLanes];
    const __m256 places = Axis<2>(change.values + 3, y, to.size.height).places(_mm256_setzero_ps());
    const int32_t top = _mm256_cvtsi256_si32(whole_parts<2>(places, down));
    for (int32_t row = top; row < top + 2; ++row) {
      if (std::exchange(held[row & 1], row) == row) continue;
      const uint8_t* const origin = origin_in<2>(frame) + row * ptrdiff_t(frame.stride);
      Across* line = lines[row & 1].data();
      for (const Sources& eight : sources) {
        const Gathered<Sample, 2 * kChannels> samples(origin, eight.offsets);
#pragma GCC unroll 4
        for (int c = 0; c < kChannels; ++c)
          _mm256_store_ps(line->channels[c],
                          linear_between(samples[c], samples[kChannels + c], _mm256_load_ps(eight.across)));
        ++line;
      }
    }
    const Across *above = lines[top & 1].data(), *below = lines[(top + 1) & 1].data();
    const __m256 share = _mm256_load_ps(down);
    for (size_t i = 0; i < eights; ++i) {
      __m256i channels[kChannels];
#pragma GCC unroll 4
      for (int c = 0; c < kChannels; ++c)
        channels[c] = nearest_sample<Sample>(
            linear_between(_mm256_load_ps(above[i].channels[c]), _mm256_load_ps(below[i].channels[c]), share));
      store_pixels(channels, reinterpret_cast<Sample*>(to.row(y)) + i * kLanes * kChannels);
    }
  }
}

template <class Sample, int kTaps>
void interpolate(const ImageView& frame, const Change& change, const Canvas& to) {
  const float slope = cubic_slope(change.kind);
  // It differs from the fill only for floats such as infinity.
  std::vector<Sample> outside(frame.channels);
  for (size_t c = 0; c < frame.channels; ++c) {
    const auto fill = [&](int32_t, int32_t) { return float(sample_at<Sample>(frame.data, c)); };
    outside[c] =
        headrace::nearest_sample<Sample>(interpolated(change.interpolation, slope, kFarBefore, kFarBefore, fill));
  }
  Origins<kTaps> origins;
  for (int line = 0; line < kTaps; ++line) origins[line] = origin_in<kTaps>(frame) + line * frame.stride;
  const auto read = [&](std::span<const Sources> run, uint8_t* bytes) {
    auto* out = reinterpret_cast<Sample*>(bytes);
    if (frame.channels == 1) return interpolate_pixels<Sample, 1, kTaps>(origins, run, slope, out);
    if (frame.channels == 3) return interpolate_pixels<Sample, 3, kTaps>(origins, run, slope, out);
    if (frame.channels == 4) return interpolate_pixels<Sample, 4, kTaps>(origins, run, slope, out);
    interpolate_channels<Sample, kTaps>(origins, run, frame.channels, slope, out);
  };
  const Bytes outside_bytes(reinterpret_cast<const uint8_t*>(outside.data()), frame.pixel_bytes());
  for_each_run<kTaps>(frame, change, frame.pixel_bytes(), outside_bytes, to, read);
}

}  // namespace
}  // namespace avx2

bool try_warp_avx2(const ImageView& frame, const Change& change, const Canvas& to) {
  if (frame.size.height * frame.stride > INT32_MAX) return false;  // Too large for the offsets.
  if (change.interpolation == Interpolation::kNearest) {
    specialise_pixel_bytes(frame, [&](auto pixel_bytes) { avx2::take_nearest(frame, change, pixel_bytes, to); });
    return true;
  }
  with_sample_type(frame, [&]<class Sample>(Sample) {
    if (change.interpolation == Interpolation::kBicubic) return avx2::interpolate<Sample, 4>(frame, change, to);
    const bool only_zooms = change.values[1] == 0 && change.values[3] == 0;
    if (only_zooms && frame.channels == 1) return avx2::zoom<Sample, 1>(frame, change, to);
    if (only_zooms && frame.channels == 3) return avx2::zoom<Sample, 3>(frame, change, to);
    avx2::interpolate<Sample, 2>(frame, change, to);
  });
  return true;
}

}  // namespace headrace

#endif
