// What the files of warps share.
#pragma once

#include <algorithm>

#include "changes_parts.h"

namespace headrace {

// The pixels along each axis that an interpolation reads.
constexpr int32_t taps_of(Interpolation interpolation) {
  return interpolation == Interpolation::kBicubic ? 4 : interpolation == Interpolation::kBilinear ? 2 : 1;
}

// `bytes` is a multiple of the pixel's size, and not zero.
inline void repeat_pixel(Bytes pixel, size_t bytes, uint8_t* to) {
  std::memcpy(to, pixel.data(), pixel.size());
  for (size_t done = pixel.size(); done < bytes; done *= 2) std::memcpy(to + done, to, std::min(done, bytes - done));
}

// As `specialise`, for the usual sizes of a pixel.
template <class Body>
void specialise_pixel_bytes(const ImageView& image, Body&& body) {
  const size_t bytes = image.pixel_bytes();
  if (bytes == 2) return body(std::integral_constant<size_t, 2>());
  if (bytes == 6) return body(std::integral_constant<size_t, 6>());
  if (bytes == 8) return body(std::integral_constant<size_t, 8>());
  if (bytes == 12) return body(std::integral_constant<size_t, 12>());
  if (bytes == 16) return body(std::integral_constant<size_t, 16>());
  specialise(bytes, body);
}

// The faster ways to warp. Each returns false, having done nothing, for what it does not take.

bool try_shift(const ImageView& image, const Change& change, Bytes fill, const Canvas& to);
// `frame` is the image with `taps_of` pixels of margin on each side.
bool try_warp_avx2(const ImageView& frame, const Change& change, const Canvas& to);

}  // namespace headrace
