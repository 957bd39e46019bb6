// The frames of a FLAC file (RFC 9639). libFLAC seeks by decoding the frames that it tries; their headers are enough.
#include <algorithm>
#include <bit>
#include <optional>

#include "audio_formats.h"

namespace headrace {
namespace {

// "fLaC" and the block STREAMINFO, and the places in them.
constexpr size_t kHeadBytes = 42, kFormatPlace = 18, kDigestPlace = 26;
constexpr int kLengthBits = 36;
constexpr uint64_t kLengthMask = (uint64_t(1) << kLengthBits) - 1;
constexpr size_t kLongestFrameHeader = 16;

// Table n has the checksum of a byte that n zeros follow, so that eight bytes take one step.
constexpr auto kCrc16Tables = [] {
  std::array<std::array<uint16_t, 256>, 8> tables{};
  for (int byte = 0; byte < 256; ++byte) {
    uint16_t sum = byte << 8;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) sum = sum >> 15 ? sum << 1 ^ 0x8005 : sum << 1;
      table[byte] = sum;
    }
  }
  return tables;
}();

// A frame ends with its own checksum, so this is 0 for any run of whole and sound frames.
// `sum` is that of the bytes before these.
uint16_t crc16(Bytes bytes, uint16_t sum = 0) {
  size_t place = 0;
  for (; place + 8 <= bytes.size(); place += 8) {
    uint16_t next = kCrc16Tables[7][bytes[place] ^ sum >> 8] ^ kCrc16Tables[6][bytes[place + 1] ^ (sum & 0xFF)];
    for (size_t index = 2; index < 8; ++index) next ^= kCrc16Tables[7 - index][bytes[place + index]];
    sum = next;
  }
  for (; place < bytes.size(); ++place) sum = sum << 8 ^ kCrc16Tables[0][bytes[place] ^ sum >> 8];
  return sum;
}

uint8_t crc8(Bytes bytes) {
  uint8_t sum = 0;
  for (const uint8_t byte : bytes) {
    sum ^= byte;
    for (int bit = 0; bit < 8; ++bit) sum = sum >> 7 ? sum << 1 ^ 7 : sum << 1;
  }
  return sum;
}

struct Frame {
  size_t place;
  int64_t start, length;
  int64_t end() const { return start + length; }
};

class Frames {
 public:
  explicit Frames(Bytes file) {
    if (file.size() < kHeadBytes || (file[4] & 0x7F) != 0) throw BadData("the FLAC's header is damaged or cut short");
    format_ = big_endian_at(file, kFormatPlace, 8);
    size_t place = 4;
    for (bool is_last_block = false; !is_last_block;) {
      if (place + 4 > file.size()) throw BadData("the FLAC is cut short, inside its header");
      is_last_block = file[place] >> 7;
      place += 4 + big_endian_at(file, place + 1, 3);
    }
    if (place + 4 > file.size()) throw BadData("the FLAC is cut short: it has no frames");
    bytes_ = file.subspan(place);
    const std::optional<Frame> first = frame_at(0);
    if (!first) throw BadData("the FLAC is damaged in its first frame");
    usual_length_ = first->length;
    first_ = *frame_at(0);
    last_ = last_frame();
  }

  AudioHeader header() const {
    const int64_t present = last_.end() - first_.start;
    if (present < stated_length())
      throw BadData("the FLAC is cut short: it has at most " + std::to_string(present) + " of its " +
                    std::to_string(stated_length()) + " samples");
    return {AudioFormat::kFlac, int64_t(format_ >> 44), int64_t(format_ >> 41 & 7) + 1, present};
  }

  // The numbers must follow each other too. libFLAC fills the place of a lost frame with silence.
  void require_sound() const {
    Frame known = first_;
    uint16_t sum = 0;
    for (size_t place = 0; place < last_.place;) {
      const Frame next = first_frame_between(place + 1, last_.place).value_or(last_);
      sum = crc16(bytes_.subspan(place, next.place - place), sum);
      place = next.place;
      if (sum != 0) continue;  // Coded samples look like a header here, or the frame is damaged.
      if (next.start != known.end())
        throw BadData("the FLAC is damaged: a frame is missing or out of place at sample " +
                      std::to_string(known.end()));
      known = next;
    }
    const Bytes rest = bytes_.subspan(last_.place);
    if (sum != 0 || (crc16(rest) != 0 && crc16(without_trailing_tags(rest)) != 0))
      throw BadData("the FLAC is damaged or cut short: a frame fails its checksum");
  }

