#include "libflac.h"

#ifdef HEADRACE_LIBFLAC
#include <FLAC/stream_decoder.h>

#include <algorithm>
#include <cmath>
#include <memory>

namespace headrace {
namespace {

std::atomic<bool> is_libflac_allowed = true;

// One excerpt on its way through the decoder.
struct Job {
  Bytes unread_head, unread_body;
  size_t samples_to_skip = 0;
  bool mono = false;
  std::span<float> unfilled;
  size_t channels = 0;  // As the file's header states them.
  bool has_failed = false;
};

Job& job_at(void* address) { return *static_cast<Job*>(address); }

FLAC__StreamDecoderReadStatus give_bytes(const FLAC__StreamDecoder*, FLAC__byte* into, size_t* count, void* address) {
  Job& job = job_at(address);
  Bytes& unread = job.unread_head.empty() ? job.unread_body : job.unread_head;
  *count = std::min(*count, unread.size());
  std::copy_n(unread.begin(), *count, into);
  unread = unread.subspan(*count);
  return *count ? FLAC__STREAM_DECODER_READ_STATUS_CONTINUE : FLAC__STREAM_DECODER_READ_STATUS_END_OF_STREAM;
}

void note_header(const FLAC__StreamDecoder*, const FLAC__StreamMetadata* block, void* address) {
  if (block->type == FLAC__METADATA_TYPE_STREAMINFO) job_at(address).channels = block->data.stream_info.channels;
}

void note_failure(const FLAC__StreamDecoder*, FLAC__StreamDecoderErrorStatus, void* address) {
  job_at(address).has_failed = true;
}

using Channels = std::span<const FLAC__int32* const>;

void interleave(Channels channels, size_t first, float scale, std::span<float> into) {
  const size_t width = channels.size(), count = into.size() / width;
  for (size_t channel = 0; channel < width; ++channel) {
    const FLAC__int32* values = channels[channel] + first;
    for (size_t index = 0; index < count; ++index) into[index * width + channel] = float(values[index]) * scale;
  }
}

// The sums are made in the order of `AudioReader::read_means`, so that both round alike.
void average(Channels channels, size_t first, float scale, std::span<float> into) {
  interleave(channels.first(1), first, scale, into);
  if (channels.size() == 1) return;
  for (const FLAC__int32* values : channels.subspan(1))
    for (size_t index = 0; index < into.size(); ++index) into[index] += float(values[first + index]) * scale;
  for (float& sum : into) sum /= float(channels.size());
}

FLAC__StreamDecoderWriteStatus take_frame(const FLAC__StreamDecoder*, const FLAC__Frame* frame,
                                          const FLAC__int32* const values[], void* address) {
  Job& job = job_at(address);
  if (job.has_failed || frame->header.channels != job.channels) {
    job.has_failed = true;
    return FLAC__STREAM_DECODER_WRITE_STATUS_ABORT;
  }
  const size_t first = std::min<size_t>(job.samples_to_skip, frame->header.blocksize);
  job.samples_to_skip -= first;

  const size_t width = job.mono ? 1 : job.channels;
  const size_t count = std::min(frame->header.blocksize - first, job.unfilled.size() / width);
  const std::span<float> into = job.unfilled.first(count * width);
  job.unfilled = job.unfilled.subspan(into.size());

  const float scale = std::ldexp(1.0f, 1 - int(frame->header.bits_per_sample));
  if (width == 1)
    average({values, job.channels}, first, scale, into);
  else
    interleave({values, job.channels}, first, scale, into);
  return FLAC__STREAM_DECODER_WRITE_STATUS_CONTINUE;
}

// Each thread keeps one. A new one asks the CPU for its features, which is slow in a virtual machine.
class Decoder {
 public:
  // False if it could not fill the job's output.
  bool run(const Job& job) {
    job_ = job;
    if (!decoder_ || !FLAC__stream_decoder_reset(decoder_.get())) make_anew();
    while (!job_.unfilled.empty() && !job_.has_failed) {
      if (!FLAC__stream_decoder_process_single(decoder_.get())) break;
      if (state() == FLAC__STREAM_DECODER_END_OF_STREAM) break;
    }
    if (job_.unfilled.empty() && !job_.has_failed) return true;
    const bool lacked_memory = state() == FLAC__STREAM_DECODER_MEMORY_ALLOCATION_ERROR;
    decoder_.reset();  // So that nothing of a damaged file can reach the next one.
    if (lacked_memory) throw std::bad_alloc();
    return false;
  }

 private:
  FLAC__StreamDecoderState state() const { return FLAC__stream_decoder_get_state(decoder_.get()); }

  void make_anew() {
    decoder_.reset(FLAC__stream_decoder_new());
    if (!decoder_) throw std::bad_alloc();
    const auto status = FLAC__stream_decoder_init_stream(decoder_.get(), give_bytes, nullptr, nullptr, nullptr, nullptr,
                                                         take_frame, note_header, note_failure, &job_);
    if (status != FLAC__STREAM_DECODER_INIT_STATUS_OK) throw std::bad_alloc();
  }

  Job job_;
  std::unique_ptr<FLAC__StreamDecoder, void (*)(FLAC__StreamDecoder*)> decoder_{nullptr, FLAC__stream_decoder_delete};
};

}  // namespace

bool uses_libflac() { return is_libflac_allowed; }

void allow_libflac(bool is_allowed) { is_libflac_allowed = is_allowed; }

void decode_with_libflac(const Excerpt& excerpt, bool mono, std::span<float> into) {
  thread_local Decoder decoder;
  if (!decoder.run({excerpt.head, excerpt.body, size_t(excerpt.skipped), mono, into}))
    throw BadData("the sound is damaged: libFLAC cannot decode all of its samples");
}

}  // namespace headrace

#else

namespace headrace {

bool uses_libflac() { return false; }

void allow_libflac(bool) {}

void decode_with_libflac(const Excerpt&, bool, std::span<float>) { throw std::logic_error("built without libFLAC"); }

}  // namespace headrace

#endif
