// Decoders. What they return lives in the calling thread's scratch memory until its next call.
#pragma once

#include <optional>

#include "image.h"

namespace headrace {

constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// The orientation is 1 unless `with_orientation`.
ImageHeader read_jpeg_header(Bytes file, bool with_orientation);
ImageHeader read_png_header(Bytes file, bool with_orientation);

// Exactly the pixels that decoding everything and then cutting out `box` would give. With a `reduction` of 2, 4 or 8,
// each pixel stands for a square of that many, counted from the top left, and `box` is in such pixels.
// With `verify`, it fails whenever decoding everything would. That costs time only at a file's first decoding.
ImageView decode_jpeg(Bytes file, Mode mode, int reduction, std::optional<Box> box, bool verify = false);
ImageView decode_png(Bytes file, Mode mode, size_t sample_bytes, std::optional<Box> box);

struct Tiling {
  bool was_tiled = false;
  std::vector<uint8_t> file;  // Empty if there is no new one.
};

// The same coefficients and metadata, with a restart marker every `tile_width` pixels, or further apart to fit into
// `most_bytes`, but at least `fewest_columns` times across the image.
Tiling tile_jpeg(Bytes file, int64_t tile_width, int64_t fewest_columns, size_t most_bytes);

// How a stored image is turned upright: from which ends it is read, and whether its rows then become columns.
struct Righting {
  bool from_right, from_bottom, transposes;
};

// From 1 to 8. As in Pillow, XMP counts only where EXIF says nothing.
int orientation_in(std::string_view exif, std::string_view xmp);
int png_orientation(Bytes file);
Righting righting_of(int orientation);
ImageView turn_upright(const ImageView& image, int orientation);
// Where a box of the upright image lies once the stored one has grown, down and right, to multiples of `multiple`.
Box after_rounding_up(Box box, Size upright, int orientation, int multiple);
ImageView transposed(const ImageView& image);

inline Format detect_format(Bytes file) {
  if (file.size() >= 3 && !std::memcmp(file.data(), "\xFF\xD8\xFF", 3)) return Format::kJpeg;
  if (file.size() >= 8 && !std::memcmp(file.data(), "\x89PNG\r\n\x1A\n", 8)) return Format::kPng;
  return Format::kOther;
}

}  // namespace headrace
