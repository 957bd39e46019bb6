#include "arrays.h"
#include "coco_polygons.h"

namespace headrace {
namespace {

nb::tuple taken_polygons(nb::bytes json) {
  const Bytes text = as_span(json);
  TakenPolygons taken;
  {
    WithoutGil released;
    taken = take_polygons(text);
  }
  return nb::make_tuple(nb::bytes(taken.rest.data(), taken.rest.size()), to_numpy(std::move(taken.records)),
                        to_numpy(std::move(taken.record_bytes)));
}

}  // namespace

void bind_annotations(nb::module_& module) { module.def("take_polygons", taken_polygons); }

}  // namespace headrace
