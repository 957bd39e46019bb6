// The steps with which the GPU does one pass of a recipe.
#pragma once

#include "filter.h"
#include "layout.h"
#include "recipe.h"

namespace headrace {

class PlannedPass {
 public:
  explicit PlannedPass(const Pass& pass);

  // The part of its input that the result depends on.
  Box needed() const { return needed_; }
  // The layout's image must be that part.
  void add_to(Layout& layout) const;

 private:
  void add_resize(Layout& layout) const;

  const Pass& pass_;
  Box needed_;
  Resize resize_{};
  std::vector<int32_t> picks_;  // Of a nearest resize.
};

// Adds nothing if the box is the whole image.
void add_crop(Layout& layout, Box box);

// The CPU refuses such an image.
bool has_long_warp(const Recipe& recipe);

}  // namespace headrace
