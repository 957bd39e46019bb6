// Augmentations on the CPU. Each gives exactly the bits of the functions in kernels/change.h.
#pragma once

#include "image.h"
#include "kernels/change.h"

namespace headrace {

constexpr int64_t kLongestWarpedSide = 32766;

// Samples are uint8, uint16 or float32 by their size. A nearest warp takes any size. Sharpness, posterizing,
// autocontrast, equalizing and lifting shadows take only uint8. Blurs, warps and noise take any number of channels,
// and the others one or three. `fill` is one pixel, for warps.
//
// `image` must be packed, and followed by kSlack readable bytes. So is the result, which is `image` itself if nothing
// changes. Otherwise it lives in the calling thread's scratch memory, and may be passed straight back in.
ImageView changed(const ImageView& image, const Change& change, Bytes fill);

// Of a Gaussian kernel of an odd `size`, from the centre outwards, without the negligible ones.
std::vector<float> blur_weights(float sigma, int64_t size);

}  // namespace headrace
