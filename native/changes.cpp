// Checks a change against its image, finds room for the result, and hands over to the file that does the work.
#include <cmath>
#include <cstdio>

#include "changes_parts.h"

namespace headrace {
namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

// Two buffers take turns, so that a result can be the next input.
Canvas canvas_apart_from(const ImageView& image, size_t channels) {
  thread_local std::vector<uint8_t> first, second;
  const bool is_in_first = uintptr_t(image.data) - uintptr_t(first.data()) < first.size();
  return Canvas(is_in_first ? second : first, image.size, channels, image.sample_bytes);
}

void require_unit_range(const ImageView& image) {
  float lowest = INFINITY, highest = -INFINITY;
  for (size_t i = 0; i < pixels_of(image) * image.channels; ++i) {
    const float sample = sample_at<float>(image.data, i);
    if (std::isnan(sample)) lowest = highest = NAN;
    lowest = smaller(lowest, sample), highest = larger(highest, sample);
  }
  if (lowest >= -0.25f && highest <= 1.25f) return;
  char message[128];
  std::snprintf(message, sizeof message,
                "floats must be in [0, 1] for this op, not %.3g to %.3g. Put it before T.Normalize", lowest, highest);
  throw BadData(message);
}

}  // namespace

ImageView changed(const ImageView& image, const Change& change, Bytes fill) {
  const ChangeKind kind = change.kind;
  require(kind >= ChangeKind::kNone && kind <= ChangeKind::kRequireUnitRange, "there is no such change");
  if (kind == ChangeKind::kRequireUnitRange && image.sample_bytes == 4) require_unit_range(image);
  if (kind == ChangeKind::kNone || kind == ChangeKind::kRequireUnitRange) return image;
  if (kind < ChangeKind::kBlur)
    require(image.channels == 1 || image.channels == 3, "this change takes 1 or 3 channels");
  if ((kind == ChangeKind::kSaturation || kind == ChangeKind::kHue) && image.channels == 1) return image;
  if (kind == ChangeKind::kGrey) require(change.values[0] == 1 || change.values[0] == 3, "grey has 1 or 3 channels");
  const Canvas to = canvas_apart_from(image, kind == ChangeKind::kGrey ? size_t(change.values[0]) : image.channels);
  if (kind == ChangeKind::kWarp) {
    warp(image, change, fill, to);
  } else if (kind == ChangeKind::kBlur) {
    blur(image, change, to);
  } else if (kind >= ChangeKind::kSharpness && kind <= ChangeKind::kEqualize) {
    require(image.sample_bytes == 1, "this change takes only uint8");
    change_levels(image, change, to);
  } else {
    change_colours(image, change, to);
  }
  return to;
}

}  // namespace headrace
