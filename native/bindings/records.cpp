#include <algorithm>

#include "arrays.h"
#include "crc32c.h"
#include "example.h"
#include "tensor.h"
#include "tfrecord.h"

namespace headrace {
namespace {

std::string as_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::tuple scan(const nb::bytes& path, int64_t offset, int64_t pause, int64_t size, uint64_t digest) {
  const std::string name = as_string(path);
  Scan found;
  {
    WithoutGil released;
    found = scan_records(OpenFile(name.c_str()), offset, pause, size, digest);
  }
  return nb::make_tuple(to_numpy(std::move(found.ends)), found.digest, found.fault);
}

nb::tuple scan_buffer(Input buffer, uint64_t digest) {
  Scan found;
  {
    WithoutGil released;
    found = scan_records(bytes_of(buffer), digest);
  }
  return nb::make_tuple(to_numpy(std::move(found.ends)), found.digest, found.fault);
}

// Returns the starts and lengths of the payloads.
nb::tuple unframe(Blobs::Arrays arrays, bool verify_payloads) {
  const Blobs frames(arrays);
  std::vector<int64_t> starts(frames.size()), lengths(frames.size());
  share_rows_without_gil(frames.size(), [&](size_t row) {
    const Bytes payload = checked_payload(frames[row], verify_payloads);
    starts[row] = payload.data() - frames.buffer.data();
    lengths[row] = payload.size();
  });
  return nb::make_tuple(to_numpy(std::move(starts)), to_numpy(std::move(lengths)));
}

using ColumnRequest = std::tuple<nb::bytes, nb::bytes, int, std::optional<Output>>;

nb::tuple parse_examples(Blobs::Arrays arrays, const std::vector<ColumnRequest>& requests) {
  const Blobs records(arrays);
  std::vector<ExampleColumn> columns;
  for (const auto& [context_key, list_key, kind, rows] : requests) {
    ExampleColumn& column = columns.emplace_back();
    column.context_key = as_string(context_key);
    column.list_key = as_string(list_key);
    column.kind = Kind(kind);
    column.counts.reserve(records.size());
    if (rows) column.rows = bytes_of(*rows);
    column.row_bytes = column.rows.size() / std::max<size_t>(records.size(), 1);
  }

  ExampleParser parser(columns, records.buffer.data());
  std::vector<int64_t> rows_with_other_keys;
  for_each_row_without_gil(records.size(), [&](size_t row) {
    if (parser.parse(records[row], row)) rows_with_other_keys.push_back(row);
  });

  nb::list results;
  for (ExampleColumn& column : columns)
    results.append(nb::make_tuple(column.rows_filled, to_numpy(std::move(column.counts)),
                                  to_numpy(std::move(column.values)), to_numpy(std::move(column.steps)),
                                  to_numpy(std::move(column.step_counts))));
  return nb::make_tuple(results, to_numpy(std::move(rows_with_other_keys)));
}

nb::tuple survey_examples(Blobs::Arrays arrays) {
  const Blobs records(arrays);
  Survey surveys[2];
  int64_t parsed = 0;
  for_each_row_without_gil(records.size(), [&](size_t row) {
    try {
      survey_example(records[row], surveys[0], surveys[1]);
      ++parsed;
    } catch (const BadData&) {  // Reported when the record is read for a batch.
    }
  });

  nb::list features;
  for (const bool is_list : {false, true})
    for (const auto& [key, seen] : surveys[is_list]) {
      const int64_t* commonest = std::max_element(seen.kinds, seen.kinds + 4);
      features.append(nb::make_tuple(nb::bytes(key.data(), key.size()), is_list,
                                     *commonest ? commonest - seen.kinds : seen.empty_kind, seen.records, seen.fewest,
                                     seen.most));
    }
  return nb::make_tuple(parsed, features);
}

auto tensor_headers(Blobs::Arrays arrays) {
  constexpr size_t kWidth = sizeof(TensorHeader) / sizeof(int64_t);
  const Blobs tensors(arrays);
  std::vector<int64_t> headers(tensors.size() * kWidth);
  for_each_row_without_gil(tensors.size(), [&](size_t row) {
    const TensorHeader header = read_tensor_header(tensors[row], tensors.buffer.data());
    std::memcpy(&headers[row * kWidth], &header, sizeof header);
  });
  return to_numpy(std::move(headers));
}

auto repeated_numbers(const nb::bytes& message, uint32_t number, int wire) {
  std::vector<uint64_t> values;
  for_each_number(as_span(message), number, Wire(wire), [&](uint64_t value) { values.push_back(value); });
  return to_numpy(std::move(values));
}

nb::list repeated_bytes(const nb::bytes& message, uint32_t number) {
  nb::list values;
  for_each_message(as_span(message), number,
                   [&](Bytes value) { values.append(nb::bytes(value.data(), value.size())); });
  return values;
}

}  // namespace

void bind_records(nb::module_& module) {
  module.def("masked_crc32c", [](const nb::bytes& data) { return masked_crc32c(as_span(data)); });
  module.def("scan_records", scan);
  module.def("scan_buffer", scan_buffer);
  module.def("unframe", unframe);
  module.def("parse_examples", parse_examples);
  module.def("survey_examples", survey_examples);
  module.def("tensor_headers", tensor_headers);
  module.def("repeated_numbers", repeated_numbers);
  module.def("repeated_bytes", repeated_bytes);
}

}  // namespace headrace
