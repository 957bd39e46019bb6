// Byte ranges of local files. No descriptor outlives a call, so any number of files fits any limit.
#pragma once

#include <sys/stat.h>

#include <array>

#include "common.h"

namespace headrace {

class OpenFile {
 public:
  explicit OpenFile(const char* path);
  OpenFile(const OpenFile&) = delete;
  ~OpenFile();
  void read(int64_t offset, std::span<uint8_t> into) const;
  struct stat status() const;
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

int64_t regular_file_size(const char* path);
std::array<int64_t, 3> file_stamp(const char* path);
void write_whole(int descriptor, int64_t offset, Bytes bytes);

struct Range {
  size_t file;
  int64_t offset;
  std::span<uint8_t> into;
};

// Files as they were when they were indexed. One that has changed since is refused.
class FileSet {
 public:
  FileSet(std::vector<std::string> paths, std::vector<int64_t> sizes, std::vector<int64_t> modified_ns, bool mapped);
  FileSet(const FileSet&) = delete;
  ~FileSet();
  // With any idle threads of the crew.
  void read(std::span<const Range> ranges);
  void read_alone(std::span<const Range> ranges);
  int64_t size(size_t file) const { return sizes_.at(file); }

  static constexpr int64_t kAnyTime = -1;

 private:
  void require_unchanged(size_t file, const struct stat& status) const;
  const uint8_t* mapping(size_t file, int64_t now_ns);

  std::vector<std::string> paths_;
  std::vector<int64_t> sizes_, modified_ns_;
  // Atomics and no mutex, so that a fork cannot hang.
  struct Mapping {
    std::atomic<uint8_t*> data;
    std::atomic<int64_t> inode, checked_ns;
  };
  std::vector<Mapping> mappings_;  // Empty unless mapped.
};

}  // namespace headrace
