// Saturation, hue and grey, which mix the channels of each pixel.
#include "changes_colour.h"

namespace headrace {
namespace {

template <class Sample>
Sample luma_at(const uint8_t* rgb, size_t x) {
  return luma(sample_at<Sample>(rgb, 3 * x), sample_at<Sample>(rgb, 3 * x + 1), sample_at<Sample>(rgb, 3 * x + 2));
}

template <class Sample>
void saturate(const uint8_t* __restrict from, size_t pixels, float factor, Sample* __restrict to) {
  size_t x = 0;
#ifdef HEADRACE_X86
  if (use_simd()) x = avx2::Colours<Sample>::saturate(from, pixels, factor, to);
#endif
  for (; x < pixels; ++x) {
    const float grey = luma_at<Sample>(from, x);
    for (size_t c = 0; c < 3; ++c) to[3 * x + c] = blended<Sample>(sample_at<Sample>(from, 3 * x + c), factor, grey);
  }
}

template <class Sample>
void turn_hue(const uint8_t* __restrict from, size_t pixels, float turns, Sample* __restrict to) {
  size_t x = 0;
#ifdef HEADRACE_X86
  if (use_simd()) x = avx2::Colours<Sample>::turn_hue(from, pixels, turns, to);
#endif
  for (; x < pixels; ++x) {
    const auto level = [=](size_t c) { return float(sample_at<Sample>(from, 3 * x + c)); };
    const Rgb turned = with_hue_turned({level(0), level(1), level(2)}, turns);
    to[3 * x] = nearest_sample<Sample>(turned.red);
    to[3 * x + 1] = nearest_sample<Sample>(turned.green);
    to[3 * x + 2] = nearest_sample<Sample>(turned.blue);
  }
}

template <class Sample, size_t kChannels>
void make_grey(const uint8_t* __restrict from, size_t pixels, Sample* __restrict to) {
  size_t x = 0;
#ifdef HEADRACE_X86
  if (use_simd()) x = avx2::Colours<Sample>::make_grey(from, pixels, kChannels, to);
#endif
  for (; x < pixels; ++x)
    for (size_t c = 0; c < kChannels; ++c) to[kChannels * x + c] = luma_at<Sample>(from, x);
}

template <class Sample>
void triple(const uint8_t* __restrict from, size_t pixels, Sample* __restrict to) {
  size_t x = 0;
#ifdef HEADRACE_X86
  if (use_simd()) x = avx2::Colours<Sample>::triple(from, pixels, to);
#endif
  for (; x < pixels; ++x)
    for (size_t c = 0; c < 3; ++c) to[3 * x + c] = sample_at<Sample>(from, x);
}

template <class Sample>
ImageView grey(const ImageView& image, float channels) {
  require_argument(channels == 1 || channels == 3, "a grey image has one or three channels");
  if (image.channels == 1 && channels == 1) return image;
  const Canvas to = canvas_for(image, size_t(channels));
  if (image.channels == 1) {
    triple(image.data, pixels_of(image), samples_in<Sample>(to));
  } else {
    const auto make = channels == 1 ? make_grey<Sample, 1> : make_grey<Sample, 3>;
    make(image.data, pixels_of(image), samples_in<Sample>(to));
  }
  return to;
}

}  // namespace

ImageView change_colours(const ImageView& image, const Change& change) {
  require_grey_or_rgb(image);
  return with_sample_type(image, [&]<class Sample>(Sample) -> ImageView {
    if (change.kind == ChangeKind::kGrey) return grey<Sample>(image, change.values[0]);
    if (image.channels == 1) return image;
    const Canvas to = canvas_for(image, 3);
    const auto recolour = change.kind == ChangeKind::kHue ? turn_hue<Sample> : saturate<Sample>;
    recolour(image.data, pixels_of(image), change.values[0], samples_in<Sample>(to));
    return to;
  });
}

}  // namespace headrace
