// Takes the polygons out of COCO's JSON. They are most of its text, and would take gigabytes as Python objects.
#pragma once

#include "common.h"

namespace headrace {

struct TakenPolygons {
  // The same JSON, with `"packed polygons":N` in place of each segmentation that became record N.
  std::vector<uint8_t> rest;
  // End to end, in the form of mask_records.h.
  std::vector<uint32_t> records;
  std::vector<int64_t> record_bytes;
};

// Takes only lists of lists of pairs of plain decimals. All else stays, for Python to read or to refuse.
TakenPolygons take_polygons(Bytes json);

}  // namespace headrace
