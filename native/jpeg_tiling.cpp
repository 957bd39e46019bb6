// Writes a JPEG's coefficients again, with restart markers.
#include <algorithm>

#include "codecs.h"
#include "jpeg_scan.h"
#include "jpeg_segments.h"

namespace headrace {
namespace {

// Encodes into a buffer of a fixed size, and fails if that is too small.
class Encoder : public JpegCodec<jpeg_compress_struct> {
 public:
  explicit Encoder(std::span<uint8_t> into) : into_(into) {
    attempt([&] { jpeg_create_compress(&info); });
    info.dest = &destination_;
    destination_ = {into.data(), into.size(), [](j_compress_ptr) {}, is_full, [](j_compress_ptr) {}};
  }
  size_t size() const { return into_.size() - destination_.free_in_buffer; }

 private:
  static boolean is_full(j_compress_ptr info) {
    ERREXIT(info, JERR_BUFFER_SIZE);
    return FALSE;
  }

  std::span<uint8_t> into_;
  jpeg_destination_mgr destination_;
};

// Returns the size, or 0 if it does not fit or libjpeg cannot write such a file.
size_t encode(JpegDecoder& source, jvirt_barray_ptr* coefficients, int64_t interval, std::span<uint8_t> into) try {
  Encoder encoder(into);
  auto& info = encoder.info;
  encoder.attempt([&] {
    jpeg_copy_critical_parameters(&source.info, &info);
    info.optimize_coding = TRUE;
    info.restart_interval = interval;
    info.write_JFIF_header = info.write_Adobe_marker = FALSE;  // The source's own are copied.
    jpeg_write_coefficients(&info, coefficients);
    for (auto* marker = source.info.marker_list; marker; marker = marker->next)
      jpeg_write_marker(&info, marker->marker, marker->data, marker->data_length);
    jpeg_finish_compress(&info);
  });
  return encoder.size();
} catch (const BadData&) {
  return 0;
}

// Such a file holds further images, at offsets that its header gives.
bool is_multi_picture(const jpeg_decompress_struct& info) {
  for (auto* marker = info.marker_list; marker; marker = marker->next)
    if (marker->marker == JPEG_APP0 + 2 && marker->data_length >= 4 && !std::memcmp(marker->data, "MPF", 4))
      return true;
  return false;
}

// Null if libjpeg refuses a marker after the scan, which decoding never reads.
jvirt_barray_ptr* coefficients_of(JpegDecoder& source) try {
  jvirt_barray_ptr* coefficients = nullptr;
  source.may_lack_end_marker = true;
  source.attempt([&] { coefficients = jpeg_read_coefficients(&source.info); });
  return coefficients;
} catch (const BadData&) {
  return nullptr;
}

std::vector<uint8_t> pixels_of(Bytes file) {
  const ImageView image = decode_jpeg(file, Mode::kRgb, 1, std::nullopt);
  std::vector<uint8_t> pixels(image.size.height * image.row_bytes());
  for (int64_t y = 0; y < image.size.height; ++y)
    std::memcpy(&pixels[y * image.row_bytes()], image.row(y), image.row_bytes());
  return pixels;
}

}  // namespace

Tiling tile_jpeg(Bytes file, int64_t tile_width, int64_t fewest_columns, size_t most_bytes) {
  JpegDecoder source;
  source.keep(JPEG_COM);
  for (int application = 0; application < 16; ++application) source.keep(JPEG_APP0 + application);
  source.read_header(file);
  const auto [down, across] = mcu_counts(source.info);
  const int64_t mcu_width = mcu_size(source.info).width;
  const int64_t widest = across / fewest_columns, present = source.info.restart_interval;
  // Markers that are not all in place make the decoder read the whole file for each crop.
  if (has_plain_scan(source.info) && present && present <= widest &&
      segment_ends(source.unread(), (down * across + present - 1) / present))
    return {.was_tiled = true, .file = {}};

  const std::vector<uint8_t> pixels = pixels_of(file);  // Fails on damage, which a new encoding would hide.
  jvirt_barray_ptr* const coefficients = is_multi_picture(source.info) ? nullptr : coefficients_of(source);
  const Bytes trailer = source.unread();
  if (!coefficients || most_bytes <= trailer.size()) return {};

  std::vector<uint8_t> tiled(most_bytes - trailer.size() + 1);  // libjpeg calls a buffer full when it just fits.
  for (int64_t interval = std::max<int64_t>(std::min(tile_width / mcu_width, widest), 1); interval <= widest;
       interval *= 2) {
    const size_t size = encode(source, coefficients, interval, tiled);
    if (!size) continue;
    tiled.resize(size);
    tiled.insert(tiled.end(), trailer.begin(), trailer.end());
    // A progressive file that lacks its last scans, for one, is smoothed when decoded, and its copy would not be.
    if (pixels_of(tiled) != pixels) break;
    return {.was_tiled = false, .file = std::move(tiled)};
  }
  return {};
}

}  // namespace headrace
