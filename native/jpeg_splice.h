// The data between two restart markers decodes by itself, so the segments under a crop make a smaller JPEG.
#pragma once

#include <optional>

#include "libjpeg.h"

namespace headrace {

struct Splice {
  Bytes file;  // It has no tables, and lives in the calling thread's scratch memory.
  int64_t top, left;
};

// Whether the file, whose header has been read, is one Huffman-coded scan with restart markers.
bool has_segments(const jpeg_decompress_struct& info);

// A part of such a file that covers `box`, as far as that lies in the image. There is none if any marker of the file is
// missing or out of turn.
std::optional<Splice> splice_jpeg(const JpegDecoder& decoder, Box box);

}  // namespace headrace
