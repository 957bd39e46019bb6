// The recipes of a chunk of images, as _ops/pixels.py notes them: a table for each thing that differs by image.
#pragma once

#include <nanobind/stl/variant.h>

#include "arrays.h"
#include "render.h"

namespace headrace {

template <class Row>
using Table = nb::ndarray<const int64_t, nb::shape<-1, sizeof(Row) / 8>, nb::c_contig, nb::device::cpu>;

// A table of one row stands for all images, as in NumPy.
template <class Row>
Row row_of(const Table<Row>& table, size_t row) {
  if (table.shape(0) == 1) row = 0;
  if (row >= table.shape(0)) throw std::invalid_argument("a table has too few rows");
  return load<Row>(reinterpret_cast<const uint8_t*>(table.data()) + row * sizeof(Row));
}

struct Header {
  Format format;
  int64_t orientation;
  Size size;
};

// A column of images: in one buffer, or each in an array of its own.
class Images {
 public:
  using Arrays = std::variant<Blobs::Arrays, std::vector<Input>>;

  explicit Images(Arrays arrays) : arrays_(std::move(arrays)), apart_(std::get_if<1>(&arrays_)) {
    if (!apart_) together_.emplace(std::get<0>(arrays_));
  }
  Images(const Images&) = delete;
  size_t size() const { return apart_ ? apart_->size() : together_->size(); }
  Bytes operator[](size_t row) const { return apart_ ? bytes_of(apart_->at(row)) : (*together_)[row]; }
  size_t spare_bytes(size_t row) const {
    return apart_ ? 0 : std::to_address(together_->buffer.end()) - std::to_address((*this)[row].end());
  }

 private:
  const Arrays arrays_;
  const std::vector<Input>* apart_;
  std::optional<Blobs> together_;
};

// Make and destroy it with the GIL. Its methods need none.
class Recipes {
 public:
  // Takes a `Pixels`.
  explicit Recipes(nb::handle pixels);

  size_t size() const { return images_.size(); }
  // What the rows have in common. Each thread fills in a copy of its own.
  Recipe blank() const { return blank_; }
  const Recipe& fill_in(Recipe& recipe, size_t row) const;
  // Whether all rows have raw pixels of one size, and the same recipe, which leaves them in place.
  bool are_only_stored() const;
  // One for each pass. `output_bytes` are those of all images together.
  std::vector<Store> stores(bool is_planar, size_t output_bytes) const;

 private:
  struct Changes {
    Table<Change> table;
    nb::bytes fill;
    Bytes fill_bytes;
  };
  struct Tables {
    std::optional<Table<Box>> boxes, windows, frames;
    std::optional<Table<Size>> resized;
    std::optional<Vector<uint8_t>> turns;
    std::vector<Changes> changes;
    nb::bytes fill;
    double divisor = 1;
    std::vector<float> mean, gain;
  };

  void add_pass(nb::handle pass);

  const Images images_;
  Table<Header> headers_;
  std::vector<Tables> tables_;
  Recipe blank_;
};

}  // namespace headrace
