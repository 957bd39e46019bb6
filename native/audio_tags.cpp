// The tags around the frames of MP3 and FLAC files.
#include <charconv>

#include "audio_formats.h"

namespace headrace {
namespace {

constexpr size_t kId3HeaderBytes = 10, kId3v1Bytes = 128, kApeFooterBytes = 32, kLyricsFooterBytes = 15;

size_t trailing_tag_size(Bytes file) {
  const size_t size = file.size();
  if (size >= kApeFooterBytes && has_text_at(file, size - kApeFooterBytes, "APETAGEX")) {
    const size_t footer = size - kApeFooterBytes;
    const bool has_header = little_endian_at(file, footer + 20, 4) >> 31;
    return little_endian_at(file, footer + 12, 4) + (has_header ? kApeFooterBytes : 0);
  }
  if (size >= kLyricsFooterBytes && as_text(file).ends_with("LYRICS200")) {
    const std::string_view digits = as_text(file).substr(size - kLyricsFooterBytes, 6);
    size_t lyrics_size = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), lyrics_size);
    return lyrics_size + kLyricsFooterBytes;
  }
  return size >= kId3v1Bytes && has_text_at(file, size - kId3v1Bytes, "TAG") ? kId3v1Bytes : 0;
}

}  // namespace

size_t id3_size_at(Bytes file, size_t place) {
  if (!has_text_at(file, place, "ID3") || file.size() - place < kId3HeaderBytes) return 0;
  size_t size = 0;
  for (const uint8_t byte : file.subspan(place + 6, 4)) size = size << 7 | (byte & 0x7F);
  const bool has_footer = file[place + 5] & 0x10;
  size += has_footer ? 2 * kId3HeaderBytes : kId3HeaderBytes;
  if (size > file.size() - place) throw BadData("the file is cut short, inside an ID3 tag");
  return size;
}

Bytes without_trailing_tags(Bytes file) {
  for (;;) {
    const size_t size = trailing_tag_size(file);
    if (size == 0 || size > file.size()) return file;
    file = file.first(file.size() - size);
  }
}

}  // namespace headrace
