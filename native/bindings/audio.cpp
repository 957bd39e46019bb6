#include "audio.h"

#include <nanobind/stl/array.h>

#include "arrays.h"
#include "libflac.h"

namespace headrace {
namespace {

constexpr int64_t kLatestStart = int64_t(1) << 48;

auto audio_headers(const Libsndfile& library, const Blobs::Arrays& arrays) {
  const Blobs files(arrays);
  std::vector<int64_t> headers(4 * files.size());
  share_rows_without_gil(files.size(), [&](size_t row) {
    const AudioHeader header = audio_header(library, files[row]);
    std::ranges::copy(std::array{int64_t(header.format), header.rate, header.channels, header.length},
                      headers.begin() + 4 * row);
  });
  return to_numpy(std::move(headers));
}

void decode_sounds(const Libsndfile& library, const Blobs::Arrays& arrays, const Vector<int64_t>& starts, bool mono,
                   const OutputBlobs::Arrays& output_arrays) {
  const Blobs files(arrays);
  const OutputBlobs outputs(output_arrays);
  require_rows(starts.size(), files.size());
  require_rows(outputs.size(), files.size());
  share_rows_without_gil(files.size(), [&](size_t row) {
    const std::span<uint8_t> bytes = outputs[row];
    if (starts(row) < 0 || starts(row) > kLatestStart) throw std::out_of_range("a start lies outside its sound");
    if (reinterpret_cast<uintptr_t>(bytes.data()) % alignof(float)) throw std::invalid_argument("a row is unaligned");
    const std::span into(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float));
    decode_audio(library, files[row], starts(row), mono, into);
  });
}

}  // namespace

void bind_audio(nb::module_& module) {
  module.def("audio_headers", audio_headers);
  module.def("decode_sounds", decode_sounds);
  module.def("uses_libflac", uses_libflac);
  module.def("allow_libflac", allow_libflac);
}

}  // namespace headrace
