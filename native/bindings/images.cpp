#include "codecs.h"
#include "inflate.h"
#include "mapped.h"
#include "recipes.h"
#include "sound_files.h"

namespace headrace {
namespace {

auto image_headers(Blobs::Arrays arrays, bool upright) {
  const Blobs files(arrays);
  std::vector<int64_t> headers(files.size() * sizeof(Header) / 8);
  share_rows_without_gil(files.size(), [&](size_t row) {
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
  const Recipes recipes(pixels);
  const OutputBlobs into(output_arrays);
  require_rows(into.size(), recipes.size());
  const bool is_planar = nb::cast<bool>(pixels.attr("is_planar"));
  WithoutGil released;
  share_loop(recipes.size(), [&](Loop& loop) {
    Recipe recipe = recipes.blank();
    std::vector<Store> stores = recipes.stores(is_planar, into.buffer.size());
    loop.for_each_row([&](size_t row) { render(recipes.fill_in(recipe, row), stores, into[row]); });
  });
}

auto check_jpegs(Blobs::Arrays arrays) {
  const Blobs files(arrays);
  std::vector<int64_t> verdicts(files.size());
  share_rows_without_gil(files.size(), [&](size_t row) {
    if (detect_format(files[row]) != Format::kJpeg) return;
    try {
      decode_jpeg(files[row], Mode::kRgb, 1, std::nullopt);
      verdicts[row] = identity_of(files[row]);
    } catch (const BadData&) {
      verdicts[row] = -1;
    }
  });
  return to_numpy(std::move(verdicts));
}

void remember_sound_jpegs(Vector<int64_t> identities) {
  WithoutGil released;
  for (const int64_t identity : std::span(identities.data(), identities.size()))
    if (identity > 0 && !is_known_as_sound(identity)) remember_as_sound(identity);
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
  module.def("check_jpegs", check_jpegs);
  module.def("remember_sound_jpegs", remember_sound_jpegs);
  module.def("tiled_jpeg", tiled_jpeg, "file"_a, nb::kw_only(), "tile_width"_a, "fewest_columns"_a, "most_bytes"_a);
  module.def("render_images", render_images);
}

}  // namespace headrace
