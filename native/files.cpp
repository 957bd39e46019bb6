#include "files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>

#include "counters.h"
#include "crew.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

namespace headrace {
namespace {

int64_t nanoseconds(timespec time) { return time.tv_sec * int64_t(1'000'000'000) + time.tv_nsec; }

}  // namespace

OpenFile::OpenFile(const char* path) : descriptor_(open(path, O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw IoFailure(errno);
}

OpenFile::~OpenFile() { close(descriptor_); }

void OpenFile::read(int64_t offset, std::span<uint8_t> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(descriptor_, into.data(), into.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw IoFailure(errno);
    if (count == 0) throw IoFailure(EIO, "the file was truncated while it was being read");
    counters.bytes_read += count;
    into = into.subspan(count);
    offset += count;
  }
}

struct stat OpenFile::status() const {
  struct stat status;
  if (fstat(descriptor_, &status)) throw IoFailure(errno);
  return status;
}

int64_t regular_file_size(const char* path) {
  struct stat status;
  if (stat(path, &status)) throw IoFailure(errno);
  if (!S_ISREG(status.st_mode)) throw BadData("this is not a regular file");
  return status.st_size;
}

std::array<int64_t, 3> file_stamp(const char* path) {
  struct stat status;
  if (stat(path, &status)) return {};
  return {status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

void write_whole(int descriptor, int64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw IoFailure(errno);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

FileSet::FileSet(std::vector<std::string> paths, std::vector<int64_t> sizes, std::vector<int64_t> modified_ns,
                 bool mapped)
    : paths_(std::move(paths)),
      sizes_(std::move(sizes)),
      modified_ns_(std::move(modified_ns)),
      mappings_(mapped ? paths_.size() : 0) {
  if (sizes_.size() != paths_.size() || modified_ns_.size() != paths_.size())
    throw std::invalid_argument("each path needs a size and a time");
}

FileSet::~FileSet() {
  for (size_t file = 0; file < mappings_.size(); ++file)
    if (mappings_[file].data) munmap(mappings_[file].data, sizes_[file]);
}

void FileSet::require_unchanged(size_t file, const struct stat& status) const {
  if (status.st_size != sizes_[file] ||
      (modified_ns_[file] != kAnyTime && nanoseconds(status.st_mtim) != modified_ns_[file]))
    throw IoFailure(ESTALE, "the file changed after the dataset was made; make the dataset again");
}

const uint8_t* FileSet::mapping(size_t file, int64_t now_ns) {
  auto& [data, inode, checked_ns] = mappings_[file];
  uint8_t* known = data.load();
  if (known) {
    // A mapping shows writes in place. A few files are checked in each call, and many once a second.
    if (now_ns - checked_ns > (paths_.size() <= 16 ? 0 : 1'000'000'000)) {
      struct stat status;
      if (!stat(paths_[file].c_str(), &status) && int64_t(status.st_ino) == inode) require_unchanged(file, status);
      checked_ns = now_ns;
    }
    return known;
  }
  const OpenFile opened(paths_[file].c_str());
  require_unchanged(file, opened.status());
  inode = opened.status().st_ino;
  void* fresh = mmap(nullptr, sizes_[file], PROT_READ, MAP_PRIVATE, opened.descriptor(), 0);
  if (fresh == MAP_FAILED) throw IoFailure(errno);
  if (data.compare_exchange_strong(known, static_cast<uint8_t*>(fresh))) return data;
  munmap(fresh, sizes_[file]);
  return known;
}

void FileSet::read(std::span<const Range> ranges) {
  share_loop(ranges.size(), [&](Loop& loop) {
    loop.for_each_stretch([&](size_t first, size_t end) { read_alone(ranges.subspan(first, end - first)); });
  });
}

void FileSet::read_alone(std::span<const Range> ranges) {
  for (const auto& [file, offset, into] : ranges)
    if (file >= paths_.size() || offset < 0 || offset > sizes_[file] - int64_t(into.size()))
      throw std::out_of_range("a range lies outside its file");

  const int64_t now_ns = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  std::optional<OpenFile> opened;
  size_t mapped_bytes = 0;
  for_each_mapped_row(ranges.size(), [&](size_t row) {
    const auto& [file, offset, into] = ranges[row];
    if (mappings_.empty()) {
      if (row == 0 || file != ranges[row - 1].file)
        require_unchanged(file, opened.emplace(paths_[file].c_str()).status());
      return opened->read(offset, into);
    }
    if (row + kPrefetchRows < ranges.size()) {
      const Range& later = ranges[row + kPrefetchRows];
      if (const uint8_t* known = mappings_[later.file].data) prefetch(known + later.offset, later.into.size());
    }
    const uint8_t* data = mapping(file, now_ns);
    std::copy_n(data + offset, into.size(), into.data());
    // The page in which a file was cut reads as zeros. Later pages fault; if there are none, ask for its size.
    if (!into.empty() && into.back() == 0) {
      static const int64_t page = sysconf(_SC_PAGESIZE);
      const int64_t last = sizes_[file] - 1;
      (void)*static_cast<const volatile uint8_t*>(data + last);
      if (offset + int64_t(into.size()) > last / page * page) {
        mappings_[file].checked_ns = 0;
        mapping(file, now_ns);
      }
    }
    mapped_bytes += into.size();
  });
  counters.bytes_read += mapped_bytes;
}

}  // namespace headrace
