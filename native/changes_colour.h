// The AVX2 loops of saturation, hue and grey. Each leaves the last few pixels, and returns how many it did.
#pragma once

#include "changes_parts.h"

namespace headrace::avx2 {

template <class Sample>
struct Colours {
  HEADRACE_AVX2 static size_t saturate(const uint8_t* from, size_t pixels, float factor, Sample* to);
  HEADRACE_AVX2 static size_t turn_hue(const uint8_t* from, size_t pixels, float turns, Sample* to);
  HEADRACE_AVX2 static size_t make_grey(const uint8_t* from, size_t pixels, size_t channels, Sample* to);
  // The only one that takes grey, and not RGB.
  HEADRACE_AVX2 static size_t triple(const uint8_t* from, size_t pixels, Sample* to);
};

}  // namespace headrace::avx2
