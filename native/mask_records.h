// The masks of one sample's instances, as records of 32-bit words. _ops/mask_records.py describes the layout.
#pragma once

#include "image.h"

namespace headrace {

enum class MaskKind : uint32_t { kPolygons, kPolygonsInShares, kColumnRuns, kRowRuns, kMove };

// Takes (x, y) to (xx * x + xy * y + x0, yx * x + yy * y + y0).
struct Affine {
  double xx = 1, xy = 0, x0 = 0, yx = 0, yy = 1, y0 = 0;

  double x_of(double x, double y) const { return xx * x + xy * y + x0; }
  double y_of(double x, double y) const { return yx * x + yy * y + y0; }
  Affine after(const Affine& first) const;
  Affine inverse() const;
};

// What one op did to an image of this size.
struct Move {
  Affine forward;
  double height, width;
};

// Reads little-endian words, and throws `BadData` past their end.
class Words {
 public:
  explicit Words(Bytes bytes) : rest_(bytes) {}
  bool are_left() const { return !rest_.empty(); }
  Bytes rest() const { return rest_; }
  Bytes take(size_t words);
  uint32_t next() { return load<uint32_t>(take(1).data()); }

 private:
  Bytes rest_;
};

struct Instance {
  Bytes moves;   // The records of its moves, in their order.
  Bytes record;  // Its own, whole.
  MaskKind kind;
  Bytes body;

  std::vector<Move> all_moves() const;
};

Instance next_instance(Words& words);

// Checks the masks of a sample whose image has this size, and returns their number.
size_t count_masks(Bytes sample, Size image);

// Appends the instance, with these moves after those that it has.
void append_moved(const Instance& instance, std::span<const Move> moves, std::vector<uint8_t>& to);

// Appends the record of one mask of height x width bytes.
void append_row_runs(Bytes mask, Size size, std::vector<uint8_t>& to);

}  // namespace headrace
