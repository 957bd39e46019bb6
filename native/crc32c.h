#pragma once

#include "common.h"

namespace headrace {

// CRC-32C, rotated and offset as TFRecord stores it.
uint32_t masked_crc32c(Bytes data);

}  // namespace headrace
