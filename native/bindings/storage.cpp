#include <algorithm>
#include <numeric>

#include "arrays.h"
#include "crc32c.h"
#include "ranges.h"

namespace headrace {
namespace {

std::string as_string(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

void read_ranges(FileSet& files, Vector<int64_t> starts, Vector<int64_t> first_bytes, Vector<int64_t> numbers,
                 Vector<int64_t> offsets, OutputBlobs::Arrays arrays) {
  const FilesAtHand at_hand{files, span_of(starts), span_of(first_bytes)};
  const OutputBlobs into(arrays);
  require_rows(numbers.size(), into.size());
  require_rows(offsets.size(), into.size());
  WithoutGil released;
  std::vector<Range> ranges;
  ranges.reserve(into.size() + 16);
  for_each_row(into.size(), [&](size_t row) { at_hand.add_ranges(ranges, numbers(row), offsets(row), into[row]); });
  files.read(ranges);
}

auto file_sizes(Blobs::Arrays path_arrays) {
  const Blobs paths(path_arrays);
  std::vector<int64_t> sizes(paths.size());
  share_rows_without_gil(paths.size(),
                         [&](size_t row) { sizes[row] = regular_file_size(as_string(paths[row]).c_str()); });
  return to_numpy(std::move(sizes));
}

// For each file, its size and its times of modification and of change; zeros if it cannot be found.
auto file_stamps(Blobs::Arrays path_arrays) {
  const Blobs paths(path_arrays);
  std::vector<int64_t> stamps(3 * paths.size());
  share_rows_without_gil(paths.size(), [&](size_t row) {
    std::ranges::copy(file_stamp(as_string(paths[row]).c_str()), &stamps[3 * row]);
  });
  return to_numpy(std::move(stamps));
}

void read_files(Blobs::Arrays path_arrays, OutputBlobs::Arrays arrays) {
  const Blobs paths(path_arrays);
  const OutputBlobs into(arrays);
  require_rows(paths.size(), into.size());
  share_rows_without_gil(paths.size(), [&](size_t row) { OpenFile(as_string(paths[row]).c_str()).read(0, into[row]); });
}

// Copies source(0), source(1), ... end to end.
template <class Source>
void copy_rows(size_t rows, const Output& output, Source&& source) {
  constexpr size_t kWorthReleasingGil = 1 << 17;
  const auto into = bytes_of(output);
  std::optional<WithoutGil> released;
  if (into.size() >= kWorthReleasingGil) released.emplace();
  size_t written = 0;
  for_each_mapped_row(rows, [&](size_t row) {
    const Bytes later = source(std::min(row + kPrefetchRows, rows - 1)), bytes = source(row);
    prefetch(later.data(), later.size());
    std::ranges::copy(bytes, checked_subspan(into, written, bytes.size()).data());
    written += bytes.size();
  });
}

void gather(Blobs::Arrays arrays, Output output) {
  const Blobs blobs(arrays);
  copy_rows(blobs.size(), output, [&](size_t row) { return blobs[row]; });
}

void gather_rows(Input array, Vector<int64_t> rows, Output output) {
  const int64_t row_bytes = output.nbytes() / std::max<size_t>(rows.size(), 1);
  const Bytes whole = bytes_of(array);
  copy_rows(rows.size(), output, [&](size_t row) { return checked_subspan(whole, rows(row) * row_bytes, row_bytes); });
}

void copy_blobs(Blobs::Arrays arrays, OutputBlobs::Arrays output_arrays) {
  const Blobs blobs(arrays);
  const OutputBlobs into(output_arrays);
  require_rows(blobs.size(), into.size());
  share_rows_without_gil(blobs.size(), [&](size_t row) {
    const Bytes bytes = blobs[row];
    std::ranges::copy(bytes, checked_subspan(into[row], 0, bytes.size()).data());
  });
}

// Each row is that of `heads` followed by that of `tails`. They are short, as paths are, so it keeps the GIL.
nb::tuple join_blobs(Blobs::Arrays head_arrays, Blobs::Arrays tail_arrays) {
  const Blobs heads(head_arrays), tails(tail_arrays);
  require_rows(heads.size(), tails.size());
  std::vector<uint8_t> joined;
  std::vector<int64_t> lengths(heads.size());
  for (size_t row = 0; row < heads.size(); ++row) {
    for (const Bytes part : {heads[row], tails[row]}) joined.insert(joined.end(), part.begin(), part.end());
    lengths[row] = heads[row].size() + tails[row].size();
  }
  return nb::make_tuple(to_numpy(std::move(joined)), to_numpy(std::move(lengths)));
}

auto checksums(Blobs::Arrays arrays) {
  const Blobs blobs(arrays);
  std::vector<uint32_t> sums(blobs.size());
  share_rows_without_gil(blobs.size(), [&](size_t row) { sums[row] = masked_crc32c(blobs[row]); });
  return to_numpy(std::move(sums));
}

void write_ranges(int descriptor, Vector<int64_t> offsets, Blobs::Arrays arrays) {
  const Blobs blobs(arrays);
  require_rows(offsets.size(), blobs.size());
  WithoutGil released;
  for (size_t row = 0; row < blobs.size(); ++row) write_whole(descriptor, offsets(row), blobs[row]);
}

auto running_total(Vector<int64_t> lengths) {
  std::vector<int64_t> totals(lengths.size() + 1);
  std::partial_sum(lengths.data(), lengths.data() + lengths.size(), totals.begin() + 1);
  return to_numpy(std::move(totals));
}

// Returns each record's file, offset and length.
nb::tuple locate_records(Vector<int64_t> offsets, Vector<int64_t> first_records, Vector<int64_t> ids) {
  const RecordIndex index{span_of(offsets), span_of(first_records)};
  std::vector<int64_t> files(ids.size()), starts(ids.size()), lengths(ids.size());
  for (size_t row = 0; row < ids.size(); ++row) {
    const RecordIndex::Place place = index.locate(span_of(ids), row);
    files[row] = place.file;
    starts[row] = place.start;
    lengths[row] = place.length;
  }
  return nb::make_tuple(to_numpy(std::move(files)), to_numpy(std::move(starts)), to_numpy(std::move(lengths)));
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
  module.def("file_stamps", file_stamps);
  module.def("write_ranges", write_ranges);
  module.def("copy_blobs", copy_blobs);
  module.def("join_blobs", join_blobs);
  module.def("checksums", checksums);
  module.def("read_files", read_files);
  module.def("gather", gather);
  module.def("gather_rows", gather_rows);
  module.def("running_total", running_total);
  module.def("locate_records", locate_records);
  module.def("to_bytes_objects", to_bytes_objects);
}

}  // namespace headrace
