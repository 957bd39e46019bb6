// The Gaussian blur, a row at a time. Both passes weigh lines of floats: down they are the rows above and below, and
// across they are one line, shifted by whole pixels.
#include <algorithm>
#include <cmath>

#include "changes_avx2.h"

namespace headrace {
namespace {

constexpr double kNegligibleWeight = 1e-7;
constexpr float kLargestKernel = 1 << 24;  // Larger floats are all even.
constexpr size_t kCacheLine = 64;
// So many sums stay in registers. Lines are padded to a multiple of it.
constexpr size_t kSums = 64;
static_assert(kSums <= kSparePixels);

#ifdef HEADRACE_X86
// `radius` is a compile-time constant for small kernels, which unrolls the loop over it.
template <class Sample, class Radius>
HEADRACE_AVX2 void weigh_lines_avx2(const float* const* __restrict lines, const float* __restrict weights,
                                    Radius radius, size_t count, Sample* __restrict to) {
  constexpr size_t kVectors = kSums / avx2::kLanes;
  for (size_t start = 0; start < count; start += kSums) {
    __m256 sums[kVectors];
    const float* centre = lines[0] + start;
    for (size_t i = 0; i < kVectors; ++i) sums[i] = _mm256_loadu_ps(centre + i * avx2::kLanes) * weights[0];
    for (int32_t offset = 1; offset <= radius; ++offset) {
      const float *before = lines[-offset] + start, *after = lines[offset] + start;
      for (size_t i = 0; i < kVectors; ++i)
        sums[i] +=
            (_mm256_loadu_ps(before + i * avx2::kLanes) + _mm256_loadu_ps(after + i * avx2::kLanes)) * weights[offset];
    }
    __m256i samples[kVectors];
    for (size_t i = 0; i < kVectors; ++i) samples[i] = avx2::nearest_sample<Sample>(sums[i]);
    avx2::store_block(samples, to + start);
    avx2::store_block(samples + 4, to + start + avx2::kBlock);
  }
}

template <class Sample>
HEADRACE_AVX2 void to_floats_avx2(const uint8_t* from, size_t count, float* to) {
#pragma GCC unroll 4
  for (size_t i = 0; i < count; i += avx2::kLanes) _mm256_storeu_ps(to + i, avx2::floats_at<Sample>(from, i));
}
#endif

// `blurred` and `nearest_sample` at each of `count` places. `lines` goes from -radius to radius.
template <class Sample>
void weigh_lines(const float* const* lines, const float* weights, int32_t radius, size_t count, Sample* to) {
#ifdef HEADRACE_X86
  if (use_simd()) {
    if (radius == 1) return weigh_lines_avx2(lines, weights, std::integral_constant<int32_t, 1>(), count, to);
    if (radius == 2) return weigh_lines_avx2(lines, weights, std::integral_constant<int32_t, 2>(), count, to);
    return weigh_lines_avx2(lines, weights, radius, count, to);
  }
#endif
  for (size_t start = 0; start < count; start += kSums) {
    float sums[kSums];
    for (size_t i = 0; i < kSums; ++i) sums[i] = lines[0][start + i] * weights[0];
    for (int32_t offset = 1; offset <= radius; ++offset) {
      const float *before = lines[-offset] + start, *after = lines[offset] + start;
      for (size_t i = 0; i < kSums; ++i) sums[i] += (before[i] + after[i]) * weights[offset];
    }
    for (size_t i = 0; i < kSums; ++i) to[start + i] = nearest_sample<Sample>(sums[i]);
  }
}

template <class Sample>
void to_floats(const uint8_t* __restrict from, size_t count, float* __restrict to) {
#ifdef HEADRACE_X86
  if (use_simd()) return to_floats_avx2<Sample>(from, count, to);
#endif
  for (size_t i = 0; i < count; ++i) to[i] = sample_at<Sample>(from, i);
}

struct Pass {
  Pass(float sigma, float size)
      : weights(blur_weights(sigma, int64_t(confined(size, 0, kLargestKernel)))),
        radius(int32_t(weights.size()) - 1),
        lines(2 * radius + 1) {}

