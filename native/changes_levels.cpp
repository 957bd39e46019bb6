// The changes that take only uint8.
#include "changes_parts.h"

namespace headrace {

void change_levels(const ImageView& image, const Change& change, const Canvas& to) {
  const auto [height, width] = image.size;
  const int64_t channels = image.channels, samples = height * width * channels;
  const float value = change.values[0];
  if (change.kind == ChangeKind::kSharpness) {
    for (int64_t y = 0; y < height; ++y)
      for (int64_t i = 0; i < width * channels; ++i) {
        uint8_t other = image.row(y)[i];
        if (y > 0 && y < height - 1 && i >= channels && i < (width - 1) * channels) {
          int32_t around = 0;
          for (int64_t row = y - 1; row <= y + 1; ++row)
            around += image.row(row)[i - channels] + image.row(row)[i] + image.row(row)[i + channels];
          other = smoothed(other, around);
        }
        to.row(y)[i] = blended<uint8_t>(image.row(y)[i], value, other);
      }
    return;
  }
  for (int64_t c = 0; c < channels; ++c) {
    uint32_t counts[256] = {};
    uint8_t table[256];
    for (int64_t i = c; i < samples; i += channels) ++counts[image.data[i]];
    for (int level = 0; level < 256; ++level)
      table[level] = change.kind == ChangeKind::kPosterize ? posterized(level, int(confined(value, 0, 8)))
                                                           : solarized(level, int(confined(value, 0, 256)));
    if (change.kind == ChangeKind::kAutocontrast) autocontrast_table(counts, table);
    if (change.kind == ChangeKind::kEqualize) equalize_table(counts, table);
    for (int64_t i = c; i < samples; i += channels) to.row(0)[i] = table[image.data[i]];
  }
}

}  // namespace headrace
