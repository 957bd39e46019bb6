// Finding records and byte ranges in numbered files.
#pragma once

#include <cerrno>

#include "files.h"

namespace headrace {

using Numbers = std::span<const int64_t>;

// The index, or -1. Without branches, which shuffled values would mispredict.
inline int64_t last_at_most(Numbers sorted, int64_t value) {
  if (sorted.empty() || value < sorted[0]) return -1;
  size_t found = 0;
  for (size_t left = sorted.size(); left > 1; left -= left / 2) found += left / 2 * (sorted[found + left / 2] <= value);
  return found;
}

// Record i spans [offsets[i], offsets[i + 1]) of all files laid end to end.
struct RecordIndex {
  struct Place {
    int64_t file, start, length;
  };

  Numbers offsets, first_records;

  // Of the record at `ids[row]`.
  Place locate(Numbers ids, size_t row) const {
    __builtin_prefetch(offsets.data() + std::min<size_t>(ids[std::min(row + 32, ids.size() - 1)], offsets.size()));
    const int64_t id = ids[row], file = last_at_most(first_records, id);
    if (file < 0 || first_records[file] < 0 || id + 1 >= int64_t(offsets.size()))
      throw std::out_of_range("there is no such record");
    return {file, offsets[id] - offsets[first_records[file]], offsets[id + 1] - offsets[id]};
  }
};

// Files that are read in place, or from the extents of them that a cache holds. As `FilesAtHand` in _storage/files.py.
struct FilesAtHand {
  FileSet& files;
  // Both are empty for files in place. With the files laid end to end from `first_bytes`, extents begin at `starts`.
  Numbers starts, first_bytes;

  // Appends the ranges of `files` that fill `into` from this offset of a file.
  void add_ranges(std::vector<Range>& ranges, size_t file, int64_t offset, std::span<uint8_t> into) const {
    if (first_bytes.empty()) return ranges.push_back({file, offset, into});
    if (file >= first_bytes.size()) throw std::out_of_range("there is no such file");
    for (int64_t at = first_bytes[file] + offset; !into.empty();) {
      const size_t extent = last_at_most(starts, at);
      const int64_t held = extent < starts.size() ? starts[extent] + files.size(extent) - at : 0;
      if (held <= 0) throw IoFailure(ENOENT);
      const size_t length = std::min<size_t>(held, into.size());
      ranges.push_back({extent, at - starts[extent], into.first(length)});
      at += length;
      into = into.subspan(length);
    }
  }
};

}  // namespace headrace
