#include "arrays.h"
#include "files.h"
#include "mapped.h"

namespace headrace {
namespace {

std::string as_string(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

void read_ranges(FileSet& files, Vector<int64_t> numbers, Vector<int64_t> offsets, OutputBlobs::Arrays arrays) {
  const OutputBlobs into(arrays);
  require_rows(numbers.size(), into.size());
  require_rows(offsets.size(), into.size());
  nb::gil_scoped_release released;
  std::vector<Range> ranges(into.size());
  for (size_t row = 0; row < ranges.size(); ++row) ranges[row] = {size_t(numbers(row)), offsets(row), into[row]};
  files.read(ranges);
}

auto file_sizes(Blobs::Arrays path_arrays) {
  const Blobs paths(path_arrays);
  std::vector<int64_t> sizes(paths.size());
  for_each_row_without_gil(paths.size(),
                           [&](size_t row) { sizes[row] = regular_file_size(as_string(paths[row]).c_str()); });
  return to_numpy(std::move(sizes));
}

void read_files(Blobs::Arrays path_arrays, OutputBlobs::Arrays arrays) {
  const Blobs paths(path_arrays);
  const OutputBlobs into(arrays);
  require_rows(paths.size(), into.size());
  for_each_row_without_gil(paths.size(),
                           [&](size_t row) { OpenFile(as_string(paths[row]).c_str()).read(0, into[row]); });
}

// Copies the blobs end to end.
void gather(Blobs::Arrays arrays, Output output) {
  constexpr size_t kWorthReleasingGil = 1 << 16;
  const Blobs blobs(arrays);
  const auto into = bytes_of(output);
  std::optional<nb::gil_scoped_release> released;
  if (into.size() >= kWorthReleasingGil) released.emplace();
  size_t written = 0;
  for_each_row(blobs.size(), [&](size_t row) {
    const Bytes later = blobs[std::min(row + kPrefetchRows, blobs.size() - 1)], blob = blobs[row];
    prefetch(later.data(), later.size());
    copy_mapped(checked_subspan(into, written, blob.size()).data(), blob.data(), blob.size());
    written += blob.size();
  });
}

nb::list to_bytes_objects(Blobs::Arrays arrays) {
  const Blobs blobs(arrays);
  nb::list objects;
  for (size_t row = 0; row < blobs.size(); ++row) objects.append(nb::bytes(blobs[row].data(), blobs[row].size()));
  return objects;
}

}  // namespace

void bind_storage(nb::module_& module) {
  nb::class_<FileSet>(module, "FileSet")
      .def("__init__",
           [](FileSet* self, Blobs::Arrays path_arrays, std::vector<int64_t> sizes, std::vector<int64_t> modified_ns,
              bool mapped) {
             const Blobs encoded(path_arrays);
             std::vector<std::string> paths;
             for (size_t row = 0; row < encoded.size(); ++row) paths.push_back(as_string(encoded[row]));
             new (self) FileSet(std::move(paths), std::move(sizes), std::move(modified_ns), mapped);
           })
      .def("read", read_ranges);
  module.def("file_sizes", file_sizes);
  module.def("read_files", read_files);
  module.def("gather", gather);
  module.def("to_bytes_objects", to_bytes_objects);
}

}  // namespace headrace
