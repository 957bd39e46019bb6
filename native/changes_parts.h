// What the files behind changes.h share.
#pragma once

#include "changes.h"

namespace headrace {

// Each takes the arguments of `changed`, checks them, and returns its result.
ImageView blend(const ImageView& image, const Change& change);
ImageView change_colours(const ImageView& image, const Change& change);
ImageView change_levels(const ImageView& image, const Change& change);
ImageView add_noise(const ImageView& image, const Change& change);
ImageView blur(const ImageView& image, const Change& change);
ImageView warp(const ImageView& image, const Change& change, Bytes fill);

// Loops may finish a row with a whole block, and so write this far into the next row, or past the last one.
constexpr int64_t kSparePixels = 64;

// Scratch memory for a result of the image's size and type, apart from the image, and followed by kSparePixels.
Canvas canvas_for(const ImageView& image, size_t channels);

inline void require_argument(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

inline void require_grey_or_rgb(const ImageView& image) {
  require_argument(image.channels == 1 || image.channels == 3, "this change takes one or three channels");
}

inline void require_uint8(const ImageView& image) {
  require_argument(image.sample_bytes == 1, "this change takes only uint8");
}

inline size_t rounded_up(size_t count, size_t step) { return (count + step - 1) / step * step; }
inline size_t pixels_of(const ImageView& image) { return image.size.height * image.size.width; }
inline size_t samples_of(const ImageView& image) { return pixels_of(image) * image.channels; }

// An image that lies in a file need not be aligned.
template <class Sample>
Sample sample_at(const uint8_t* samples, size_t index) {
  return load<Sample>(samples + index * sizeof(Sample));
}

template <class Sample>
Sample* samples_in(const Canvas& canvas, int64_t y = 0) {
  return reinterpret_cast<Sample*>(canvas.row(y));
}

// Returns body(Sample()) for the type of the image's samples.
template <class Body>
auto with_sample_type(const ImageView& image, Body&& body) {
  if (image.sample_bytes == 1) return body(uint8_t());
  if (image.sample_bytes == 2) return body(uint16_t());
  require_argument(image.sample_bytes == 4, "this change takes uint8, uint16 or float32");
  return body(float());
}

template <auto loop, class... Arguments>
[[gnu::flatten]] HEADRACE_AVX2 auto compiled_for_avx2(Arguments... arguments) {
  return loop(arguments...);
}

// Calls a plain loop that the compiler vectorises, once for the baseline CPU and once for AVX2.
template <auto loop, class... Arguments>
auto vectorised(Arguments... arguments) {
  return use_simd() ? compiled_for_avx2<loop>(arguments...) : loop(arguments...);
}

}  // namespace headrace
