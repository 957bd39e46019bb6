// What the core knows of each audio format's framing. Each function takes a file without its leading ID3 tags.
#pragma once

#include "audio.h"

namespace headrace {

inline bool has_text_at(Bytes file, size_t place, std::string_view text) {
  return place <= file.size() && as_text(file.subspan(place)).starts_with(text);
}

// Both take a place whose bytes are known to lie inside the file.
inline uint64_t big_endian_at(Bytes file, size_t place, size_t count) {
  uint64_t number = 0;
  for (const uint8_t byte : file.subspan(place, count)) number = number << 8 | byte;
  return number;
}

inline uint64_t little_endian_at(Bytes file, size_t place, size_t count) {
  uint64_t number = 0;
  std::memcpy(&number, file.subspan(place, count).data(), count);
  return number;
}

// The size of the ID3v2 tag at this place, or 0 if there is none.
size_t id3_size_at(Bytes file, size_t place);
// Drops the ID3v1, APE and Lyrics3 tags that programs append.
Bytes without_trailing_tags(Bytes file);

// A small file that decodes to the same samples as a part of a large one. It is `head`, `body`, and then zeros.
struct Excerpt {
  std::vector<uint8_t> head;
  Bytes body;
  size_t zeros = 0;
  int64_t skipped = 0;  // The samples that it gives before the first wanted one.
};

void require_whole_wav(Bytes file);

AudioHeader flac_header(Bytes file);
void require_sound_flac(Bytes file);
Excerpt flac_excerpt(Bytes file, int64_t start);

bool is_mp3(Bytes file);
AudioHeader mp3_header(Bytes file);
Excerpt mp3_excerpt(Bytes file, int64_t start, int64_t count);

bool is_vorbis(Bytes file);
// Returns the number of samples that end on the last page.
int64_t require_whole_ogg(Bytes file, bool verifies_checksums);

}  // namespace headrace
