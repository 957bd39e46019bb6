// libjpeg reports errors by longjmp, so no object with a destructor may live inside `attempt`.
#include <algorithm>
#include <csetjmp>
#include <cstdio>

#include "codecs.h"

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace headrace {
namespace {

// Each scan of a progressive file costs a pass over the image. Encoders write about ten.
constexpr int kMaxScans = 500;
// Chroma is interpolated from its neighbours, so the edge columns of a partial decode differ from a whole one.
constexpr int64_t kChromaMargin = 4;

constexpr size_t kPaddingBytes = 2;

class Decoder {
 public:
  explicit Decoder(Bytes file) : file_(file) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = on_message;
    progress_.progress_monitor = limit_scans;
  }
  ~Decoder() { jpeg_destroy_decompress(&info); }

  template <class Calls>
  void attempt(Calls&& calls) {
    if (setjmp(landing_)) throw BadData(std::string("the JPEG cannot be decoded: ") + message_);
    calls();
  }

  Size read_header(bool keep_exif) {
    attempt([&] {
      jpeg_create_decompress(&info);
      info.progress = &progress_;
      jpeg_mem_src(&info, file_.data(), file_.size());
      if (keep_exif) jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info, TRUE);
    });
    const Size size{info.image_height, info.image_width};
    require_within_limit(size);
    return size;
  }

  jpeg_decompress_struct info{};
  bool may_lack_end_marker = false;

 private:
  static Decoder& owner(j_common_ptr common) { return *static_cast<Decoder*>(common->client_data); }

  [[noreturn]] static void fail(j_common_ptr common) {
    common->err->format_message(common, owner(common).message_);
    std::longjmp(owner(common).landing_, 1);
  }

  // After these warnings libjpeg goes on with invented pixels.
  static void on_message(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    if (level >= 0) return;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
        code == JWRN_ARITH_BAD_CODE || code == JWRN_BOGUS_PROGRESSION ||
        (code == JWRN_JPEG_EOF && !owner(common).may_lack_end_marker))
      fail(common);
  }

  static void limit_scans(j_common_ptr common) {
    if (owner(common).info.input_scan_number <= kMaxScans) return;
    std::snprintf(owner(common).message_, JMSG_LENGTH_MAX, "it has more than %d scans", kMaxScans);
    std::longjmp(owner(common).landing_, 1);
  }

  Bytes file_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf landing_;
  char message_[JMSG_LENGTH_MAX] = {};
};

// Inks are stored inverted, as Adobe's programs write them and as Pillow assumes.
void cmyk_to_rgb(uint8_t* row, int64_t width, size_t channels) {
  for (int64_t x = 0; x < width; ++x) {
    const int white = row[4 * x + 3];
    for (int c = 0; c < 3; ++c) row[channels * x + c] = white - ((255 - row[4 * x + c]) * white + 127) / 255;
    if (channels == 4) row[4 * x + 3] = 255;
  }
}

J_COLOR_SPACE output_space(J_COLOR_SPACE stored, Mode mode) {
  if (stored == JCS_GRAYSCALE && channels_of(mode) == 1) return JCS_GRAYSCALE;
  if (mode == Mode::kIndex) throw BadData("a colour JPEG has no indices; decode it as RGB or GRAY");
  if (stored == JCS_CMYK || stored == JCS_YCCK) return JCS_CMYK;
  return mode == Mode::kRgba ? JCS_EXT_RGBA : JCS_RGB;
}

// libjpeg smooths a progressive image that lacks its last scans, and does it differently next to a cut.
bool is_smoothed(const jpeg_decompress_struct& info) {
  for (int component = 0; info.coef_bits && component < info.num_components; ++component)
    for (int coefficient = 1; coefficient < 10; ++coefficient)
      if (info.coef_bits[component][coefficient]) return true;
  return false;
}

}  // namespace

ImageHeader read_jpeg_header(Bytes file, bool with_orientation) {
  Decoder decoder(file);
  const Size size = decoder.read_header(with_orientation);
  for (auto* marker = decoder.info.marker_list; marker; marker = marker->next)
    if (marker->data_length > 6 && !std::memcmp(marker->data, "Exif\0\0", 6))
      return {size, exif_orientation({marker->data + 6, marker->data_length - 6})};
  return {size, 1};
}

ImageView decode_jpeg(Bytes file, Mode mode, int reduction, std::optional<Box> wanted) {
  thread_local std::vector<uint8_t> scratch;
  thread_local std::vector<JSAMPROW> row_pointers;

  Decoder decoder(file);
  auto& info = decoder.info;
  const Size size = decoder.read_header(false).reduced(reduction);
  const Box whole{0, 0, size.height, size.width}, box = wanted.value_or(whole);
  if (!box.inside(size)) throw std::out_of_range("the crop lies outside the JPEG");
  info.out_color_space = output_space(info.jpeg_color_space, mode);
  info.scale_num = 1;
  info.scale_denom = reduction;
  decoder.attempt([&] {
    // In a single Huffman scan, missing data has a warning of its own; a missing end marker loses nothing.
    decoder.may_lack_end_marker = !jpeg_has_multiple_scans(&info) && !info.arith_code;
    jpeg_start_decompress(&info);
  });

  // A file with no end marker may be cut short below the crop, which only decoding all of it can tell.
  const bool looks_complete = load<uint16_t>(file.last(2).data()) == 0xD9FF;
  // Before version 3, libjpeg-turbo leaves chroma unwritten in a reduced crop with sampling such as 4 x 2.
  const bool crops_wrongly = reduction > 1 && std::max(info.max_h_samp_factor, info.max_v_samp_factor) > 2;
  const Box rows = looks_complete && !is_smoothed(info) && !crops_wrongly ? box : whole;
  const int64_t margin = info.max_h_samp_factor > 1 ? kChromaMargin : 0;
  JDIMENSION left = std::max<int64_t>(0, rows.left - margin);
  JDIMENSION width = std::min(size.width, rows.left + rows.width + margin) - left;
  decoder.attempt([&] {
    if (width < size.width) jpeg_crop_scanline(&info, &left, &width);
    if (rows.top) jpeg_skip_scanlines(&info, rows.top);
  });

  Canvas canvas(scratch, {rows.height, width}, info.output_components, 1);
  JSAMPROW* lines = grown(row_pointers, rows.height);
  for (int64_t y = 0; y < rows.height; ++y) lines[y] = canvas.row(y);
  decoder.attempt([&] {
    for (int64_t y = 0; y < rows.height;) y += jpeg_read_scanlines(&info, lines + y, rows.height - y);
  });

  // An interrupted download may end in zeros, which decode without complaint, to grey.
  if (!looks_complete && !info.unread_marker && info.src->bytes_in_buffer > kPaddingBytes &&
      !memmem(info.src->next_input_byte, info.src->bytes_in_buffer, "\xFF\xD9", 2))
    throw BadData("the JPEG cannot be decoded: it has no end marker, so it is damaged");

  canvas.channels = channels_of(mode);
  for (int64_t y = 0; y < rows.height; ++y) {
    if (info.out_color_space == JCS_CMYK) cmyk_to_rgb(lines[y], width, mode == Mode::kRgba ? 4 : 3);
    if (mode == Mode::kGray && info.out_color_space != JCS_GRAYSCALE) rgb_to_gray(lines[y], width);
  }
  return canvas.crop({box.top - rows.top, box.left - left, box.height, box.width});
}

}  // namespace headrace
