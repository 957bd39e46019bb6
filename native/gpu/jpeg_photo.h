// The host's share of decoding a JPEG on the GPU: it reads the header, and copies the codes without their stuffing.
#pragma once

#include "kernels/photo.h"
#include "layout.h"
#include "recipe.h"

namespace headrace {

class JpegPhoto {
 public:
  // Adds a `Photo` for the `needed` pixels of the upright image, unless it refuses the file. It refuses whatever
  // libjpeg might, so that the CPU is the judge of all damage.
  Refusal add_to(Layout& layout, const Source& source, Box needed);

  uint64_t offset() const { return offset_; }
  uint64_t most_bulk_bytes() const;

  // Appends the bulk to the head at `program`. Returns the program's length, or 0 if the markers are not all in place.
  uint64_t write_bulk(uint8_t* program, uint64_t head_bytes) const;

 private:
  bool is_needed(const Photo& photo, int64_t first_mcu, int64_t end_mcu) const;

  uint64_t offset_;
  Bytes scan_;
  int64_t segments_, interval_;
  int64_t end_mcu_;  // Codes are checked at least as far as the CPU would read them.
  bool checks_all_;
};

}  // namespace headrace
