#include "resize.h"

#include <algorithm>

namespace headrace {
namespace {

// A weighted sum: in fixed point for uint8, exactly as the SIMD kernels do it, and in float otherwise.
template <class Sample>
struct Sum {
  using Total = std::conditional_t<sizeof(Sample) == 1, int32_t, float>;

  static Total weight(const Filter& filter, size_t index) {
    return sizeof(Sample) == 1 ? Total(filter.fixed[index]) : Total(filter.weights[index]);
  }
  static Sample finish(Total total, int shift) {
    if constexpr (sizeof(Sample) == 1) return std::clamp((total + (1 << (shift - 1))) >> shift, 0, 255);
    if constexpr (sizeof(Sample) == 2) return Sample(std::clamp(total + 0.5f, 0.f, 65535.f));
    return total;
  }
};

template <class Sample>
void resize_down(const ImageView& from, const Filter& filter, const Canvas& to) {
  std::vector<typename Sum<Sample>::Total> totals(to.size.width * to.channels);
  const size_t samples = totals.size();
  for (int64_t y = 0; y < to.size.height; ++y) {
    std::fill(totals.begin(), totals.end(), 0);
    for (int32_t tap = 0; tap < filter.count[y]; ++tap) {
      const auto weight = Sum<Sample>::weight(filter, y * filter.taps + tap);
      const uint8_t* row = from.row(filter.first[y] + tap);
      for (size_t i = 0; i < samples; ++i) totals[i] += weight * load<Sample>(row + i * sizeof(Sample));
    }
    std::transform(totals.begin(), totals.end(), reinterpret_cast<Sample*>(to.row(y)),
                   [shift = filter.shift](auto total) { return Sum<Sample>::finish(total, shift); });
  }
}

template <class Sample>
void resize_across(const ImageView& from, const Filter& filter, const Canvas& to) {
  const size_t pixel = from.pixel_bytes();
  for (int64_t y = 0; y < to.size.height; ++y) {
    auto* out = reinterpret_cast<Sample*>(to.row(y));
    for (int64_t x = 0; x < to.size.width; ++x)
      for (size_t c = 0; c < to.channels; ++c) {
        const uint8_t* in = from.row(y) + filter.first[x] * pixel + c * sizeof(Sample);
        typename Sum<Sample>::Total total = 0;
        for (int32_t tap = 0; tap < filter.count[x]; ++tap)
          total += Sum<Sample>::weight(filter, x * filter.taps + tap) * load<Sample>(in + tap * pixel);
        *out++ = Sum<Sample>::finish(total, filter.shift);
      }
  }
}

using Direction = void (*)(const ImageView&, const Filter&, const Canvas&);

std::pair<Direction, Direction> passes_for(const ImageView& image) {
  if (image.sample_bytes == 4) return {resize_down<float>, resize_across<float>};
  if (image.sample_bytes == 2) return {resize_down<uint16_t>, resize_across<uint16_t>};
#ifdef HEADRACE_X86
  if (use_simd()) return {resize_down_avx2, image.channels <= 4 ? resize_across_avx2 : resize_across<uint8_t>};
#endif
  return {resize_down<uint8_t>, resize_across<uint8_t>};
}

}  // namespace

Box Resizer::prepare(Box from, int reduction, Size to, Box window, Resampling how) {
  interpolation_ = how.interpolation;
  rows_first_ = goes_down_first(from.size(), to, how);
  const Extent rows{from.top, from.height, reduction}, columns{from.left, from.width, reduction};
  down_.build(rows, to.height, window.top, window.height, how);
  across_.build(columns, to.width, window.left, window.width, how);
  const int64_t top = rows.first_sample() + down_.rebase(), left = columns.first_sample() + across_.rebase();
  return {top, left, down_.inputs(), across_.inputs()};
}

ImageView Resizer::run(const ImageView& image) {
  const Size size{int64_t(down_.first.size()), int64_t(across_.first.size())};
  const Canvas finished(finished_, size, image.channels, image.sample_bytes);
  if (interpolation_ == Interpolation::kNearest) {
    const size_t pixel = image.pixel_bytes();
    for (int64_t y = 0; y < size.height; ++y)
      for (int64_t x = 0; x < size.width; ++x)
        std::memcpy(finished.row(y) + x * pixel, image.row(down_.first[y]) + across_.first[x] * pixel, pixel);
    return finished;
  }

  const auto [down, across] = passes_for(image);
  const Size between = rows_first_ ? Size{size.height, image.size.width} : Size{image.size.height, size.width};
  require_within_limit(between);
  const Canvas halfway(halfway_, between, image.channels, image.sample_bytes);
  rows_first_ ? down(image, down_, halfway) : across(image, across_, halfway);
  rows_first_ ? across(halfway, across_, finished) : down(halfway, down_, finished);
  return finished;
}

}  // namespace headrace
