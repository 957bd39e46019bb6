#include <algorithm>

#include "codecs.h"
#include "jpeg_scan.h"
#include "sound_files.h"

namespace headrace {
namespace {

constexpr size_t kPaddingBytes = 2;

// Turns the decoder to a smaller image that has only the surroundings of `box`, and moves that there.
bool try_narrowing(ScanReader& reader, JpegDecoder& decoder, Box& box, int reduction, bool reads_all) {
  if (!reader.try_opening(decoder, mcus_for(decoder.info, box, reduction), reads_all)) return false;
  box.top -= reader.top / reduction;
  box.left -= reader.left / reduction;
  return true;
}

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

// Without `looks_complete`, all rows are decoded.
ImageView pixels_in(JpegDecoder& decoder, Mode mode, int reduction, Box box, bool looks_complete) {
  thread_local std::vector<uint8_t> scratch;
  thread_local std::vector<JSAMPROW> row_pointers;

  auto& info = decoder.info;
  const Size size = Size{info.image_height, info.image_width}.reduced(reduction);
  info.out_color_space = output_space(info.jpeg_color_space, mode);
  info.scale_num = 1;
  info.scale_denom = reduction;
  decoder.attempt([&] {
    // In a single Huffman scan, missing data has a warning of its own; a missing end marker loses nothing.
    decoder.may_lack_end_marker = !jpeg_has_multiple_scans(&info) && !info.arith_code;
    jpeg_start_decompress(&info);
  });
  if (decoder.scan_reader) decoder.scan_reader->take_over(info);

  // Before version 3, libjpeg-turbo leaves chroma unwritten in a reduced crop with sampling such as 4 x 2.
  const bool crops_wrongly = reduction > 1 && std::max(info.max_h_samp_factor, info.max_v_samp_factor) > 2;
  const Box rows = looks_complete && !is_smoothed(info) && !crops_wrongly ? box : all_of(size);
  const int64_t margin = margin_of(info).width;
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

// The decoder has read the file's header. With `reads_all`, so are the codes that the box does not need.
ImageView decoded(JpegDecoder& decoder, Bytes file, Mode mode, int reduction, Box box, bool reads_all) {
  thread_local ScanReader reader;
  const bool is_plain = has_plain_scan(decoder.info);
  if (Box narrowed = box; is_plain && try_narrowing(reader, decoder, narrowed, reduction, reads_all)) {
    const ImageView image = pixels_in(decoder, mode, reduction, narrowed, true);
    if (reads_all) reader.read_rest();
    if (!reader.has_failed()) return image;
    decoder.scan_reader = nullptr;
    decoder.read_header(file);
  }
  // libjpeg is the judge of anything unusual. A file that lacks a marker may be cut short or damaged outside the crop,
  // which only decoding all of it can tell.
  const bool may_lack_restart = is_plain && decoder.info.restart_interval;
  const bool looks_complete = !may_lack_restart && load<uint16_t>(file.last(2).data()) == 0xD9FF;
  return pixels_in(decoder, mode, reduction, box, looks_complete && !reads_all);
}

}  // namespace

ImageHeader read_jpeg_header(Bytes file, bool with_orientation) {
  JpegDecoder decoder;
  if (with_orientation) decoder.keep(JPEG_APP0 + 1);
  const Size size = decoder.read_header(file);
  std::string_view exif, xmp;
  for (auto* marker = decoder.info.marker_list; marker; marker = marker->next) {
    const std::string_view text = as_text({marker->data, marker->data_length});
    if (exif.empty() && text.starts_with(kExifPrefix)) exif = text;
    if (xmp.empty() && text.starts_with("http://ns.adobe.com/xap/1.0/")) xmp = text;
  }
  return {size, orientation_in(exif, xmp)};
}

ImageView decode_jpeg(Bytes file, Mode mode, int reduction, std::optional<Box> wanted, bool verify) {
  JpegDecoder decoder;
  const Size stored = decoder.read_header(file).reduced(reduction);
  const Box box = wanted.value_or(all_of(stored));
  if (!box.inside(stored)) throw std::out_of_range("the crop lies outside the JPEG");
  // libjpeg reads all codes of a whole image anyway, and of a progressive one.
  const bool may_skip_codes = box.size() != stored && !decoder.info.progressive_mode;
  const uint64_t identity = verify && may_skip_codes ? identity_of(file) : 0;
  const bool reads_all = identity && !is_known_as_sound(identity);
  const ImageView image = decoded(decoder, file, mode, reduction, box, reads_all);
  if (reads_all) remember_as_sound(identity);
  return image;
}

}  // namespace headrace
