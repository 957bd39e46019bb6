// All that is to be done to one image. render.h does it on the CPU, and gpu/programs.h writes it down for the GPU.
#pragma once

#include <optional>

#include "image.h"
#include "kernels/program.h"

namespace headrace {

// Where damage is looked for, beyond what the crop needs. In the order of `Checking` in _ops/passes.py.
enum class Checking { kNone, kAllOfJpegs, kAllOfEveryFile };

struct Source {
  Bytes bytes;
  size_t spare_bytes;  // How much past `bytes` may be read.
  Format format;       // kOther is raw pixels.
  int orientation;
  Size size;                 // When upright.
  std::optional<Mode> mode;  // Unset if all images are raw.
  bool draft;                // JPEGs may be decoded smaller, down to the size of the first pass's resize.
  Checking checking;
  size_t channels, sample_bytes;

  ImageView raw_pixels() const {
    const size_t stride = size.width * channels * sample_bytes;
    if (bytes.size() != size.height * stride) throw std::invalid_argument("the pixels do not fill their size");
    return {bytes.data(), size, stride, channels, sample_bytes};
  }
};

struct Edit {
  Change change;
  Bytes fill;  // One pixel, for a warp.
};

// Crop, resize, crop, pad, turn, and edit. Each step is relative to the result of the one before.
struct Pass {
  Box box;
  Size resized;
  Resampling resampling;
  Box window;
  Box frame;
  Border border;
  Bytes fill;
  uint8_t turn;
  std::vector<Edit> edits;

  bool resizes() const { return resized != box.size(); }
  // The input that it needs, unless it resizes.
  Box cropped() const { return {box.top + window.top, box.left + window.left, window.height, window.width}; }
  Size output_size() const { return turn & kTransposed ? Size{frame.width, frame.height} : frame.size(); }
};

struct Recipe {
  Source source;
  std::vector<Pass> passes;  // At least one.

  // Both renderers rely on it.
  void require_consistent() const;
  // By how much a JPEG is decoded smaller: 1, 2, 4 or 8.
  int reduction() const;
};

}  // namespace headrace
