// Brightness, contrast and sharpness, which blend each sample with another, whatever its channel.
#include <algorithm>

#include "changes_avx2.h"

namespace headrace {
namespace {

// What samples are blended with is either one level for all, or a byte for each.
float other_at(float level, size_t) { return level; }
float other_at(const uint8_t* others, size_t index) { return others[index]; }

#ifdef HEADRACE_X86
HEADRACE_AVX2_INLINE __m256 others_at(float level, size_t) { return _mm256_set1_ps(level); }
HEADRACE_AVX2_INLINE __m256 others_at(const uint8_t* others, size_t index) {
  return avx2::floats_at<uint8_t>(others, index);
}

// Leaves the last few samples, and returns how many it did.
template <class Sample, class Others>
HEADRACE_AVX2 size_t blend_avx2(const uint8_t* from, size_t count, float factor, Others others, Sample* to) {
  size_t done = 0;
  for (; done + avx2::kBlock <= count; done += avx2::kBlock) {
    __m256i samples[4];
    for (size_t part = 0; part < 4; ++part) {
      const size_t i = done + part * avx2::kLanes;
      samples[part] = avx2::blended<Sample>(avx2::floats_at<Sample>(from, i), factor, others_at(others, i));
    }
    avx2::store_block(samples, to + done);
  }
  return done;
}
#endif

template <class Sample, class Others>
void blend_samples(const ImageView& image, float factor, Others others, Sample* to) {
  const uint8_t* from = image.data;
  const size_t count = samples_of(image);
  size_t i = 0;
#ifdef HEADRACE_X86
  if (use_simd()) i = blend_avx2(from, count, factor, others, to);
#endif
  for (; i < count; ++i) to[i] = blended<Sample>(sample_at<Sample>(from, i), factor, other_at(others, i));
}

// Sums in many lanes at once. Their number is a multiple of three, so each lane stays with one channel.
template <class Sample>
float mean_luma_of(const uint8_t* from, size_t count, size_t channels) {
  constexpr size_t kLanes = 48;
  constexpr size_t kBlock = kLanes << 16;  // Too few samples to overflow a lane.
  double sums[3] = {};
  for (size_t i = 0; i < count;) {
    std::conditional_t<is_float<Sample>(), double, uint32_t> lanes[kLanes] = {};
    const size_t end = std::min(i + kBlock, count);
    for (; i + kLanes <= end; i += kLanes)
      for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += sample_at<Sample>(from, i + lane);
    for (; i < end; ++i) sums[i % channels] += sample_at<Sample>(from, i);
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane % channels] += lanes[lane];
  }
  return mean_luma(sums, int(channels), count / channels);
}

void smooth_line(const uint8_t* __restrict from, size_t count, size_t channels, size_t stride, uint8_t* __restrict to) {
  const auto three_around = [=](const uint8_t* middle) {
    return *(middle - channels) + *middle + *(middle + channels);
  };
  for (size_t i = 0; i < count; ++i)
    to[i] =
        smoothed(from[i], three_around(from + i - stride) + three_around(from + i) + three_around(from + i + stride));
}

// The outermost rows and columns stay as they are.
void smooth(const ImageView& image, const Canvas& to) {
  const auto [height, width] = image.size;
  if (height < 3 || width < 3) {
    std::memcpy(to.row(0), image.data, samples_of(image));
    return;
  }
  // The inner rows go as one long line, which saves a slow end in each. Their outermost pixels are then put back.
  const size_t channels = image.channels, edge = image.stride + channels, inner = samples_of(image) - 2 * edge;
  vectorised<smooth_line>(image.data + edge, inner, channels, image.stride, to.row(0) + edge);
  for (int64_t y = 2; y < height - 1; ++y) std::memcpy(to.row(y) - channels, image.row(y) - channels, 2 * channels);
  std::memcpy(to.row(0), image.data, edge);
  std::memcpy(to.row(0) + edge + inner, image.data + edge + inner, edge);
}

}  // namespace

ImageView blend(const ImageView& image, const Change& change) {
  require_grey_or_rgb(image);
  const float factor = change.values[0];
  const Canvas to = canvas_for(image, image.channels);
  if (change.kind == ChangeKind::kSharpness) {
    require_uint8(image);
    smooth(image, to);
    blend_samples(image, factor, to.data, to.row(0));
    return to;
  }
  with_sample_type(image, [&]<class Sample>(Sample) {
    float level = 0;
    if (change.kind == ChangeKind::kContrast)
      level = vectorised<mean_luma_of<Sample>>(image.data, samples_of(image), image.channels);
    blend_samples(image, factor, level, samples_in<Sample>(to));
  });
  return to;
}

}  // namespace headrace