  Excerpt excerpt(Bytes file, int64_t start) const {
    const Frame frame = frame_with(first_.start + start);
    Excerpt excerpt{
        {file.begin(), file.begin() + kHeadBytes}, bytes_.subspan(frame.place), 0, first_.start + start - frame.start};
    excerpt.head[4] = 0x80;  // No other block follows.
    // A file that was written to a pipe states no length, and libsndfile needs one.
    const uint64_t format = (format_ & ~kLengthMask) | (last_.end() & kLengthMask);
    for (int index = 0; index < 8; ++index) excerpt.head[kFormatPlace + index] = format >> (56 - 8 * index);
    // Without a digest, libFLAC computes none.
    std::fill(excerpt.head.begin() + kDigestPlace, excerpt.head.end(), 0);
    return excerpt;
  }

 private:
  int64_t stated_length() const { return format_ & kLengthMask; }

  std::optional<Frame> frame_at(size_t place) const {
    if (place + 4 > bytes_.size() || bytes_[place] != 0xFF || (bytes_[place + 1] & 0xFE) != 0xF8) return {};
    std::array<uint8_t, kLongestFrameHeader> header{};
    std::copy_n(bytes_.begin() + place, std::min(header.size(), bytes_.size() - place), header.begin());
    // All frames have the first one's way of numbering, rate and sample size.
    if (header[1] != bytes_[1] || (header[2] ^ bytes_[2]) & 0x0F || (header[3] ^ bytes_[3]) & 0x0F) return {};
    const int length_code = header[2] >> 4, rate_code = header[2] & 0x0F, channel_code = header[3] >> 4;
    const uint64_t channels = channel_code < 8 ? channel_code + 1 : 2;
    if (length_code == 0 || channel_code > 10 || channels != (format_ >> 41 & 7) + 1) return {};

    // The number is coded as in UTF-8.
    const int leading_ones = std::countl_one(header[4]);
    if (leading_ones == 1 || leading_ones == 8) return {};
    int64_t number = header[4] & 0x7F >> leading_ones;
    size_t size = 5;
    for (; int(size) < 4 + leading_ones; ++size) {
      if (header[size] >> 6 != 2) return {};
      number = number << 6 | (header[size] & 0x3F);
    }

    int64_t length = 192;
    if (length_code >= 8) {
      length = 1 << length_code;
    } else if (length_code >= 6) {
      length = big_endian_at(header, size, length_code - 5) + 1;
      size += length_code - 5;
    } else if (length_code >= 2) {
      length = 144 << length_code;
    }
    if (rate_code == 12) size += 1;
    if (rate_code == 13 || rate_code == 14) size += 2;
    if (crc8(Bytes(header).first(size)) != header[size]) return {};
    const bool numbers_samples = header[1] & 1;
    return Frame{place, numbers_samples ? number : number * usual_length_, length};
  }

  std::optional<Frame> first_frame_between(size_t place, size_t end) const {
    for (; place < end; ++place) {
      const void* found = std::memchr(&bytes_[place], 0xFF, end - place);
      if (!found) break;
      place = static_cast<const uint8_t*>(found) - bytes_.data();
      if (const std::optional<Frame> frame = frame_at(place)) return frame;
    }
    return {};
  }

  // Coded samples may look like a header by chance. So one that does not end at the stated length needs more proof.
  Frame last_frame() const {
    constexpr int kMostDoubts = 2;
    int doubts = 0;
    for (size_t place = bytes_.size(); place-- > 0;) {
      const std::optional<Frame> frame = frame_at(place);
      if (!frame) continue;
      if (frame->end() == stated_length() || crc16(without_trailing_tags(bytes_.subspan(place))) == 0) return *frame;
      if (++doubts == kMostDoubts) break;
    }
    throw BadData("the FLAC is cut short, or damaged in its last frame");
  }

  // Guesses the frame's place from the frames that are known on either side of it.
  Frame frame_with(int64_t sample) const {
    if (sample >= last_.start) return last_;
    Frame before = first_;
    size_t end_place = last_.place;
    int64_t end_sample = last_.start;
    while (before.end() <= sample && before.place + 1 < end_place) {
      const double share = double(std::max<int64_t>(0, sample - before.start - usual_length_)) /  //
                           double(end_sample - before.start);
      const size_t guess = before.place + 1 + size_t(share * double(end_place - before.place - 1));
      const std::optional<Frame> found = first_frame_between(guess, end_place);
      if (found && found->start <= sample) {
        before = *found;
      } else {
        end_place = guess;
        if (found) end_sample = found->start;
      }
    }
    return before;
  }

  Bytes bytes_;
  uint64_t format_;  // The rate, the channels, the sample size and the length.
  int64_t usual_length_ = 0;
  Frame first_, last_;
};

}  // namespace

AudioHeader flac_header(Bytes file) { return Frames(file).header(); }

void require_sound_flac(Bytes file) { Frames(file).require_sound(); }

Excerpt flac_excerpt(Bytes file, int64_t start) { return Frames(file).excerpt(file, start); }

}  // namespace headrace
