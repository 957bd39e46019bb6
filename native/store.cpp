// Plain loops that the compiler vectorises, compiled once for the baseline CPU and once for AVX2.
#include "store.h"

#include <algorithm>
#include <cmath>

#include "mapped.h"
#include "pad.h"
#include "streaming.h"

namespace headrace {
namespace {

constexpr size_t kPatternPixels = 256;
// The unaligned ends of a copy cannot be streamed, so a short one would gain little.
constexpr size_t kLeastStreamedCopy = 32 * 1024;

#ifdef HEADRACE_X86
// Mirrors the end of the line, in shuffles of five pixels, and returns how many pixels that was.
HEADRACE_AVX2 size_t mirror_rgb(const uint8_t* line, size_t pixels, uint8_t* to) {
  size_t done = 0;
  const __m128i reversed = _mm_setr_epi8(13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0);
  for (; done + 5 < pixels; done += 5) {
    const __m128i five = _mm_loadu_si128((const __m128i*)(line + 3 * (pixels - done) - 16));
    _mm_storeu_si128((__m128i*)(to + 3 * done), _mm_shuffle_epi8(five, reversed));
  }
  return done;
}
#endif

void mirror(const uint8_t* __restrict line, size_t pixels, size_t pixel_bytes, uint8_t* __restrict to) {
#ifdef HEADRACE_X86
  if (pixel_bytes == 3 && use_simd()) {
    const size_t done = mirror_rgb(line, pixels, to);
    pixels -= done, to += 3 * done;
  }
#endif
  specialise(pixel_bytes, [&](auto size) {
    const uint8_t* last = line + (pixels - 1) * size;
    std::memcpy(to, last, size);
    // One move of four bytes beats two for three. The next pixel, or the buffer's slack, takes the extra one.
    for (size_t x = 1; x < pixels; ++x) std::memcpy(to + x * size, last - x * size, size == 3 ? 4 : size_t(size));
  });
}

}  // namespace

// x * coarse is exact, so x * coarse + x * fine is the correctly rounded quotient, without a division.
Store::Store(bool planar, double divisor, const std::vector<float>& mean, const std::vector<float>& gain,
             size_t output_bytes)
    : planar_(planar),
      streams_(is_worth_streaming(output_bytes)),
      coarse_(std::floor(65536 / divisor) / 65536),
      fine_(1 / divisor - coarse_) {
  for (size_t pixel = 0; pixel < kPatternPixels; ++pixel) {
    mean_.insert(mean_.end(), mean.begin(), mean.end());
    gain_.insert(gain_.end(), gain.begin(), gain.end());
  }
}

Store::~Store() {
  if (streams_) finish_streaming();
}

inline void Store::write_line(const uint8_t* __restrict line, size_t pixels, const ImageView& image,
                              uint8_t* __restrict to, size_t offset) const {
  const size_t channels = image.channels, area = image.size.height * image.size.width;
  const bool planar = planar_ && channels > 1;
  const auto scaled = [coarse = coarse_, fine = fine_](float x) { return x * coarse + x * fine; };
  float* __restrict floats = reinterpret_cast<float*>(to);
  const float* __restrict mean = mean_.data(), * __restrict gain = gain_.data();

  if (mean_.empty() && !planar) {
    const size_t bytes = pixels * image.pixel_bytes();
    to += offset * image.pixel_bytes();
    if (streams_ && bytes >= kLeastStreamedCopy) return stream(to, line, bytes);
    std::memcpy(to, line, bytes);
  } else if (mean_.empty()) {
    specialise(image.sample_bytes, [&](auto size) {
      specialise(channels, [&](auto step) {
        for (size_t c = 0; c < step; ++c) {
          uint8_t* __restrict plane = to + (c * area + offset) * size;
          for (size_t x = 0; x < pixels; ++x) std::memcpy(plane + x * size, line + (x * step + c) * size, size);
        }
      });
    });
  } else if (planar || channels == 1) {
    specialise(channels, [&](auto step) {
      for (size_t c = 0; c < step; ++c) {
        const auto value = [=, mean = mean[c], gain = gain[c]](size_t x) {
          return (scaled(line[x * step + c]) - mean) * gain;
        };
        write_values(floats + c * area + offset, pixels, streams_, value);
      }
    });
  } else {
    floats += offset * channels;
    for (size_t left = pixels * channels, count; left; left -= count, line += count, floats += count) {
      count = std::min(left, mean_.size());
      write_values(floats, count, streams_, [=](size_t i) { return (scaled(line[i]) - mean[i]) * gain[i]; });
    }
  }
}

[[gnu::flatten]] HEADRACE_AVX2 void Store::write_line_avx2(const uint8_t* line, size_t pixels, const ImageView& image,
                                                           uint8_t* to, size_t offset) const {
  write_line(line, pixels, image, to, offset);
}

void Store::require_fitting(const ImageView& image) const {
  if (!mean_.empty() && (image.sample_bytes != 1 || mean_.size() != image.channels * kPatternPixels))
    throw std::invalid_argument("normalising needs uint8, and a mean and a gain for each channel");
}

void Store::write_padded(const ImageView& image, Box frame, Bytes fill, bool mirrors, bool upside_down, uint8_t* to) {
  require_fitting(image);
  const size_t pixel = image.pixel_bytes();
  if (fill.size() != pixel) throw std::invalid_argument("the fill must be one pixel");
  const auto write = use_simd() ? &Store::write_line_avx2 : &Store::write_line;

  // The first line is all fill. The second takes each row of the image in turn, and keeps the fill beside it.
  thread_local std::vector<uint8_t> scratch;
  const Canvas lines(scratch, {2, frame.width}, image.channels, image.sample_bytes);
  fill_pixels(fill, frame.width, lines.row(0));
  fill_pixels(fill, frame.width, lines.row(1));
  ImageView whole = lines;
  whole.size = frame.size();

  // The image shows between these columns of the frame.
  const int64_t begin = std::clamp<int64_t>(-frame.left, 0, frame.width);
  const int64_t end = std::clamp<int64_t>(image.size.width - frame.left, begin, frame.width);
  const size_t shown_bytes = (end - begin) * pixel;
  uint8_t* place = lines.row(1) + (mirrors ? frame.width - end : begin) * pixel;
  uint8_t* mirrored = grown(mirrored_, shown_bytes + kSlack);
  for (int64_t y = 0; y < frame.height; ++y) {
    const int64_t row = frame.top + y;
    const bool shows_image = row >= 0 && row < image.size.height && begin < end;
    if (shows_image) {
      std::memcpy(place, image.row(row) + (frame.left + begin) * pixel, shown_bytes);
      if (mirrors) {
        mirror(place, end - begin, pixel, mirrored);
        std::memcpy(place, mirrored, shown_bytes);
      }
    }
    const int64_t output_row = upside_down ? frame.height - 1 - y : y;
    (this->*write)(lines.row(shows_image ? 1 : 0), frame.width, whole, to, output_row * frame.width);
  }
}

void Store::write(const ImageView& image, bool mirrors, bool upside_down, uint8_t* to) {
  require_fitting(image);
  const auto write = use_simd() ? &Store::write_line_avx2 : &Store::write_line;
  const auto [height, width] = image.size;
  if (!mirrors && !upside_down && image.stride == image.row_bytes())
    return (this->*write)(image.data, height * width, image, to, 0);

  uint8_t* mirrored = grown(mirrored_, image.row_bytes() + kSlack);
  for (int64_t y = 0; y < height; ++y) {
    // The rows of a crop from a cache are too short and far apart for the CPU to foresee.
    prefetch(image.row(std::min<int64_t>(y + kPrefetchRows, height - 1)), image.row_bytes());
    if (mirrors) mirror(image.row(y), width, image.pixel_bytes(), mirrored);
    (this->*write)(mirrors ? mirrored : image.row(y), width, image, to, (upside_down ? height - 1 - y : y) * width);
  }
}

}  // namespace headrace
