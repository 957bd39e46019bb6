// TFRecord framing: a length, its checksum, the payload, its checksum.
#pragma once

#include "files.h"

namespace headrace {

constexpr int64_t kHeaderBytes = 12, kFramingBytes = 16;
constexpr int64_t kMaxRecordBytes = int64_t(1) << 31;  // Protobuf's own limit.

struct Scan {
  std::vector<int64_t> ends;  // Where each whole record ends.
  uint64_t digest;            // Of the stored payload checksums, so it identifies the content.
  std::string fault;          // Set if the next record's header is damaged.
};

// Follows the records from `offset`, until one starts at or after `pause` or does not fit below `size`.
Scan scan_records(const OpenFile& file, int64_t offset, int64_t pause, int64_t size, uint64_t digest);

// The same for bytes in memory, which begin with a record.
Scan scan_records(Bytes bytes, uint64_t digest);

// Throws BadData unless `frame` is exactly one record.
Bytes checked_payload(Bytes frame, bool verify_payload);

}  // namespace headrace
