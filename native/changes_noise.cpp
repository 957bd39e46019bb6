// Gaussian noise.
#include "changes_parts.h"
#include "kernels/noise.h"

namespace headrace {
namespace {

template <class Sample>
void add_to_samples(const uint8_t* __restrict from, uint32_t count, Noise noise, Sample* __restrict to) {
  for (size_t i = 0; i < count; ++i) to[i] = with_noise(sample_at<Sample>(from, i), noise, uint32_t(i));
}

void clip_to_unit_range(float* samples, size_t count) {
  for (size_t i = 0; i < count; ++i) samples[i] = clamped(samples[i], 0.f, 1.f);
}

}  // namespace

ImageView add_noise(const ImageView& image, const Change& change) {
  const size_t count = samples_of(image);
  if (count > UINT32_MAX) throw BadData("noise can be added to at most 4,294,967,295 values of one image");
  const Noise noise = noise_of(change);
  const Canvas to = canvas_for(image, image.channels);
  with_sample_type(image, [&]<class Sample>(Sample) {
    vectorised<add_to_samples<Sample>>(image.data, uint32_t(count), noise, samples_in<Sample>(to));
  });
  if (noise.clips && image.sample_bytes == sizeof(float)) vectorised<clip_to_unit_range>(samples_in<float>(to), count);
  return to;
}

}  // namespace headrace
