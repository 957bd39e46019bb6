// The usual PNG, of 8-bit samples and not interlaced, without libpng: that inflates with zlib, and unfilters whole
// rows.
#pragma once

#include <optional>

#include "image.h"

namespace headrace {

// The pieces of the compressed stream, or none if one is damaged or the file ends among them.
std::vector<Bytes> intact_png_data(Bytes file);

// Inflates down to the box's last row, and unfilters up to its last column. Nothing if the stream is wrong.
std::optional<ImageView> decode_png_rows(std::span<const Bytes> data, Size size, size_t channels, Box box);

}  // namespace headrace