  bool changes_nothing() const { return radius == 0 && weights[0] == 1; }

  template <class Sample>
  void run(size_t count, Sample* to) const {
    weigh_lines(&lines[radius], weights.data(), radius, count, to);
  }

  std::vector<float> weights;
  int32_t radius;
  std::vector<const float*> lines;
};

// Fills `radius` pixels before the line, and as many after it.
void mirror_ends(float* line, int32_t width, size_t channels, int32_t radius) {
  specialise(channels, [&](auto step) {
    const auto pixel = [&](int64_t x) { return line + x * int64_t(step); };
    for (int32_t distance = 1; distance <= radius; ++distance)
      for (const int32_t x : {-distance, width - 1 + distance})
        std::memcpy(pixel(x), pixel(mirrored_inside(x, width)), step * sizeof(float));
  });
}

float* aligned_scratch(size_t floats) {
  thread_local std::vector<float> scratch;
  float* start = grown(scratch, floats + kCacheLine / sizeof(float));
  return start + -uintptr_t(start) % kCacheLine / sizeof(float);
}

template <class Sample>
void blur_rows(const ImageView& image, Pass& down, Pass& across, const Canvas& to) {
  const int32_t height = int32_t(image.size.height), width = int32_t(image.size.width);
  const int64_t channels = image.channels;
  const size_t count = width * channels;
  const size_t stride = rounded_up(count, kSums), margin = rounded_up(across.radius * channels, kSums);
  // Each row becomes floats once, and stays in a ring for as long as the kernel covers it.
  const int32_t ring_rows = std::min(2 * down.radius + 1, height);
  float* ring = aligned_scratch((ring_rows + 1) * stride + 2 * margin);
  float* halfway = ring + ring_rows * stride + margin;
  const auto ring_row = [&](int32_t y) { return ring + mirrored_inside(y, height) % ring_rows * stride; };

  for (int32_t offset = -across.radius; offset <= across.radius; ++offset)
    across.lines[across.radius + offset] = halfway + offset * channels;
  for (int32_t offset = -down.radius; offset <= down.radius; ++offset)
    down.lines[down.radius + offset] = ring_row(offset);
  int32_t converted = 0;
  for (int32_t y = 0; y < height; ++y) {
    for (; converted < height && converted <= y + down.radius; ++converted)
      to_floats<Sample>(image.row(converted), count, ring_row(converted));
    down.run(count, halfway);
    mirror_ends(halfway, width, channels, across.radius);
    across.run(count, samples_in<Sample>(to, y));
    std::copy(down.lines.begin() + 1, down.lines.end(), down.lines.begin());
    down.lines.back() = ring_row(y + 1 + down.radius);
  }
}

}  // namespace

std::vector<float> blur_weights(float sigma, int64_t size) {
  require_argument(sigma > 0 && size > 0 && size % 2 == 1, "a blur needs a sigma above 0 and an odd size");
  const auto bell = [=](double offset) { return std::exp(-offset * offset / (2.0 * sigma * sigma)); };
  double total = 1;
  for (int64_t offset = 1; offset <= size / 2; ++offset) total += 2 * bell(offset);
  std::vector<float> weights{float(1 / total)};
  for (int64_t offset = 1; offset <= size / 2; ++offset) {
    const double weight = bell(offset) / total;
    if (weight <= kNegligibleWeight) break;
    weights.push_back(float(weight));
  }
  return weights;
}

ImageView blur(const ImageView& image, const Change& change) {
  Pass across(change.values[0], change.values[1]), down(change.values[0], change.values[2]);
  return with_sample_type(image, [&]<class Sample>(Sample) -> ImageView {
    if (down.changes_nothing() && across.changes_nothing()) return image;
    const Canvas to = canvas_for(image, image.channels);
    blur_rows<Sample>(image, down, across, to);
    return to;
  });
}

}  // namespace headrace
