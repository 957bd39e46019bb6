// A PNG's orientation may be in an eXIf chunk, in EXIF that ImageMagick wrote as text, or in XMP, and each of those may
// come before or after the pixels.
#include <zlib.h>

#include <charconv>

#include "codecs.h"

namespace headrace {
namespace {

constexpr size_t kSignatureBytes = 8, kChunkHeadBytes = 8, kChecksumBytes = 4;
constexpr size_t kMostTextBytes = 1 << 20;

std::string_view after(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  return at == text.npos ? std::string_view() : text.substr(at + 1);
}

// As much of it as is sound and within the limit.
std::string inflated(std::string_view compressed) {
  std::string text(kMostTextBytes, 0);
  uLongf size = text.size();
  uncompress(reinterpret_cast<Bytef*>(text.data()), &size, reinterpret_cast<const Bytef*>(compressed.data()),
             compressed.size());
  text.resize(size);
  return text;
}

std::string text_in(std::string_view type, std::string_view chunk) {
  const std::string_view rest = after(chunk, '\0');
  if (type == "tEXt" || rest.size() < 2) return std::string(rest);
  if (type == "zTXt") return inflated(rest.substr(1));
  // Whether and how it is compressed, its language, and its keyword in that language.
  const std::string_view text = after(after(rest.substr(2), '\0'), '\0');
  return rest[0] ? inflated(text) : std::string(text);
}

// It has an empty line, a name, a length, and then lines of hexadecimal digits.
std::string from_raw_profile(std::string_view text) {
  std::string digits(after(after(after(text, '\n'), '\n'), '\n')), bytes;
  std::erase(digits, '\n');
  for (size_t at = 0; at + 2 <= digits.size(); at += 2) {
    uint8_t byte = 0;
    std::from_chars(&digits[at], &digits[at] + 2, byte, 16);
    bytes.push_back(byte);
  }
  return bytes;
}

}  // namespace

int png_orientation(Bytes file) {
  std::optional<std::string> exif, raw_profile, xmp;
  for (size_t at = kSignatureBytes; at + kChunkHeadBytes <= file.size();) {
    const size_t length = __builtin_bswap32(load<uint32_t>(&file[at]));
    const std::string_view type = as_text(file).substr(at + 4, 4),
                           chunk = as_text(file).substr(at + kChunkHeadBytes, length);
    const bool is_text = type == "tEXt" || type == "zTXt" || type == "iTXt";
    const std::string_view keyword = is_text ? chunk.substr(0, chunk.find('\0')) : "";
    if (type == "IEND") break;
    if (type == "eXIf" && !exif) exif = chunk;
    if (keyword == "Raw profile type exif" && !raw_profile) raw_profile = from_raw_profile(text_in(type, chunk));
    if (keyword == "XML:com.adobe.xmp" && !xmp) xmp = text_in(type, chunk);
    at += kChunkHeadBytes + length + kChecksumBytes;
  }
  return orientation_in(exif.value_or(raw_profile.value_or("")), xmp.value_or(""));
}

}  // namespace headrace
