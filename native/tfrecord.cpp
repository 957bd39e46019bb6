#include "tfrecord.h"

#include <algorithm>

#include "crc32c.h"
#include "keyed.h"

namespace headrace {
namespace {

uint64_t payload_length(const uint8_t* header) {
  if (masked_crc32c({header, 8}) != load<uint32_t>(header + 8))
    throw BadData("the checksum of the record's length is wrong");
  const auto length = load<uint64_t>(header);
  if (length > kMaxRecordBytes)
    throw BadData("the record claims " + std::to_string(length) + " bytes, and the limit is 2 GiB");
  return length;
}

// Reads in large blocks while records are small, and only the framing once they are large.
class ScanBuffer {
 public:
  ScanBuffer(const OpenFile& file, int64_t size) : file_(file), size_(size), bytes_(kBlock) {}

  const uint8_t* at(int64_t offset, int64_t count) {
    if (offset + count > end_) {
      const int64_t wanted = offset - end_ > kLargeRecord ? kFramingBytes : std::min(kBlock, 8 * (end_ - start_));
      start_ = offset;
      end_ = std::min(size_, offset + std::max(wanted, kFramingBytes));
      file_.read(start_, {bytes_.data(), size_t(end_ - start_)});
    }
    return bytes_.data() + (offset - start_);
  }

 private:
  static constexpr int64_t kBlock = 1 << 18, kLargeRecord = 1 << 14;
  const OpenFile& file_;
  int64_t size_, start_ = 0, end_ = 0;
  std::vector<uint8_t> bytes_;
};

template <class BytesAt>
Scan follow(BytesAt&& at, int64_t offset, int64_t pause, int64_t size, uint64_t digest) {
  Scan scan{{}, digest, {}};
  try {
    while (offset < pause && offset + kHeaderBytes <= size) {
      offset += int64_t(payload_length(at(offset, kHeaderBytes))) + kFramingBytes;
      if (offset > size) break;
      scan.digest = fold(scan.digest, load<uint32_t>(at(offset - 4, 4)));
      scan.ends.push_back(offset);
    }
  } catch (const BadData& error) {
    scan.fault = error.what();
  }
  return scan;
}

}  // namespace

Scan scan_records(const OpenFile& file, int64_t offset, int64_t pause, int64_t size, uint64_t digest) {
  ScanBuffer buffer(file, size);
  return follow([&](int64_t start, int64_t count) { return buffer.at(start, count); }, offset, pause, size, digest);
}

Scan scan_records(Bytes bytes, uint64_t digest) {
  return follow([&](int64_t start, int64_t) { return bytes.data() + start; }, 0, bytes.size(), bytes.size(), digest);
}

Bytes checked_payload(Bytes frame, bool verify_payload) {
  if (frame.size() < kFramingBytes || payload_length(frame.data()) != frame.size() - kFramingBytes)
    throw BadData("the record's length differs from the index");
  const Bytes payload = frame.subspan(kHeaderBytes, frame.size() - kFramingBytes);
  if (verify_payload && masked_crc32c(payload) != load<uint32_t>(frame.last(4).data()))
    throw BadData("the payload's checksum is wrong, so the file is damaged");
  return payload;
}

}  // namespace headrace
