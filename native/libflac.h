// FLAC through libFLAC itself, if the build found it. libsndfile wraps the same decoder, but makes a new one for each
// file and copies its samples one at a time, which together take half as long again.
#pragma once

#include "audio_formats.h"

namespace headrace {

bool uses_libflac();
// For tests, which check the other way too.
void allow_libflac(bool is_allowed);

// Throws unless there are enough sound samples to fill `into`. With `mono`, each is the mean of the channels.
void decode_with_libflac(const Excerpt& excerpt, bool mono, std::span<float> into);

}  // namespace headrace
