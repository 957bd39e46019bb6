#pragma once

#include <algorithm>

#include "image.h"
#include "mapped.h"

namespace headrace {

// The rows of a crop from a cache are too short and far apart for the CPU to foresee.
class RowsAhead {
 public:
  explicit RowsAhead(const ImageView& image) : image_(image) {}
  void fetch_past(int64_t y) {
    for (; next_ < std::min<int64_t>(y + kPrefetchRows, image_.size.height); ++next_)
      for (size_t x = 0; x < image_.row_bytes(); x += 64) __builtin_prefetch(image_.row(next_) + x);
  }

 private:
  const ImageView image_;
  int64_t next_ = 0;
};

}  // namespace headrace
