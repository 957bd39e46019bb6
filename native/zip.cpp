#include "zip.h"

#include <zlib.h>

#include <algorithm>

#include "inflate.h"

#ifdef HEADRACE_ISAL
#include <isa-l/igzip_lib.h>
#endif

namespace headrace::zip {
namespace {

constexpr uint32_t kHeader = 0x04034b50, kEntry = 0x02014b50, kEnd = 0x06054b50;
constexpr uint32_t kEnd64 = 0x06064b50, kLocator64 = 0x07064b50;
constexpr int64_t kHeaderBytes = 30, kEntryBytes = 46, kEndBytes = 22, kEnd64Bytes = 56, kLocator64Bytes = 20;
constexpr int64_t kMaxCommentBytes = 65535, kMaxMemberBytes = int64_t(1) << 31, kMaxDeflateRatio = 1032;
// A field with this value has its true one among the extra fields.
constexpr int64_t kOverflowed = 0xffffffff;
constexpr int kZip64Field = 1, kUnicodeNameField = 0x7075;
constexpr int kEncryptedFlag = 1, kUtf8Flag = 0x800;
constexpr int kStored = 0, kDeflated = 8;
constexpr int kMadeOnUnix = 3, kFileTypeMask = 0170000, kLinkType = 0120000;

const char* const kDamagedDirectory = "the zip's directory is damaged";

Bytes part(Bytes bytes, int64_t start, int64_t length) {
  if (start < 0 || length < 0 || length > int64_t(bytes.size()) - start) throw BadData(kDamagedDirectory);
  return bytes.subspan(start, length);
}

template <class T>
int64_t number(Bytes bytes, int64_t start) {
  const uint64_t value = load<T>(part(bytes, start, sizeof(T)).data());
  if (value >> 60) throw BadData(kDamagedDirectory);  // So that sums of a few cannot overflow.
  return value;
}

bool has_signature(Bytes bytes, int64_t start, uint32_t signature) {
  return start >= 0 && start + 4 <= int64_t(bytes.size()) && load<uint32_t>(&bytes[start]) == signature;
}

// A comment may hold the signature too, so a record whose comment ends with the file counts before any other.
int64_t find_end(Bytes tail) {
  const int64_t last = int64_t(tail.size()) - kEndBytes;
  int64_t padded = -1;
  for (int64_t at = last; at >= std::max<int64_t>(0, last - kMaxCommentBytes); --at) {
    if (!has_signature(tail, at, kEnd)) continue;
    const int64_t comment_bytes = number<uint16_t>(tail, at + 20);
    if (at + comment_bytes == last) return at;
    if (at + comment_bytes < last && padded < 0) padded = at;
  }
  if (padded < 0) throw BadData("it has no directory at its end, so it is truncated or no zip archive");
  return padded;
}

void read_extra_fields(Bytes fields, Member& member) {
  while (fields.size() >= 4) {
    const int64_t kind = number<uint16_t>(fields, 0);
    const Bytes field = part(fields, 4, number<uint16_t>(fields, 2));
    fields = fields.subspan(4 + field.size());
    if (kind == kZip64Field) {
      int64_t at = 0;
      for (int64_t* value : {&member.size, &member.packed_size, &member.offset}) {
        if (*value != kOverflowed) continue;
        *value = number<uint64_t>(field, at);
        at += 8;
      }
    }
    // The checksum tells whether a tool that does not know this field has renamed the member since.
    if (kind == kUnicodeNameField && field.size() > 5 && number<uint32_t>(field, 1) == member.name_checksum) {
      member.name = field.subspan(5);
      member.is_name_utf8 = true;
    }
  }
}

std::string method_name(int64_t method) {
  switch (method) {
    case 9:
      return "Deflate64";
    case 12:
      return "bzip2";
    case 14:
      return "LZMA";
    case 93:
      return "Zstandard";
    case 95:
      return "xz";
    case 98:
      return "PPMd";
    default:
      return "method " + std::to_string(method);
  }
}

// Whether the stream ends exactly where `into` does.
bool inflate_whole(Bytes packed, std::span<uint8_t> into) {
  const auto point_at_buffers = [&](auto& stream) {
    stream.next_in = const_cast<uint8_t*>(packed.data());
    stream.avail_in = packed.size();
    stream.next_out = into.data();
    stream.avail_out = into.size();
  };
#ifdef HEADRACE_ISAL
  if (simd_allowed) {
    thread_local std::vector<inflate_state> states(1);
    inflate_state& state = states[0];
    isal_inflate_init(&state);
    point_at_buffers(state);
    return isal_inflate_stateless(&state) == ISAL_DECOMP_OK && !state.avail_out;
  }
#endif
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  point_at_buffers(stream);
  const bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && !stream.avail_out;
  inflateEnd(&stream);
  return is_whole;
}

}  // namespace

Directory find_directory(Bytes tail, int64_t tail_start) {
  int64_t end = find_end(tail);
  int64_t disk = number<uint16_t>(tail, end + 4);
  int64_t count = number<uint16_t>(tail, end + 10);
  int64_t size = number<uint32_t>(tail, end + 12);
  int64_t stated_start = number<uint32_t>(tail, end + 16);
  if (has_signature(tail, end - kLocator64Bytes, kLocator64)) {
    end -= kLocator64Bytes + kEnd64Bytes;
    if (!has_signature(tail, end, kEnd64)) throw BadData(kDamagedDirectory);
    disk = number<uint32_t>(tail, end + 16);
    count = number<uint64_t>(tail, end + 32);
    size = number<uint64_t>(tail, end + 40);
    stated_start = number<uint64_t>(tail, end + 48);
  }
  if (disk) throw BadData("it is one part of a split archive. Join the parts with `zip -s 0`");
  const int64_t start = tail_start + end - size, prefix = start - stated_start;
  if (prefix < 0) throw BadData(kDamagedDirectory);
  if (prefix && prefix % (int64_t(1) << 32) == 0)
    throw BadData("it is over 4 GiB but was written without zip64, so its offsets are wrong. Unpack it first");
  return {start, size, count, prefix};
}

std::vector<Member> list_members(Bytes entries, const Directory& directory) {
  std::vector<Member> members;
  while (!entries.empty()) {
    if (!has_signature(entries, 0, kEntry)) throw BadData(kDamagedDirectory);
    const int64_t flags = number<uint16_t>(entries, 8);
    const int64_t file_type = number<uint16_t>(entries, 40) & kFileTypeMask;
    const Bytes name = part(entries, kEntryBytes, number<uint16_t>(entries, 28));
    Member member{
        .offset = number<uint32_t>(entries, 42),
        .packed_size = number<uint32_t>(entries, 20),
        .size = number<uint32_t>(entries, 24),
        .checksum = number<uint32_t>(entries, 16),
        .method = number<uint16_t>(entries, 10),
        .flags = flags,
        .is_link = number<uint8_t>(entries, 5) == kMadeOnUnix && file_type == kLinkType,
        .name_checksum = crc32_of(name),
        .name = name,
        .is_name_utf8 = bool(flags & kUtf8Flag),
    };
    const Bytes fields = part(entries, kEntryBytes + member.name.size(), number<uint16_t>(entries, 30));
    const int64_t entry_bytes = kEntryBytes + member.name.size() + fields.size() + number<uint16_t>(entries, 32);
    entries = part(entries, entry_bytes, int64_t(entries.size()) - entry_bytes);
    read_extra_fields(fields, member);
    member.offset += directory.prefix;
    if (member.offset + kHeaderBytes + member.packed_size > directory.start) throw BadData(kDamagedDirectory);
    members.push_back(member);
  }
  // Writers that know no zip64 let the count wrap around, or stop at its largest value.
  if (uint16_t(members.size()) != uint16_t(directory.count) && directory.count != 0xffff)
    throw BadData(kDamagedDirectory);
  return members;
}

void require_readable(const Member& member) {
  if (member.flags & kEncryptedFlag) throw BadData("the member is encrypted. Unpack the zip with its password");
  if (member.is_link) throw BadData("the member is a symbolic link. Unpack the zip, or write it without links");
  if (member.method != kStored && member.method != kDeflated)
    throw BadData("the member is compressed with " + method_name(member.method) +
                  ", and only stored and deflated ones are read. Unpack the zip, or write it again");
  if (std::max(member.size, member.packed_size) > kMaxMemberBytes)
    throw BadData("the member is above the limit of 2 GiB");
  const bool is_possible = member.method == kStored ? member.size == member.packed_size
                                                    : member.size <= kMaxDeflateRatio * member.packed_size;
  if (!is_possible) throw BadData("the member claims a size that its bytes cannot hold, so the zip is damaged");
}

void unpack(Bytes framed, const Member& member, std::span<uint8_t> into) {
  const char* const damaged_header = "the member's header in the zip is damaged";
  if (int64_t(framed.size()) < kHeaderBytes || !has_signature(framed, 0, kHeader)) throw BadData(damaged_header);
  // The extra fields here may differ from those in the directory.
  const int64_t name_bytes = number<uint16_t>(framed, 26);
  const int64_t start = kHeaderBytes + name_bytes + number<uint16_t>(framed, 28);
  if (member.packed_size < 0 || member.packed_size > int64_t(framed.size()) - start) throw BadData(damaged_header);
  // No checksum covers the directory, and a changed name could be another label.
  if (crc32_of(framed.subspan(kHeaderBytes, name_bytes)) != member.name_checksum)
    throw BadData("the member has another name in its header than in the zip's directory, so the zip is damaged");
  const Bytes packed = framed.subspan(start, member.packed_size);
  if (member.method == kStored && packed.size() == into.size()) {
    std::ranges::copy(packed, into.data());
  } else if (!into.empty() && !inflate_whole(packed, into)) {
    throw BadData("the member's compressed bytes in the zip are damaged");
  }
  if (crc32_of(into) != member.checksum) throw BadData("the member's checksum in the zip is wrong, so it is damaged");
}

}  // namespace headrace::zip
