#include "render.h"

#include "changes.h"
#include "codecs.h"
#include "counters.h"
#include "pad.h"
#include "resize.h"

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

size_t bytes_in(Size size, const Source& source) {
  return size.height * size.width * source.channels * source.sample_bytes;
}

ImageView decode(const Source& source, int reduction, Box box) {
  const Timer timer(counters.decoding_seconds);
  counters.decoded_bytes += bytes_in(source.size, source);
  const Mode mode = source.mode.value();
  const bool upright = source.orientation == 1;
  const bool is_png = source.format == Format::kPng;
  const bool is_whole = !upright || (is_png && source.checking == Checking::kAllOfEveryFile);
  const std::optional<Box> part = is_whole ? std::nullopt : std::optional(box);
  ImageView image = is_png ? decode_png(source.bytes, mode, source.sample_bytes, part)
                           : decode_jpeg(source.bytes, mode, reduction, part, source.checking != Checking::kNone);
  if (!part) {
    if (!upright) image = turn_upright(image, source.orientation);
    if (image.size != source.size.reduced(reduction)) throw std::invalid_argument("the image has another size");
    image = image.crop(box);
  }
  if (image.sample_bytes < source.sample_bytes) image = widen(image, mode);
  if (image.pixel_bytes() != source.channels * source.sample_bytes)
    throw std::invalid_argument("the mode gives other pixels than the recipe says");
  return image;
}

ImageView with_slack(const ImageView& image) {
  thread_local std::vector<uint8_t> scratch;
  const Canvas copy(scratch, image.size, image.channels, image.sample_bytes);
  for (int64_t y = 0; y < image.size.height; ++y) std::memcpy(copy.row(y), image.row(y), image.row_bytes());
  return copy;
}

bool is_mirrored_by_resize(const Pass& pass) {
  const bool mirrors_columns = (pass.turn & kMirrored) && !(pass.turn & kTransposed);
  return mirrors_columns && pass.resizes() && pass.frame == all_of(pass.window.size());
}

// Whether the way into a store has to mirror the image.
bool is_mirrored_by_store(const Pass& pass) { return (pass.turn & kMirrored) && !is_mirrored_by_resize(pass); }

// Does a pass's geometry up to its frame.
ImageView unframed(const Source& source, const Pass& pass, int reduction) {
  thread_local Resizer resizer;
  const bool is_raw = source.format == Format::kOther;
  const Box from = reduction == 1 ? pass.box : after_rounding_up(pass.box, source.size, source.orientation, reduction);
  const Box needed =
      pass.resizes() ? resizer.prepare(from, reduction, pass.resized, pass.window, pass.resampling) : pass.cropped();

  ImageView image = is_raw ? source.raw_pixels().crop(needed) : decode(source, reduction, needed);
  if (pass.resizes()) {
    const Timer timer(counters.resizing_seconds);
    const uint8_t* end = image.row(image.size.height - 1) + image.row_bytes();
    const bool has_slack = !is_raw || std::to_address(source.bytes.end()) - end + source.spare_bytes >= kSlack;
    if (is_mirrored_by_resize(pass)) resizer.mirror();
    image = resizer.run(has_slack ? image : with_slack(image));
  }
  if (!is_raw) counters.resized_bytes += bytes_in(pass.resized, source);
  return image;
}

// Does the rest, apart from the flips, which cost little on the way into a store.
ImageView framed(ImageView image, const Pass& pass) {
  image = pass.frame.inside(image.size) ? image.crop(pass.frame) : pad(image, pass.frame, pass.border, pass.fill);
  return pass.turn & kTransposed ? transposed(image) : image;
}

// A large padded copy would leave the CPU's cache before the store reads it.
bool is_padded_by_store(const ImageView& image, const Pass& pass) {
  constexpr size_t kLargeBytes = 1 << 19;
  const bool only_flips_follow = pass.edits.empty() && !(pass.turn & kTransposed);
  const bool is_large = pass.frame.height * pass.frame.width * image.pixel_bytes() >= kLargeBytes;
  return is_large && only_flips_follow && pass.border == Border::kConstant && !pass.frame.inside(image.size);
}

ImageView edited(const ImageView& image, const Pass& pass) {
  thread_local std::vector<uint8_t> scratch;
  thread_local Store as_it_is(false, 1, {}, {}, 0);
  const Canvas flipped(scratch, image.size, image.channels, image.sample_bytes);
  as_it_is.write(image, is_mirrored_by_store(pass), pass.turn & kUpsideDown, flipped.row(0));
  ImageView result = flipped;
  for (const auto& [change, fill] : pass.edits) result = changed(result, change, fill);
  return result;
}

void require_room(std::span<uint8_t> into, Size size, const ImageView& image, const Store& store) {
  if (into.size() != size.height * size.width * image.channels * store.sample_bytes_for(image))
    throw std::invalid_argument("the output has another size than the image");
}

Source source_of(const Canvas& canvas) {
  return {.bytes = {canvas.data, canvas.size.height * canvas.stride},
          .spare_bytes = kSlack,
          .format = Format::kOther,
          .orientation = 1,
          .size = canvas.size,
          .mode = std::nullopt,
          .draft = false,
          .checking = Checking::kNone,
          .channels = canvas.channels,
          .sample_bytes = canvas.sample_bytes};
}

}  // namespace

void store_only(const Source& source, Store& store, std::span<uint8_t> into) {
  const ImageView image = source.raw_pixels();
  require_room(into, image.size, image, store);
  store.write(image, false, false, into.data());
}

void render(const Recipe& recipe, std::span<Store> stores, std::span<uint8_t> into) {
  recipe.require_consistent();
  Source source = recipe.source;
  for (size_t index = 0; index < recipe.passes.size(); ++index) {
    const Pass& pass = recipe.passes[index];
    Store& store = stores[index];
    ImageView image = unframed(source, pass, index == 0 ? recipe.reduction() : 1);
    if (index + 1 == recipe.passes.size() && is_padded_by_store(image, pass)) {
      require_room(into, pass.frame.size(), image, store);
      store.write_padded(image, pass.frame, pass.fill, is_mirrored_by_store(pass), pass.turn & kUpsideDown,
                         into.data());
      return;
    }
    image = framed(image, pass);
    const bool is_edited = !pass.edits.empty();  // The flips come before the edits.
    if (is_edited) image = edited(image, pass);

    const size_t sample_bytes = store.sample_bytes_for(image);
    uint8_t* to = into.data();
    if (index + 1 < recipe.passes.size()) {
      thread_local std::vector<uint8_t> between[2];  // A pass reads one and writes the other.
      const Canvas canvas(between[index % 2], image.size, image.channels, sample_bytes);
      to = canvas.row(0);
      source = source_of(canvas);
    } else {
      require_room(into, image.size, image, store);
    }
    store.write(image, !is_edited && is_mirrored_by_store(pass), !is_edited && (pass.turn & kUpsideDown), to);
  }
}

}  // namespace headrace
