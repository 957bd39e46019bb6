#include <algorithm>

#include "audio_reader.h"
#include "libflac.h"
#include "sound_files.h"

namespace headrace {
namespace {

constexpr int64_t kLongestVorbisBlock = 8192;
// For three to eight channels: where Vorbis stores each channel of the order that all other formats have.
constexpr int kVorbisChannels[6][8] = {{0, 2, 1},          {0, 1, 2, 3},          {0, 2, 1, 3, 4},
                                       {0, 2, 1, 5, 3, 4}, {0, 2, 1, 6, 5, 3, 4}, {0, 2, 1, 7, 5, 6, 3, 4}};

Bytes without_leading_tags(Bytes file) {
  while (const size_t size = id3_size_at(file, 0)) file = file.subspan(size);
  return file;
}

AudioFormat format_of(Bytes file) {
  if (has_text_at(file, 0, "fLaC")) return AudioFormat::kFlac;
  if ((has_text_at(file, 0, "RIFF") || has_text_at(file, 0, "RF64")) && has_text_at(file, 8, "WAVE"))
    return AudioFormat::kWav;
  if (has_text_at(file, 0, "OggS") && is_vorbis(file)) return AudioFormat::kVorbis;
  return is_mp3(file) ? AudioFormat::kMp3 : AudioFormat::kOther;
}

// All of a file's checksums are verified the first time that the process meets it, whatever stretch is wanted.
template <class Verify>
void verify_once(Bytes file, Verify&& verify) {
  const uint64_t identity = identity_of(file);
  if (is_known_as_sound(identity)) return;
  verify();
  remember_as_sound(identity);
}

void read_into(AudioReader& reader, bool mono, std::span<float> into) {
  if (mono)
    reader.read_means(into);
  else
    reader.read(into);
}

void decode_excerpt(const Libsndfile& library, Excerpt excerpt, bool mono, std::span<float> into) {
  const int64_t skipped = excerpt.skipped;
  AudioReader reader(library, std::move(excerpt));
  reader.skip(skipped);
  read_into(reader, mono, into);
}

void decode_flac(const Libsndfile& library, Bytes file, int64_t start, bool mono, std::span<float> into) {
  const auto decode = [&](Excerpt excerpt) {
    if (uses_libflac())
      decode_with_libflac(excerpt, mono, into);
    else
      decode_excerpt(library, std::move(excerpt), mono, into);
  };
  try {
    decode(flac_excerpt(file, start));
  } catch (const BadData&) {
    // The excerpt may have begun at coded samples that look like a frame's header. The first frame is beyond doubt.
    Excerpt whole = flac_excerpt(file, 0);
    whole.skipped = start;
    decode(std::move(whole));
  }
}

void decode_wav(const Libsndfile& library, Bytes file, int64_t start, bool mono, std::span<float> into) {
  AudioReader reader(library, {{}, file});
  if (reader.has_plain_samples())
    reader.seek(start);
  else
    reader.skip(start);
  read_into(reader, mono, into);
}

void decode_vorbis(const Libsndfile& library, Bytes file, int64_t start, bool mono, std::span<float> into) {
  AudioReader reader(library, {{}, file});
  // A seek into the last page lands on other samples than it should.
  const int64_t length = reader.header(AudioFormat::kVorbis).length;
  const int64_t last_page = length - std::min(length, require_whole_ogg(file, false));
  const int64_t landing = std::clamp<int64_t>(last_page - kLongestVorbisBlock, 0, start);
  reader.seek(landing);
  reader.skip(start - landing);
  read_into(reader, mono, into);

  const size_t channels = reader.channels();
  if (mono || channels < 3 || channels > 8) return;
  for (size_t place = 0; place + channels <= into.size(); place += channels) {
    float stored[8];
    std::copy_n(&into[place], channels, stored);
    for (size_t index = 0; index < channels; ++index)
      into[place + index] = stored[kVorbisChannels[channels - 3][index]];
  }
}

}  // namespace

AudioHeader audio_header(const Libsndfile& library, Bytes file) {
  file = without_leading_tags(file);
  if (has_text_at(file, 0, "OggS")) verify_once(file, [&] { require_whole_ogg(file, true); });
  switch (const AudioFormat format = format_of(file)) {
    case AudioFormat::kFlac: {
      const AudioHeader header = flac_header(file);
      verify_once(file, [&] { require_sound_flac(file); });
      return header;
    }
    case AudioFormat::kMp3:
      return mp3_header(file);
    case AudioFormat::kWav:
      require_whole_wav(file);
      [[fallthrough]];
    case AudioFormat::kVorbis:
      return AudioReader(library, {{}, file}).header(format);
    default:
      return {};
  }
}

void decode_audio(const Libsndfile& library, Bytes file, int64_t start, bool mono, std::span<float> into) {
  if (into.empty()) return;
  file = without_leading_tags(file);
  switch (format_of(file)) {
    case AudioFormat::kFlac:
      return decode_flac(library, file, start, mono, into);
    case AudioFormat::kMp3:
      return decode_excerpt(library, mp3_excerpt(file, start, into.size()), mono, into);
    case AudioFormat::kWav:
      return decode_wav(library, file, start, mono, into);
    case AudioFormat::kVorbis:
      return decode_vorbis(library, file, start, mono, into);
    default:
      throw std::invalid_argument("the core does not decode this format");
  }
}

}  // namespace headrace
