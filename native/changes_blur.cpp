// The Gaussian blur.
#include <cmath>

#include "changes_parts.h"

namespace headrace {

std::vector<float> blur_weights(float sigma, int64_t size) {
  if (!(sigma > 0) || size < 1 || size % 2 == 0)
    throw std::invalid_argument("a blur needs a sigma above 0 and an odd size");
  const auto bell = [=](double offset) { return std::exp(-offset * offset / (2.0 * sigma * sigma)); };
  double total = 1;
  for (int64_t offset = 1; offset <= size / 2; ++offset) total += 2 * bell(offset);
  std::vector<float> weights{float(1 / total)};
  for (int64_t offset = 1; offset <= size / 2 && bell(offset) / total > 1e-7; ++offset)
    weights.push_back(float(bell(offset) / total));
  return weights;
}

void blur(const ImageView& image, const Change& change, const Canvas& to) {
  const auto across = blur_weights(change.values[0], int64_t(confined(change.values[1], 0, 1 << 24)));
  const auto down = blur_weights(change.values[0], int64_t(confined(change.values[2], 0, 1 << 24)));
  const int32_t height = image.size.height, width = image.size.width;
  const size_t channels = image.channels;
  std::vector<float> line(width * channels);
  with_sample_type(image, [&]<class Sample>(Sample) {
    auto* out = reinterpret_cast<Sample*>(to.row(0));
    for (int32_t y = 0; y < height; ++y) {
      for (size_t i = 0; i < line.size(); ++i)
        line[i] = blurred(down.data(), down.size() - 1, [&](int32_t offset) {
          return float(sample_at<Sample>(image.row(mirrored_inside(y + offset, height)), i));
        });
      for (int32_t x = 0; x < width; ++x)
        for (size_t c = 0; c < channels; ++c) {
          const auto at = [&](int32_t offset) { return line[mirrored_inside(x + offset, width) * channels + c]; };
          *out++ = nearest_sample<Sample>(blurred(across.data(), across.size() - 1, at));
        }
    }
  });
}

}  // namespace headrace
