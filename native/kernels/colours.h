// From a JPEG's planes to pixels, with libjpeg's upsampling and its conversion from YCbCr.
#pragma once

#include "photo.h"
#include "program.h"

namespace headrace {

// By ITU-R 601, rounded as Pillow rounds it.
HEADRACE_PORTABLE uint32_t grey_of(uint32_t red, uint32_t green, uint32_t blue) {
  return (red * 19595u + green * 38470u + blue * 7471u + 0x8000) >> 16;
}

// A component at a pixel of the stored image. Smoothing gives the nearest sample three times the weight of the next.
HEADRACE_PORTABLE int32_t upsampled(const Photo& photo, const Component& component, const uint8_t* planes, int32_t y,
                                    int32_t x) {
  const int32_t stride = 8 * photo.columns * component.blocks_across;
  const int32_t top = 8 * photo.first_row * component.blocks_down;
  const int32_t left = 8 * photo.first_column * component.blocks_across;
  const uint8_t* const plane = planes + component.plane;
  const auto at = [&](int32_t row, int32_t column) -> int32_t { return plane[(row - top) * stride + column - left]; };

  if (component.pixels_down == 1 && component.pixels_across == 1) return at(y, x);
  if (component.upsampling == Upsampling::kRepeat) return at(y / component.pixels_down, x / component.pixels_across);
  const int32_t row = y >> 1, next_row = clamped(y & 1 ? row + 1 : row - 1, 0, component.height - 1);
  const int32_t column = x >> 1, next_column = clamped(x & 1 ? column + 1 : column - 1, 0, component.width - 1);
  // The rounding alternates, so that it adds no bias.
  if (component.upsampling == Upsampling::kSmoothAcross)
    return (3 * at(y, column) + at(y, next_column) + 1 + (x & 1)) >> 2;
  if (component.upsampling == Upsampling::kSmoothDown) return (3 * at(row, x) + at(next_row, x) + 1 + (y & 1)) >> 2;
  const int32_t near = 3 * at(row, column) + at(next_row, column);
  const int32_t far = 3 * at(row, next_column) + at(next_row, next_column);
  return (3 * near + far + 8 - (x & 1)) >> 4;
}

// `y` and `x` count from the corner of the wanted pixels. The result has one, three or four `channels`.
HEADRACE_PORTABLE Pixel colour_at(const Photo& photo, const uint8_t* planes, int32_t y, int32_t x, int32_t channels) {
  int32_t row = photo.is_transposed ? photo.left + x : photo.top + y;
  int32_t column = photo.is_transposed ? photo.top + y : photo.left + x;
  if (photo.is_from_bottom) row = photo.height - 1 - row;
  if (photo.is_from_right) column = photo.width - 1 - column;

  const int32_t luma = upsampled(photo, photo.components[0], planes, row, column);
  int32_t blueness = 0, redness = 0;
  if (photo.component_count == 3) {
    blueness = upsampled(photo, photo.components[1], planes, row, column) - 128;
    redness = upsampled(photo, photo.components[2], planes, row, column) - 128;
  }
  // The factors have 16 bits after the point.
  const auto level = [&](int32_t offset) { return uint32_t(clamped(luma + ((offset + 32768) >> 16), 0, 255)); };
  const uint32_t red = level(91881 * redness);
  const uint32_t green = level(-22554 * blueness - 46802 * redness);
  const uint32_t blue = level(116130 * blueness);
  if (channels == 1) return grey_of(red, green, blue);
  return red | green << 8 | blue << 16 | (channels == 4 ? 255u << 24 : 0);
}

}  // namespace headrace
