#pragma once

#include "filter.h"
#include "image.h"

namespace headrace {

// Going down first leaves fewer rows for the dearer pass across. Bicubic clips between its passes, so it keeps Pillow's
// order. The choice must not depend on the window, or fusing a crop would change pixels.
inline bool goes_down_first(Size from, Size to, Resampling how) {
  return how.interpolation == Interpolation::kBilinear && to.height <= from.height;
}

// A resize of which only `window` is computed. Samples are uint8, uint16 or float32 by their size, or
// anything for nearest-neighbour.
class Resizer {
 public:
  // `from` counts the pixels of the full image, and the input is that image shrunk by `reduction`.
  // Returns the part of the input that the window depends on.
  Box prepare(Box from, int reduction, Size to, Box window, Resampling how);
  // After `prepare`, makes the result come out mirrored, which costs nothing for each pixel.
  void mirror() { across_.reverse(); }
  // Takes that part, followed by kSlack readable bytes. The result is valid until the next call.
  ImageView run(const ImageView& image);

 private:
  Filter down_, across_;
  Interpolation interpolation_;
  bool rows_first_;
  std::vector<uint8_t> halfway_, finished_;
};

#ifdef HEADRACE_X86
// For uint8. The second takes up to four channels.
void resize_down_avx2(const ImageView& from, const Filter& filter, const Canvas& to);
void resize_across_avx2(const ImageView& from, const Filter& filter, const Canvas& to);

// Whether the faster kernels below take this filter. The second may still say no, and then writes nothing.
bool blends_pairs(const Filter& filter);
void blend_down_avx2(const ImageView& from, const Filter& filter, const Canvas& to);
bool blend_across_avx2(const ImageView& from, const Filter& filter, const Canvas& to);
#endif

}  // namespace headrace
