// The host's half of the GPU's renderer: it turns a recipe for uint8 pixels into a program.
#pragma once

#include "jpeg_photo.h"

namespace headrace {

struct Painting {
  Box box;
  Bytes values;  // One pixel of the result's dtype, or all of the box's.
};

// What follows the recipe.
struct Ending {
  Bytes table;  // For each of 256 levels, each channel's value.
  size_t value_bytes;
  bool is_planar;
  std::vector<Painting> paintings;
};

// A program whose size is known, and whose bulk has not been copied yet. It refers to the recipe's source.
class PlannedProgram {
 public:
  // The GPU does all of the recipe, unless `refusal` says why not. `most_bytes` limits the program with its scratch.
  PlannedProgram(const Recipe& recipe, const Ending& ending, uint64_t most_bytes);
  // The CPU renders an image of this size into the program's bulk, and the GPU does only the ending.
  PlannedProgram(Size size, size_t channels, const Ending& ending);

  Refusal refusal() const { return refusal_; }
  const Layout& layout() const { return layout_; }
  bool has_photo() const { return photo_.has_value(); }
  uint64_t most_bytes() const { return layout_.head().size() + most_bulk_bytes_; }

  // Returns the program's length, or 0 if it has to refuse the image after all.
  uint64_t write(uint8_t* to);

 private:
  Refusal add_source(const Source& source, Box needed);
  uint64_t add_ending(const Ending& ending);

  Layout layout_;
  Refusal refusal_ = Refusal::kNone;
  std::optional<JpegPhoto> photo_;
  std::optional<ImageView> raw_pixels_;
  uint64_t most_bulk_bytes_ = 0;
};

}  // namespace headrace
