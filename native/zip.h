// Zip archives, as PKWARE's APPNOTE lays them out: finding the directory, listing it, and unpacking one member.
#pragma once

#include "common.h"

namespace headrace::zip {

struct Directory {
  int64_t start, size, count;
  // The bytes before the archive, such as a program that unpacks it. Its offsets leave them out.
  int64_t prefix;
};

struct Member {
  int64_t offset;  // Of its own header, in the file.
  int64_t packed_size, size, checksum, method, flags;
  bool is_link;
  int64_t name_checksum;  // Of the name as it is stored, which the member's header repeats.
  Bytes name;             // Inside the directory.
  bool is_name_utf8;
};

// `tail` is the end of a file from `tail_start` on. It must have the last 65,633 bytes, or all.
Directory find_directory(Bytes tail, int64_t tail_start);

std::vector<Member> list_members(Bytes entries, const Directory& directory);

// Throws unless the member is one that `unpack` takes, of a size that its bytes could stand for.
void require_readable(const Member& member);

// `framed` starts at the member's header, and may go on past its end. `into` has the member's size.
void unpack(Bytes framed, const Member& member, std::span<uint8_t> into);

}  // namespace headrace::zip
