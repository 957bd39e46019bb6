// The frames of an MP3. Nothing but a walk over their headers gives its exact length, or the place of a sample.
#include <algorithm>
#include <optional>

#include "audio_formats.h"

namespace headrace {
namespace {

constexpr int kRates[] = {44100, 48000, 32000};
constexpr int kMpeg1Kilobits[] = {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320};
constexpr int kMpeg2Kilobits[] = {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160};
constexpr int64_t kGranule = 576, kDecoderDelay = 529;
constexpr size_t kLargestFrame = 1441;

struct Frame {
  size_t place, size;
  int rate, channels;
  bool is_mpeg1, has_checksum;

  int64_t length() const { return is_mpeg1 ? 2 * kGranule : kGranule; }
  size_t header_size() const { return has_checksum ? 6 : 4; }
  size_t side_size() const {
    if (is_mpeg1) return channels == 1 ? 17 : 32;
    return channels == 1 ? 9 : 17;
  }
  // What is left for codes. They may be those of later frames, which reach back into this "bit reservoir".
  size_t room() const { return size - header_size() - side_size(); }
  size_t longest_reach() const { return is_mpeg1 ? 511 : 255; }
};

// Only of layer III, with a stated bit rate.
std::optional<Frame> frame_at(Bytes file, size_t place) {
  if (place + 4 > file.size()) return {};
  const uint32_t header = big_endian_at(file, place, 4);
  const int version = header >> 19 & 3, layer = header >> 17 & 3, bits = header >> 12 & 15, rate = header >> 10 & 3;
  if (header >> 21 != 0x7FF || version == 1 || layer != 1 || bits == 0 || bits == 15 || rate == 3) return {};
  Frame frame{place, 0, kRates[rate], (header >> 6 & 3) == 3 ? 1 : 2, version == 3, !(header >> 16 & 1)};
  if (!frame.is_mpeg1) frame.rate /= version == 2 ? 2 : 4;
  const int kilobits = frame.is_mpeg1 ? kMpeg1Kilobits[bits] : kMpeg2Kilobits[bits];
  frame.size = int(frame.length()) * 125 * kilobits / frame.rate + (header >> 9 & 1);
  return frame;
}

size_t after_zeros(Bytes file, size_t place) {
  while (place < file.size() && file[place] == 0) ++place;
  return place;
}

std::vector<Frame> frames_of(Bytes file) {
  // A last frame may hold what looks like a tag, so frames are measured against the whole file.
  const size_t end = without_trailing_tags(file).size();
  std::vector<Frame> frames;
  for (size_t place = after_zeros(file, 0); place < end;) {
    if (const std::optional<Frame> frame = frame_at(file, place)) {
      if (frame->size > file.size() - place) throw BadData("the MP3 is cut short, inside a frame");
      if (!frames.empty() && (frame->rate != frames[0].rate || frame->channels != frames[0].channels))
        throw BadData("the MP3 changes its rate or its channels at byte " + std::to_string(place));
      frames.push_back(*frame);
      place += frame->size;
    } else if (const size_t tag_size = id3_size_at(file, place)) {
      place += tag_size;
    } else if (after_zeros(file, place) >= end) {
      break;
    } else {
      throw BadData("the MP3 is damaged or cut short: no frame starts at byte " + std::to_string(place));
    }
  }
  if (frames.empty()) throw BadData("the MP3 has no frames");
  return frames;
}

// The frames with sound, and which of their samples the encoder was given. FFmpeg trims the same ones.
struct Stream {
  std::vector<Frame> frames;
  int64_t delay = 0, padding = 0;

  explicit Stream(Bytes file) : frames(frames_of(file)) {
    const Frame first = frames[0];
    const Bytes bytes = file.subspan(first.place, first.size);
    const size_t tag = 4 + first.side_size();
    const bool is_xing = has_text_at(bytes, tag, "Xing") || has_text_at(bytes, tag, "Info");
    if (is_xing || has_text_at(bytes, 36, "VBRI")) frames.erase(frames.begin());
    if (is_xing && tag + 12 <= bytes.size()) read_xing(bytes.subspan(tag));
    if (frames.empty()) throw BadData("the MP3 is cut short: it has no frames with sound");
  }

