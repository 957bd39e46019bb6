// Stretches of WAV, FLAC, MP3 and Ogg Vorbis files. libsndfile or libFLAC decodes them. The core looks for damage, and
// finds the frames that a stretch needs, so that the decoder sees no others.
#pragma once

#include <array>

#include "common.h"

namespace headrace {

// `kOther` is any file that the core leaves to FFmpeg.
enum class AudioFormat : int64_t { kOther, kWav, kFlac, kMp3, kVorbis };

// A length or a position in time counts the samples of one channel.
struct AudioHeader {
  AudioFormat format = AudioFormat::kOther;
  int64_t rate = 0, channels = 0, length = 0;
};

// The addresses of sf_open_virtual, sf_seek, sf_readf_float, sf_readf_int, sf_error and sf_close. The library is an
// optional package's, so the core does not link to it.
using Libsndfile = std::array<uintptr_t, 6>;

// Throws `BadData` if any part of the file is damaged or missing, as far as its format can tell.
AudioHeader audio_header(const Libsndfile& library, Bytes file);

// Fills `into` with the samples from `start` on. With `mono`, each is the mean of the channels.
void decode_audio(const Libsndfile& library, Bytes file, int64_t start, bool mono, std::span<float> into);

}  // namespace headrace
