// Inflates the start of a zlib stream: with ISA-L, which is twice as fast, if the build found it.
#pragma once

#include "common.h"

namespace headrace {

// Whether the stream, given in pieces, filled `into`. The rest of the stream is not looked at.
bool inflate_start(std::span<const Bytes> pieces, std::span<uint8_t> into);

// The CRC-32 of gzip and PNG.
uint32_t crc32_of(Bytes data);

bool has_isal();

}  // namespace headrace
