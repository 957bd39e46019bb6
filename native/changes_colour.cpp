// Brightness, contrast, saturation, hue and grey.
#include "changes_parts.h"

namespace headrace {

void change_colours(const ImageView& image, const Change& change, const Canvas& to) {
  with_sample_type(image, [&]<class Sample>(Sample) {
    const size_t pixels = pixels_of(image), channels = image.channels;
    const float value = change.values[0];
    const auto in = [&](size_t pixel, size_t c) { return sample_at<Sample>(image.data, pixel * channels + c); };
    float mean = 0;
    if (change.kind == ChangeKind::kContrast) {
      double sums[3] = {};
      for (size_t i = 0; i < pixels; ++i)
        for (size_t c = 0; c < channels; ++c) sums[c] += in(i, c);
      mean = mean_luma(sums, int(channels), pixels);
    }
    auto* out = reinterpret_cast<Sample*>(to.row(0));
    for (size_t i = 0; i < pixels; ++i) {
      const Sample grey = channels == 3 ? luma(in(i, 0), in(i, 1), in(i, 2)) : in(i, 0);
      if (change.kind == ChangeKind::kGrey) {
        for (size_t c = 0; c < to.channels; ++c) *out++ = grey;
      } else if (change.kind == ChangeKind::kHue) {
        const Rgb turned = with_hue_turned({float(in(i, 0)), float(in(i, 1)), float(in(i, 2))}, value);
        for (float level : {turned.red, turned.green, turned.blue}) *out++ = nearest_sample<Sample>(level);
      } else {
        const float other = change.kind == ChangeKind::kSaturation ? grey : mean;
        for (size_t c = 0; c < channels; ++c) *out++ = blended<Sample>(in(i, c), value, other);
      }
    }
  });
}

}  // namespace headrace
