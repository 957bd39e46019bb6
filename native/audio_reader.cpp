#include "audio_reader.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <numeric>

namespace headrace {
namespace {

enum Function { kOpen, kSeek, kReadFloats, kReadIntegers, kError, kClose };
constexpr int kReadMode = 0x10, kFlacContainer = 0x17;
constexpr size_t kBlock = 4096;

template <class Result, class... Arguments>
Result call(uintptr_t address, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(address)(arguments...);
}

AudioReader& reader_at(void* address) { return *static_cast<AudioReader*>(address); }

}  // namespace

AudioReader::AudioReader(const Libsndfile& library, Excerpt excerpt) : library_(library), excerpt_(std::move(excerpt)) {
  Callbacks callbacks{
      [](void* self) { return reader_at(self).size(); },
      [](int64_t offset, int origin, void* self) { return reader_at(self).move_to(offset, origin); },
      [](void* into, int64_t count, void* self) {
        return reader_at(self).copy_bytes(static_cast<uint8_t*>(into), count);
      },
      [](const void*, int64_t, void*) { return int64_t(0); },
      [](void* self) { return reader_at(self).place_; },
  };
  file_ = call<void*>(library_[kOpen], &callbacks, kReadMode, &info_, static_cast<void*>(this));
  // libsndfile keeps the cause in a global variable, where another thread's may stand by now.
  if (!file_) throw BadData("libsndfile cannot open the sound: its header is damaged, or names an unknown codec");
}

AudioReader::~AudioReader() { call<int>(library_[kClose], file_); }

int64_t AudioReader::move_to(int64_t offset, int origin) {
  int64_t base = 0;
  if (origin == SEEK_CUR) base = place_;
  if (origin == SEEK_END) base = size();
  place_ = base + std::clamp(offset, -base, size() - base);
  return place_;
}

int64_t AudioReader::copy_bytes(uint8_t* into, int64_t count) {
  count = std::clamp<int64_t>(count, 0, size() - place_);
  size_t left = count, offset = place_;
  for (const Bytes part : {Bytes(excerpt_.head), excerpt_.body}) {
    const size_t passed = std::min(offset, part.size());
    const size_t taken = std::min(left, part.size() - passed);
    into = std::copy_n(part.begin() + passed, taken, into);
    offset -= passed;
    left -= taken;
  }
  std::fill_n(into, left, 0);
  place_ += count;
  return count;
}

bool AudioReader::has_plain_samples() const {
  constexpr int kLastPcm = 7, kMuLaw = 0x10, kALaw = 0x11;
  const int codec = info_.format & 0xFFFF;
  return codec <= kLastPcm || codec == kMuLaw || codec == kALaw;
}

void AudioReader::seek(int64_t sample) {
  if (sample > 0 && call<int64_t>(library_[kSeek], file_, sample, SEEK_SET) != sample)
    throw BadData("the sound is damaged: libsndfile cannot seek in it");
}

void AudioReader::skip(int64_t count) {
  std::vector<float> block(std::min<int64_t>(count, kBlock) * channels());
  for (; count > 0; count -= kBlock) read(std::span(block).first(std::min<int64_t>(count, kBlock) * channels()));
}

void AudioReader::read(std::span<float> into) {
  const int64_t count = into.size() / channels();
  // libsndfile converts FLAC's integers one at a time, which is slower than the loop below.
  const bool reads_integers = (info_.format >> 16 & 0xFFF) == kFlacContainer;
  const uintptr_t function = library_[reads_integers ? kReadIntegers : kReadFloats];
  if (call<int64_t>(function, file_, static_cast<void*>(into.data()), count) != count ||
      call<int>(library_[kError], file_))
    throw BadData("the sound is damaged: libsndfile cannot decode all of its samples");
  if (reads_integers)
    for (float& value : into) value = float(std::bit_cast<int32_t>(value)) * 0x1p-31f;
}

void AudioReader::read_means(std::span<float> into) {
  const size_t width = channels();
  if (width == 1) return read(into);
  std::vector<float> block(kBlock * width);
  for (size_t done = 0; done < into.size(); done += kBlock) {
    const size_t count = std::min(kBlock, into.size() - done);
    read(std::span(block).first(count * width));
    for (size_t index = 0; index < count; ++index) {
      const float* values = &block[index * width];
      into[done + index] = std::accumulate(values, values + width, 0.0f) / float(width);
    }
  }
}

}  // namespace headrace
