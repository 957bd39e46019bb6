#include "video.h"

#include <nanobind/stl/array.h>

#include "yuv.h"

namespace headrace {
namespace {

using GivenPlane = std::tuple<Input, size_t>;
// Its rows may lie apart, as those of a box in a larger image do.
using RgbImage = nb::ndarray<uint8_t, nb::shape<-1, -1, 3>, nb::device::cpu>;

Plane plane_of(const GivenPlane& given) { return {bytes_of(std::get<0>(given)), std::get<1>(given)}; }

void convert_frame(std::array<GivenPlane, 3> planes, std::tuple<size_t, bool, bool> layout,
                   std::array<int32_t, 7> matrix, uint32_t top, uint32_t left, RgbImage into) {
  if (into.size() == 0) return;
  const bool has_packed_pixels = into.stride(2) == 1 && (into.stride(1) == 3 || into.shape(1) == 1);
  if (!has_packed_pixels || into.stride(0) < 0) throw std::invalid_argument("the output's pixels are not packed");
  const auto [sample_bytes, halves_rows, halves_columns] = layout;
  const YuvFrame frame{.y = plane_of(planes[0]),
                       .u = plane_of(planes[1]),
                       .v = plane_of(planes[2]),
                       .sample_bytes = sample_bytes,
                       .halves_rows = halves_rows,
                       .halves_columns = halves_columns,
                       .matrix = {matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5], matrix[6]}};
  const Box box{top, left, int64_t(into.shape(0)), int64_t(into.shape(1))};
  WithoutGil released;
  yuv_to_rgb(frame, box, into.data(), into.stride(0));
}

}  // namespace

void bind_video(nb::module_& module) { module.def("yuv_to_rgb", convert_frame); }

}  // namespace headrace
