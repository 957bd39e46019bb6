#include <nanobind/stl/variant.h>

#include "arrays.h"
#include "inflate.h"
#include "mapped.h"
#include "render.h"

namespace headrace {
namespace {

template <class Row>
using Table = nb::ndarray<const int64_t, nb::shape<-1, sizeof(Row) / 8>, nb::c_contig, nb::device::cpu>;

struct Header {
  Format format;
  int64_t orientation;
  Size size;
};

// A table of one row stands for all images, as in NumPy.
template <class Row>
Row row_of(const Table<Row>& table, size_t row) {
  if (table.shape(0) == 1) row = 0;
  if (row >= table.shape(0)) throw std::invalid_argument("a table has too few rows");
  return load<Row>(reinterpret_cast<const uint8_t*>(table.data()) + row * sizeof(Row));
}

template <class Row>
Row row_or(const std::optional<Table<Row>>& table, size_t row, Row otherwise) {
  return table ? row_of<Row>(*table, row) : otherwise;
}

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

// A column of images: in one buffer, or each in an array of its own.
class Images {
 public:
  using Arrays = std::variant<Blobs::Arrays, std::vector<Input>>;

  explicit Images(const Arrays& arrays) : apart_(std::get_if<1>(&arrays)) {
    if (!apart_) together_.emplace(std::get<0>(arrays));
  }
  size_t size() const { return apart_ ? apart_->size() : together_->size(); }
  Bytes operator[](size_t row) const { return apart_ ? bytes_of((*apart_)[row]) : (*together_)[row]; }
  size_t spare_bytes(size_t row) const {
    return apart_ ? 0 : std::to_address(together_->buffer.end()) - std::to_address((*this)[row].end());
  }

 private:
  const std::vector<Input>* apart_;
  std::optional<Blobs> together_;
};

void render_images(const Images::Arrays& arrays, OutputBlobs::Arrays output_arrays, Table<Header> headers,
                   std::optional<int> mode, bool draft, bool verify, size_t channels, size_t sample_bytes,
                   std::optional<Table<Box>> boxes, std::optional<Table<Size>> resized, int interpolation,
                   bool antialias, bool align_corners, std::optional<Table<Box>> windows,
                   std::optional<Table<Box>> frames, int border, const nb::bytes& fill,
                   std::optional<Vector<uint8_t>> turns, bool planar, double divisor, const std::vector<float>& mean,
                   const std::vector<float>& gain) {
  const Images images(arrays);
  const OutputBlobs into(output_arrays);
  require_rows(into.size(), images.size());
  if (turns) require_rows(turns->size(), images.size());
  require_rows(gain.size(), mean.size());
  const Recipe recipe{.mode = mode ? std::optional(Mode(*mode)) : std::nullopt,
                      .draft = draft,
                      .verify = verify,
                      .channels = channels,
                      .sample_bytes = sample_bytes,
                      .resampling = {Interpolation(interpolation), antialias, align_corners},
                      .border = Border(border),
                      .fill = {fill.c_str(), fill.c_str() + fill.size()}};
  Store store(planar, divisor, mean, gain, into.buffer.size());

  WithoutGil released;
  for_each_mapped_row(images.size(), [&](size_t row) {
    const Header header = row_of<Header>(headers, row);
    Geometry geometry{
        header.format, int(header.orientation), header.size, {}, {}, {}, {}, turns ? (*turns)(row) : uint8_t(0)};
    geometry.box = row_or(boxes, row, all_of(geometry.size));
    geometry.resized = row_or(resized, row, geometry.box.size());
    geometry.window = row_or(windows, row, all_of(geometry.resized));
    geometry.frame = row_or(frames, row, all_of(geometry.window.size()));
    render(images[row], images.spare_bytes(row), geometry, recipe, store, into[row]);
  });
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
  module.def("render_images", render_images, "images"_a, "into"_a, nb::kw_only(), "headers"_a, "mode"_a.none(),
             "draft"_a, "verify"_a, "channels"_a, "sample_bytes"_a, "boxes"_a.none(), "resized"_a.none(),
             "interpolation"_a, "antialias"_a, "align_corners"_a, "windows"_a.none(), "frames"_a.none(), "border"_a,
             "fill"_a, "turns"_a.none(), "planar"_a, "divisor"_a, "mean"_a, "gain"_a);
}

}  // namespace headrace
