// libsndfile, reading from memory.
#pragma once

#include "audio_formats.h"

namespace headrace {

class AudioReader {
 public:
  AudioReader(const Libsndfile& library, Excerpt excerpt);
  AudioReader(const AudioReader&) = delete;
  ~AudioReader();

  AudioHeader header(AudioFormat format) const { return {format, info_.rate, info_.channels, info_.length}; }
  int64_t channels() const { return info_.channels; }
  // Whether each sample is stored by itself, so that a seek is exact.
  bool has_plain_samples() const;
  void seek(int64_t sample);
  void skip(int64_t count);
  // Both throw unless there are enough sound samples to fill `into`.
  void read(std::span<float> into);
  void read_means(std::span<float> into);

 private:
  // SF_INFO and SF_VIRTUAL_IO of sndfile.h.
  struct Info {
    int64_t length;
    int rate, channels, format, sections, is_seekable;
  };
  struct Callbacks {
    int64_t (*size)(void*);
    int64_t (*seek)(int64_t, int, void*);
    int64_t (*read)(void*, int64_t, void*);
    int64_t (*write)(const void*, int64_t, void*);
    int64_t (*tell)(void*);
  };

  int64_t size() const { return excerpt_.head.size() + excerpt_.body.size() + excerpt_.zeros; }
  int64_t move_to(int64_t offset, int origin);
  int64_t copy_bytes(uint8_t* into, int64_t count);

  const Libsndfile& library_;
  const Excerpt excerpt_;
  int64_t place_ = 0;
  Info info_{};
  void* file_;
};

}  // namespace headrace
