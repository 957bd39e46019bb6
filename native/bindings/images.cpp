#include "codecs.h"
#include "inflate.h"
#include "mapped.h"
#include "recipes.h"

namespace headrace {
namespace {

auto image_headers(Blobs::Arrays arrays, bool upright) {
  const Blobs files(arrays);
  std::vector<int64_t> headers(files.size() * sizeof(Header) / 8);
  for_each_row_without_gil(files.size(), [&](size_t row) {
    const Format format = detect_format(files[row]);
    ImageHeader stored{{0, 0}, 1};
    if (format == Format::kJpeg) stored = read_jpeg_header(files[row], upright);
    if (format == Format::kPng) stored = read_png_header(files[row], upright);
    if (stored.orientation >= 5) std::swap(stored.size.height, stored.size.width);
    const Header header{format, stored.orientation, stored.size};
    std::memcpy(&headers[row * sizeof header / 8], &header, sizeof header);
  });
  return to_numpy(std::move(headers));
}

void render_images(nb::handle pixels, OutputBlobs::Arrays output_arrays) {
  Recipes recipes(pixels);
  const OutputBlobs into(output_arrays);
  require_rows(into.size(), recipes.size());
  std::vector<Store> stores = recipes.stores(nb::cast<bool>(pixels.attr("is_planar")), into.buffer.size());
  WithoutGil released;
  for_each_mapped_row(recipes.size(), [&](size_t row) { render(recipes.of(row), stores, into[row]); });
}

// The file with restart markers, which is itself if it had them, or None.
nb::object tiled_jpeg(const nb::bytes& file, int64_t tile_width, int64_t fewest_columns, size_t most_bytes) {
  const Bytes bytes = as_span(file);
  if (fewest_columns < 1) throw std::invalid_argument("there must be a column");
  const Tiling tiling = [&] {
    WithoutGil released;
    return tile_jpeg(bytes, tile_width, fewest_columns, most_bytes);
  }();
  if (tiling.was_tiled) return file;
  if (tiling.file.empty()) return nb::none();
  return nb::bytes(tiling.file.data(), tiling.file.size());
}

}  // namespace

void bind_images(nb::module_& module) {
  using namespace nb::literals;
  module.attr("MAX_PIXELS") = kMaxPixels;
  module.attr("HAS_ISAL") = has_isal();
  module.def("image_headers", image_headers);
  module.def("tiled_jpeg", tiled_jpeg, "file"_a, nb::kw_only(), "tile_width"_a, "fewest_columns"_a, "most_bytes"_a);
  module.def("render_images", render_images);
}

}  // namespace headrace
