// libpng reports errors by longjmp, so no object with a destructor may live inside `attempt`.
#include <png.h>

#include <cstdio>

#include "codecs.h"
#include "png_rows.h"

namespace headrace {
namespace {

class Decoder {
 public:
  explicit Decoder(Bytes file)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, const char*) {})),
        info(png_create_info_struct(png)),
        unread_(file) {
    if (!info) throw std::bad_alloc();
  }
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  template <class Calls>
  void attempt(Calls&& calls) {
    if (setjmp(png_jmpbuf(png))) throw BadData(std::string("the PNG cannot be decoded: ") + message_);
    calls();
  }

  Size read_header() {
    attempt([&] {
      png_set_read_fn(png, this, read);
      // Profiles and text do not change the stored pixels, and may inflate to megabytes.
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "iCCP\0zTXt\0iTXt", 3);
      png_read_info(png, info);
    });
    const Size size{png_get_image_height(png, info), png_get_image_width(png, info)};
    require_within_limit(size);
    return size;
  }

  png_structp png;
  png_infop info;

 private:
  static void fail(png_structp png, const char* message) {
    auto& self = *static_cast<Decoder*>(png_get_error_ptr(png));
    std::snprintf(self.message_, sizeof self.message_, "%s", message);
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep into, size_t size) {
    Bytes& unread = static_cast<Decoder*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, "the file ends early");
    std::memcpy(into, unread.data(), size);
    unread = unread.subspan(size);
  }

  Bytes unread_;
  char message_[200] = {};
};

void ask_for_colours(png_structp png, bool stored_in_colour, Mode mode, size_t sample_bytes) {
  png_set_expand(png);
  if (sample_bytes == 2) png_set_expand_16(png);
  if (sample_bytes == 1) png_set_scale_16(png);
  if (mode != Mode::kGray && !stored_in_colour) png_set_gray_to_rgb(png);
  if (mode == Mode::kRgba) png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
  if (mode != Mode::kRgba) png_set_strip_alpha(png);
}

bool is_stored_as(Mode mode, int type) {
  if (mode == Mode::kIndex) return true;
  return type == (mode == Mode::kRgb    ? PNG_COLOR_TYPE_RGB
                  : mode == Mode::kRgba ? PNG_COLOR_TYPE_RGBA
                                        : PNG_COLOR_TYPE_GRAY);
}

}  // namespace

ImageHeader read_png_header(Bytes file, bool with_orientation) {
  Decoder decoder(file);
  const Size size = decoder.read_header();
  return {size, with_orientation ? png_orientation(file) : 1};
}

ImageView decode_png(Bytes file, Mode mode, size_t sample_bytes, std::optional<Box> wanted) {
  thread_local std::vector<uint8_t> scratch;

  Decoder decoder(file);
  png_structp png = decoder.png;
  const Size size = decoder.read_header();
  const int type = png_get_color_type(png, decoder.info), depth = png_get_bit_depth(png, decoder.info);
  if (mode == Mode::kIndex && type != PNG_COLOR_TYPE_PALETTE && type != PNG_COLOR_TYPE_GRAY)
    throw BadData("only palette and grey PNGs have indices; decode this one as RGB or GRAY");
  if (mode == Mode::kIndex && depth == 16 && sample_bytes == 1)
    throw BadData("the indices of a 16-bit PNG need dtype='uint16'");

  const Box box = wanted.value_or(Box{0, 0, size.height, size.width});
  if (!box.inside(size)) throw std::invalid_argument("the image has another size");
  // Stopping early must not hide damage further down, so a file in any doubt is left to libpng, to its end.
  const bool interlaced = png_get_interlace_type(png, decoder.info) != PNG_INTERLACE_NONE;
  const std::vector<Bytes> data = interlaced ? std::vector<Bytes>() : intact_png_data(file);
  int64_t rows = data.empty() ? size.height : box.top + box.height;
  if (!data.empty() && depth == 8 && is_stored_as(mode, type)) {
    if (const auto image = decode_png_rows(data, size, channels_of(mode), box)) return *image;
    rows = size.height;
  }

  int passes = 0;
  decoder.attempt([&] {
    if (mode == Mode::kIndex) png_set_packing(png);
    if (mode != Mode::kIndex) ask_for_colours(png, type & PNG_COLOR_MASK_COLOR, mode, sample_bytes);
    if (sample_bytes == 2) png_set_swap(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, decoder.info);
  });

  Canvas canvas(scratch, {rows, size.width}, png_get_channels(png, decoder.info),
                png_get_bit_depth(png, decoder.info) / 8);
  decoder.attempt([&] {
    for (int pass = 0; pass < passes; ++pass)
      for (int64_t y = 0; y < rows; ++y) png_read_row(png, canvas.row(y), nullptr);
  });

  const bool needs_gray = canvas.channels != channels_of(mode);
  for (int64_t y = box.top; needs_gray && y < rows; ++y)
    sample_bytes == 1 ? rgb_to_gray(canvas.row(y), size.width) : rgb_to_gray((uint16_t*)canvas.row(y), size.width);
  canvas.channels = channels_of(mode);
  return canvas.crop(box);
}

}  // namespace headrace
