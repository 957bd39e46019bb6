#include "render.h"

#include "counters.h"

namespace headrace {
namespace {

// Widens 8-bit samples to 16: colours to the full range, indices as they are.
ImageView widen(const ImageView& image, Mode mode) {
  thread_local std::vector<uint8_t> scratch;
  const Canvas wide(scratch, image.size, image.channels, 2);
  const uint16_t factor = mode == Mode::kIndex ? 1 : 257;
  for (int64_t y = 0; y < image.size.height; ++y)
    for (size_t i = 0; i < image.row_bytes(); ++i) ((uint16_t*)wide.row(y))[i] = image.row(y)[i] * factor;
  return wide;
}

// libjpeg also has 3/8 and the like, but without SIMD they are slower than the next larger of these.
// The window has no say, or fusing a later crop would change pixels.
int draft_reduction(Size from, Size to) {
  for (const int reduction : {8, 4, 2})
    if (from.height / reduction >= to.height && from.width / reduction >= to.width) return reduction;
  return 1;
}

size_t bytes_in(Size size, const Recipe& recipe) {
  return size.height * size.width * recipe.channels * recipe.sample_bytes;
}

ImageView decode(Bytes file, const Geometry& geometry, const Recipe& recipe, int reduction, Box box) {
  const Timer timer(counters.decoding_seconds);
  counters.decoded_bytes += bytes_in(geometry.size, recipe);
  const Mode mode = recipe.mode.value();
  const bool upright = geometry.orientation == 1;
  const std::optional<Box> part = upright && !recipe.verify ? std::optional(box) : std::nullopt;
  ImageView image = geometry.format == Format::kPng ? decode_png(file, mode, recipe.sample_bytes, part)
                                                    : decode_jpeg(file, mode, reduction, part);
  if (!part) {
    if (!upright) image = turn_upright(image, geometry.orientation);
    if (image.size != geometry.size.reduced(reduction)) throw std::invalid_argument("the image has another size");
    image = image.crop(box);
  }
  if (image.sample_bytes < recipe.sample_bytes) image = widen(image, mode);
  if (image.pixel_bytes() != recipe.channels * recipe.sample_bytes)
    throw std::invalid_argument("the mode gives other pixels than the recipe says");
  return image;
}

ImageView raw_pixels(Bytes bytes, Size size, const Recipe& recipe) {
  const size_t stride = size.width * recipe.channels * recipe.sample_bytes;
  if (bytes.size() != size.height * stride) throw std::invalid_argument("the pixels do not fill their size");
  return {bytes.data(), size, stride, recipe.channels, recipe.sample_bytes};
}

ImageView with_slack(const ImageView& image) {
  thread_local std::vector<uint8_t> scratch;
  const Canvas copy(scratch, image.size, image.channels, image.sample_bytes);
  for (int64_t y = 0; y < image.size.height; ++y) std::memcpy(copy.row(y), image.row(y), image.row_bytes());
  return copy;
}

void require_consistent(const Geometry& geometry) {
  const auto& [format, orientation, size, box, resized, window, frame, turn] = geometry;
  for (const Size part : {size, box.size(), resized, window.size(), frame.size()})
    if (part.height < 1 || part.width < 1) throw BadData("the image has no pixels");
  if (format == Format::kOther && size == frame.size()) return;  // No step can need more memory than it has.
  require_within_limit(window.size());
  require_within_limit(frame.size());
}

}  // namespace

void render(Bytes bytes, size_t spare_bytes, const Geometry& geometry, const Recipe& recipe, Store& store,
            std::span<uint8_t> into) {
  thread_local Resizer resizer;
  const auto& [format, orientation, size, box, resized, window, frame, turn] = geometry;
  require_consistent(geometry);
  if (!box.inside(size) || !window.inside(resized)) throw std::out_of_range("a crop lies outside its image");
  if (into.size() != store.bytes_for(frame.size(), recipe.channels, recipe.sample_bytes))
    throw std::invalid_argument("the output has another size than the image");

  const bool resizes = resized != box.size(), is_raw = format == Format::kOther;
  const int reduction = recipe.draft && format == Format::kJpeg ? draft_reduction(box.size(), resized) : 1;
  const Box from = reduction == 1 ? box : after_rounding_up(box, size, orientation, reduction);
  const Box needed = resizes ? resizer.prepare(from, reduction, resized, window, recipe.resampling)
                             : Box{box.top + window.top, box.left + window.left, window.height, window.width};

  ImageView image =
      is_raw ? raw_pixels(bytes, size, recipe).crop(needed) : decode(bytes, geometry, recipe, reduction, needed);
  const uint8_t* end = image.row(image.size.height - 1) + image.row_bytes();
  const bool has_slack = !is_raw || bytes.data() + bytes.size() - end + spare_bytes >= kSlack;
  if (resizes) {
    const Timer timer(counters.resizing_seconds);
    image = resizer.run(has_slack ? image : with_slack(image));
  }
  if (!is_raw) counters.resized_bytes += bytes_in(resized, recipe);
  image = frame.inside(image.size) ? image.crop(frame) : pad(image, frame, recipe.border, recipe.fill);
  if (turn & kTransposed) image = transposed(image);
  store.write(image, turn & kMirrored, turn & kUpsideDown, into.data());
}

}  // namespace headrace
