// The last step of an image: flip, normalise and lay out, on the way into its row of the batch.
#pragma once

#include "image.h"

namespace headrace {

class Store {
 public:
  // With `mean` and `gain`, one each per channel, uint8 becomes float32 (x / divisor - mean) * gain.
  Store(bool planar, double divisor, const std::vector<float>& mean, const std::vector<float>& gain,
        size_t output_bytes);
  ~Store();

  size_t sample_bytes_for(const ImageView& image) const { return mean_.empty() ? image.sample_bytes : sizeof(float); }
  void write(const ImageView& image, bool mirrors, bool upside_down, uint8_t* to);
  // As `write` of the image once it is padded to `frame` with the pixel `fill`, but without that copy of it.
  void write_padded(const ImageView& image, Box frame, Bytes fill, bool mirrors, bool upside_down, uint8_t* to);

 private:
  void require_fitting(const ImageView& image) const;
  // Writes `pixels` from `line` to the output, from its pixel `offset` on.
  void write_line(const uint8_t* line, size_t pixels, const ImageView& image, uint8_t* to, size_t offset) const;
  void write_line_avx2(const uint8_t* line, size_t pixels, const ImageView& image, uint8_t* to, size_t offset) const;

  bool planar_, streams_;
  float coarse_, fine_;
  std::vector<float> mean_, gain_;  // Repeated for many pixels, so that interleaved loops need no modulo.
  std::vector<uint8_t> mirrored_;
};

}  // namespace headrace
