// libsndfile shortens a WAV that is cut without saying so.
#include "audio_formats.h"

namespace headrace {
namespace {

// Programs that write to a pipe cannot go back to fill in the size. They put a number near 2 or 4 GiB there.
bool is_placeholder(uint64_t size) { return size >= 0xFFFFF000 || (size >= 0x7FFF0000 && size <= 0x80000000); }

}  // namespace

void require_whole_wav(Bytes file) {
  uint64_t large_size = 0;  // RF64 states the size of its samples in a chunk of its own.
  for (size_t place = 12; place + 8 <= file.size();) {
    const uint64_t size = little_endian_at(file, place + 4, 4);
    const size_t left = file.size() - place - 8;
    if (has_text_at(file, place, "ds64") && left >= 16) large_size = little_endian_at(file, place + 16, 8);
    if (has_text_at(file, place, "data")) {
      const uint64_t stated = is_placeholder(size) ? large_size : size;
      if (stated <= left) return;
      throw BadData("the WAV is cut short: it has " + std::to_string(left) + " of its " + std::to_string(stated) +
                    " bytes of samples");
    }
    place += 8 + size + size % 2;
  }
  throw BadData("the WAV is damaged or cut short: it has no data chunk");
}

}  // namespace headrace
