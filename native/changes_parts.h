// What the files behind changes.h share. Each function fills `to`, which is apart from `image` and of its size.
#pragma once

#include "changes.h"

namespace headrace {

void change_colours(const ImageView& image, const Change& change, const Canvas& to);
void change_levels(const ImageView& image, const Change& change, const Canvas& to);
void blur(const ImageView& image, const Change& change, const Canvas& to);
void warp(const ImageView& image, const Change& change, Bytes fill, const Canvas& to);

// Calls body(Sample()) with the type of the image's samples.
template <class Body>
void with_sample_type(const ImageView& image, Body&& body) {
  if (image.sample_bytes == 1) return body(uint8_t());
  if (image.sample_bytes == 2) return body(uint16_t());
  if (image.sample_bytes == 4) return body(float());
  throw std::invalid_argument("this change takes uint8, uint16 or float32");
}

// An image that came from a file need not be aligned.
template <class Sample>
Sample sample_at(const uint8_t* samples, size_t index) {
  return load<Sample>(samples + index * sizeof(Sample));
}

inline size_t pixels_of(const ImageView& image) { return image.size.height * image.size.width; }

}  // namespace headrace
