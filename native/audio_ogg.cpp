// The pages of an Ogg file (RFC 3533). Decoders pass over a bad page, which would move all later samples.
#include <numeric>

#include "audio_formats.h"

namespace headrace {
namespace {

constexpr size_t kHeaderBytes = 27, kChecksumPlace = 22;
constexpr uint8_t kIsLastPage = 4;

constexpr auto kChecksumTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t sum = byte << 24;
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 31 ? sum << 1 ^ 0x04C11DB7 : sum << 1;
    table[byte] = sum;
  }
  return table;
}();

bool has_right_checksum(Bytes page) {
  uint32_t sum = 0;
  for (size_t place = 0; place < page.size(); ++place) {
    const bool is_in_checksum = place >= kChecksumPlace && place < kChecksumPlace + 4;
    sum = sum << 8 ^ kChecksumTable[sum >> 24 ^ (is_in_checksum ? 0 : page[place])];
  }
  return sum == little_endian_at(page, kChecksumPlace, 4);
}

Bytes page_at(Bytes file, size_t place) {
  const Bytes rest = file.subspan(place);
  if (rest.size() >= kHeaderBytes) {
    if (!has_text_at(rest, 0, "OggS")) throw BadData("the Ogg file is damaged at byte " + std::to_string(place));
    const size_t body = kHeaderBytes + rest[kHeaderBytes - 1];
    if (body <= rest.size()) {
      const size_t size = std::accumulate(rest.begin() + kHeaderBytes, rest.begin() + body, body);
      if (size <= rest.size()) return rest.first(size);
    }
  }
  throw BadData("the Ogg file is cut short");
}

}  // namespace

bool is_vorbis(Bytes file) {
  return file.size() > kHeaderBytes && has_text_at(file, kHeaderBytes + file[kHeaderBytes - 1], "\x01vorbis");
}

int64_t require_whole_ogg(Bytes file, bool verifies_checksums) {
  const Bytes first = page_at(file, 0);
  const uint64_t stream = little_endian_at(first, 14, 4);
  uint64_t number = little_endian_at(first, 18, 4);
  int64_t samples_before = 0;
  for (size_t place = 0;; ++number) {
    const Bytes page = page_at(file, place);
    if (verifies_checksums && !has_right_checksum(page))
      throw BadData("the Ogg file is damaged: the page at byte " + std::to_string(place) + " fails its checksum");
    place += page.size();
    const bool is_last = page[5] & kIsLastPage;
    if (little_endian_at(page, 14, 4) != stream || (is_last && has_text_at(file, place, "OggS")))
      throw BadData("the Ogg file holds several streams. Store each sound in a file of its own");
    if (little_endian_at(page, 18, 4) != number)
      throw BadData("the Ogg file is damaged: page " + std::to_string(number) + " is missing");
    // It is -1 on a page where no packet ends.
    const int64_t samples = std::max(samples_before, int64_t(little_endian_at(page, 6, 8)));
    if (is_last) return samples - samples_before;
    samples_before = samples;
  }
}

}  // namespace headrace
