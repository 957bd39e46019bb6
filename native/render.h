// One image, from its bytes to its row of the batch: decode, crop, resize, crop, pad, turn, normalise.
#pragma once

#include <optional>

#include "codecs.h"
#include "pad.h"
#include "resize.h"
#include "store.h"

namespace headrace {

// What is the same for all images of a chunk.
struct Recipe {
  std::optional<Mode> mode;  // Unset for raw pixels.
  bool draft;                // JPEGs may be decoded smaller, down to the size of the resize.
  bool verify;               // Files are decoded to their end, whatever the crop.
  size_t channels, sample_bytes;
  Resampling resampling;
  Border border;
  std::vector<uint8_t> fill;
};

// The bits of a turn. Transposing comes first.
constexpr uint8_t kMirrored = 1, kUpsideDown = 2, kTransposed = 4;

// What differs from image to image. Each step is relative to the result of the one before.
struct Geometry {
  Format format;  // kOther is raw pixels.
  int orientation;
  Size size;  // When upright.
  Box box;
  Size resized;
  Box window;
  Box frame;
  uint8_t turn;
};

// `spare_bytes` says how much past `image` may be read.
void render(Bytes image, size_t spare_bytes, const Geometry& geometry, const Recipe& recipe, Store& store,
            std::span<uint8_t> into);

}  // namespace headrace
