#include "instances.h"

#include "mask_drawing.h"
#include "pad.h"
#include "recipes.h"

namespace headrace {
namespace {

using MovesByRow = nb::ndarray<const double, nb::shape<-1, -1, sizeof(Move) / 8>, nb::c_contig, nb::device::cpu>;
using Planes = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

auto count_all_masks(Blobs::Arrays arrays, Table<Size> sizes) {
  const Blobs samples(arrays);
  std::vector<int64_t> counts(samples.size());
  {
    WithoutGil released;
    for_each_mapped_row(samples.size(),
                        [&](size_t row) { counts[row] = count_masks(samples[row], row_of<Size>(sizes, row)); });
  }
  return to_numpy(std::move(counts));
}

auto move_masks(Blobs::Arrays arrays, MovesByRow moves, Vector<bool> kept) {
  const Blobs samples(arrays);
  require_rows(moves.shape(0), samples.size());
  std::vector<uint8_t> moved;
  std::vector<int64_t> lengths(samples.size());
  {
    WithoutGil released;
    size_t number = 0;
    for_each_mapped_row(samples.size(), [&](size_t row) {
      const std::span own_moves(reinterpret_cast<const Move*>(moves.data()) + row * moves.shape(1), moves.shape(1));
      const size_t start = moved.size();
      for (Words words(samples[row]); words.are_left(); ++number) {
        const Instance instance = next_instance(words);
        if (number >= kept.size()) throw std::invalid_argument("there are more masks than verdicts");
        if (kept(number)) append_moved(instance, own_moves, moved);
      }
      lengths[row] = moved.size() - start;
    });
  }
  return std::tuple(to_numpy(std::move(moved)), to_numpy(std::move(lengths)));
}

void draw_masks(Blobs::Arrays arrays, Table<Size> sizes, OutputBlobs::Arrays output_arrays) {
  const Blobs samples(arrays);
  const OutputBlobs into(output_arrays);
  require_rows(into.size(), samples.size());
  share_rows_without_gil(samples.size(), [&](size_t row) {
    const Size size = row_of<Size>(sizes, row);
    require_within_limit(size);
    const int64_t area = size.height * size.width;
    int64_t start = 0;
    for (Words words(samples[row]); words.are_left(); start += area)
      draw_mask(next_instance(words), size, checked_subspan(into[row], start, area).data());
  });
}

auto runs_of_masks(Planes masks) {
  const Size size{int64_t(masks.shape(1)), int64_t(masks.shape(2))};
  const size_t area = size.height * size.width;
  std::vector<uint8_t> records;
  {
    WithoutGil released;
    for (size_t index = 0; index < masks.shape(0); ++index)
      append_row_runs({masks.data() + index * area, area}, size, records);
  }
  return to_numpy(std::move(records));
}

// `firsts` has the number of each canvas's first tile, and then the number of tiles.
void paste_tiles(Blobs::Arrays tile_arrays, Table<Box> places, Vector<int64_t> firsts, nb::bytes fill, int64_t width,
                 OutputBlobs::Arrays canvas_arrays) {
  const Blobs tiles(tile_arrays);
  const OutputBlobs canvases(canvas_arrays);
  require_rows(firsts.size(), canvases.size() + 1);
  const Bytes pixel = as_span(fill);
  if (width < 1 || pixel.empty()) throw std::invalid_argument("a canvas needs pixels");
  const size_t stride = width * pixel.size();
  share_rows_without_gil(canvases.size(), [&](size_t row) {
    const std::span<uint8_t> canvas = canvases[row];
    const Size size{int64_t(canvas.size() / stride), width};
    fill_pixels(pixel, size.height * width, canvas.data());
    for (int64_t index = firsts(row); index < firsts(row + 1); ++index) {
      if (size_t(index) >= tiles.size()) throw std::out_of_range("there is no such tile");
      const Box place = row_of<Box>(places, index);
      const size_t tile_stride = place.width * pixel.size();
      if (place.width < 1 || !place.inside(size) || tiles[index].size() != place.height * tile_stride)
        throw std::invalid_argument("a tile does not fit its place");
      uint8_t* corner = canvas.data() + place.top * stride + place.left * pixel.size();
      for (int64_t y = 0; y < place.height; ++y)
        std::memcpy(corner + y * stride, tiles[index].data() + y * tile_stride, tile_stride);
    }
  });
}

}  // namespace

void bind_instances(nb::module_& module) {
  module.def("count_masks", count_all_masks);
  module.def("move_masks", move_masks);
  module.def("draw_masks", draw_masks);
  module.def("runs_of_masks", runs_of_masks);
  module.def("paste_tiles", paste_tiles);
}

}  // namespace headrace