  void read_xing(Bytes tag) {
    const uint64_t fields = big_endian_at(tag, 4, 4);
    const uint64_t stated_frames = fields & 1 ? big_endian_at(tag, 8, 4) : 0;
    // Some encoders count the tag's own frame. Those state no padding.
    size_t frames_counted = frames.size() + 1;
    size_t place = 8;
    constexpr size_t kFieldSizes[] = {4, 4, 100, 4};
    for (int field = 0; field < 4; ++field)
      if (fields >> field & 1) place += kFieldSizes[field];
    const bool has_gaps = has_text_at(tag, place, "LAME") || has_text_at(tag, place, "Lavf") ||  //
                          has_text_at(tag, place, "Lavc");
    if (has_gaps && place + 24 <= tag.size()) {
      const int64_t gaps = big_endian_at(tag, place + 21, 3);
      delay = (gaps >> 12) + kDecoderDelay;
      if (stated_frames == frames.size()) padding = std::max<int64_t>(0, (gaps & 0xFFF) - kDecoderDelay);
      frames_counted = frames.size();
    }
    if (frames_counted < stated_frames)
      throw BadData("the MP3 is cut short: it has " + std::to_string(frames.size()) + " of its " +
                    std::to_string(stated_frames) + " frames");
  }
};

// Leaves the frame no codes of its own. It still hands on the reservoir, of which `available` bytes lie before it.
void silence(const Frame& frame, std::span<uint8_t> side, size_t available) {
  std::fill(side.begin(), side.end(), 0);
  const size_t reach = std::min(available, frame.longest_reach());
  side[0] = frame.is_mpeg1 ? reach >> 1 : reach;
  if (frame.is_mpeg1) side[1] = reach << 7;
}

}  // namespace

bool is_mp3(Bytes file) { return frame_at(file, after_zeros(file, 0)).has_value(); }

AudioHeader mp3_header(Bytes file) {
  const Stream stream(file);
  const Frame& first = stream.frames[0];
  const int64_t length = int64_t(stream.frames.size()) * first.length() - stream.delay - stream.padding;
  return {AudioFormat::kMp3, first.rate, first.channels, std::max<int64_t>(0, length)};
}

Excerpt mp3_excerpt(Bytes file, int64_t start, int64_t count) {
  const Stream stream(file);
  const std::vector<Frame>& frames = stream.frames;
  const int64_t frame_length = frames[0].length(), wanted = stream.delay + start;
  // A granule overlaps the one before it, and the filter bank remembers nearly one more.
  const size_t first_heard = std::max<int64_t>(0, wanted - 2 * kGranule) / frame_length;
  // The decoder looks at the header after a frame.
  const size_t end = std::min<size_t>(frames.size(), (wanted + count) / frame_length + 2);
  if (first_heard >= end) throw BadData("the MP3 has fewer samples than it states");
  size_t first = first_heard;
  for (size_t room = 0; first > 0 && room < frames[0].longest_reach();) room += frames[--first].room();

  Excerpt excerpt;
  size_t available = 0;
  for (size_t index = first; index < end; ++index) {
    const Frame& frame = frames[index];
    const Bytes bytes = file.subspan(frame.place, frame.size);
    excerpt.head.insert(excerpt.head.end(), bytes.begin(), bytes.end());
    const auto side = std::span(excerpt.head).last(frame.size).subspan(frame.header_size(), frame.side_size());
    if (index < first_heard) silence(frame, side, available);
    available += frame.room();
  }
  // libsndfile guesses the length from the size of the file and of its first frame, and reads no further than that.
  excerpt.zeros = (end - first) * kLargestFrame;
  excerpt.skipped = wanted - int64_t(first) * frame_length;
  return excerpt;
}

}  // namespace headrace
