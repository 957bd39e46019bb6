// Warps that keep rows level and only slide them. Neighbours in the result are then neighbours in the image, so whole
// lines can be read at once.
#include "changes_avx2.h"
#include "changes_warp.h"

namespace headrace {
namespace {

// Lines of `pixels` pixels, which start at the column `left` of an image that has fill all around it.
class Window {
 public:
  Window(const ImageView& image, int64_t left, int64_t pixels, Bytes fill)
      : image_(image), all_fill_(pixels * fill.size()) {
    repeat_pixel(fill, all_fill_.size(), all_fill_.data());
    const int64_t first = std::max<int64_t>(left, 0), end = std::min(left + pixels, image.size.width);
    if (first >= end) return;
    skipped_ = first * fill.size();
    before_ = (first - left) * fill.size();
    inside_ = (end - first) * fill.size();
  }

  void copy(int64_t y, uint8_t* to) const {
    if (y < 0 || y >= image_.size.height) {
      std::memcpy(to, all_fill_.data(), all_fill_.size());
      return;
    }
    std::memcpy(to, all_fill_.data(), before_);
    std::memcpy(to + before_, image_.row(y) + skipped_, inside_);
    std::memcpy(to + before_ + inside_, all_fill_.data(), all_fill_.size() - before_ - inside_);
  }

 private:
  const ImageView image_;
  std::vector<uint8_t> all_fill_;
  size_t skipped_ = 0, before_ = 0, inside_ = 0;  // In bytes.
};

// Rounding can make some columns move by one pixel more than others.
template <class Round>
bool columns_move_together(const Change& change, int32_t width, int32_t left, Round round) {
  for (int32_t x = 0; x < width; ++x)
    if (round(warped_place(change.values, 0, x)) != larger(float(left + x), kFarBefore)) return false;
  return true;
}

bool try_nearest(const ImageView& image, const Change& change, Bytes fill, const Canvas& to) {
  const int32_t width = int32_t(image.size.width), left = int32_t(rintf(change.values[2]));
  if (!columns_move_together(change, width, left, [](float place) { return rintf(place); })) return false;
  const Window window(image, left, width, fill);
  for (int32_t y = 0; y < image.size.height; ++y)
    window.copy(int64_t(rintf(warped_place(change.values + 3, y, 0))), to.row(y));
  return true;
}

#ifdef HEADRACE_X86
// Interpolates `line` across, and then down from `upper`, which holds the line above and is left holding this one.
template <class Sample>
HEADRACE_AVX2 void interpolate_line(const uint8_t* line, size_t count, size_t channels, const float* across, float down,
                                    float* upper, Sample* to) {
  for (size_t start = 0; start < count; start += avx2::kBlock) {
    __m256i samples[4];
    for (size_t part = 0; part < 4; ++part) {
      const size_t i = start + part * avx2::kLanes;
      const __m256 before = avx2::floats_at<Sample>(line, i), after = avx2::floats_at<Sample>(line, i + channels);
      const __m256 lower = avx2::linear_between(before, after, _mm256_loadu_ps(across + i));
      samples[part] =
          avx2::nearest_sample<Sample>(avx2::linear_between(_mm256_loadu_ps(upper + i), lower, _mm256_set1_ps(down)));
      _mm256_storeu_ps(upper + i, lower);
    }
    avx2::store_block(samples, to + start);
  }
}

template <class Sample>
HEADRACE_AVX2 bool try_bilinear(const ImageView& image, const Change& change, Bytes fill, const Canvas& to) {
  const int32_t width = int32_t(image.size.width), left = int32_t(floorf(change.values[2]));
  if (!columns_move_together(change, width, left, [](float place) { return floorf(place); })) return false;
  const size_t channels = image.channels, count = rounded_up(width * channels, avx2::kBlock);
  std::vector<float> across(count), upper(count);
  for (int32_t x = 0; x < width; ++x) {
    const float place = warped_place(change.values, 0, x);
    std::fill_n(&across[x * channels], channels, place - floorf(place));
  }

  const Window window(image, left, width + 1, fill);
  std::vector<uint8_t> line((count + channels) * sizeof(Sample));
  int32_t row_in_upper = INT32_MIN;
  for (int32_t y = 0; y < image.size.height; ++y) {
    const float place = warped_place(change.values + 3, y, 0), down = place - floorf(place);
    const int32_t top = int32_t(floorf(place));
    // Usually the top row is there from last time. If not, a first round puts it there, and its result is overwritten.
    for (int32_t row = top == row_in_upper ? top + 1 : top; row <= top + 1; ++row) {
      window.copy(row, line.data());
      interpolate_line(line.data(), count, channels, across.data(), down, upper.data(), samples_in<Sample>(to, y));
    }
    row_in_upper = top + 1;
  }
  return true;
}
#endif

}  // namespace

bool try_shift(const ImageView& image, const Change& change, Bytes fill, const Canvas& to) {
  const float* matrix = change.values;
  const bool slides = matrix[0] == 1 && matrix[1] == 0 && matrix[3] == 0 && fabsf(matrix[2]) <= kLongestWarpedSide;
  if (!slides) return false;
  // With no fractions, interpolation gives back integers as they are. Floats could pick up a neighbour's NaN.
  const bool is_whole = matrix[4] == 1 && matrix[2] == floorf(matrix[2]) && matrix[5] == floorf(matrix[5]);
  if (change.interpolation == Interpolation::kNearest || (is_whole && image.sample_bytes <= 2))
    return try_nearest(image, change, fill, to);
#ifdef HEADRACE_X86
  if (change.interpolation == Interpolation::kBilinear && use_simd())
    return with_sample_type(image, [&]<class Sample>(Sample) { return try_bilinear<Sample>(image, change, fill, to); });
#endif
  return false;
}

}  // namespace headrace
