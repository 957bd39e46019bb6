// Reads a JPEG's Huffman codes with many threads (Weissenberger and Schmidt, arXiv 2111.09219).
//
// Each thread gets a stretch of bits, and guesses that an MCU starts there. A wrong start soon falls into step with the
// true codes by itself, so most threads leave their stretch at the right place. Each then reads again from where its
// neighbour left off, until no start changes. A running total of blocks tells each thread where its coefficients
// belong, and a last reading stores them in area 0.
#pragma once

#include "photo.h"
#include "program.h"
#include "team.h"

namespace headrace {

// Codes of up to this many bits take one look-up.
constexpr int kSight = 10;

// A code's length in bits is in the high byte, and its symbol in the low one. 0 is no code.
typedef uint16_t Code;

struct CodeBook {
  Code short_codes[1 << kSight];
  // By length. An end is the first code that is longer, padded to the longest length.
  int32_t ends[kLongestCode + 1], first_indices[kLongestCode + 1];
  uint8_t symbols[256];

  // `bits` are the next sixteen.
  HEADRACE_PORTABLE Code search(int32_t bits, int32_t shortest, int32_t longest) const {
    for (int32_t length = shortest; length <= longest; ++length)
      if (bits < ends[length])
        return Code(length << 8 | symbols[first_indices[length] + (bits >> (kLongestCode - length))]);
    return 0;
  }
};

// In a block's shared memory.
struct CodeBooks {
  CodeBook books[2 * kMostComponents];  // For each component, DC and then AC.
  uint8_t zigzag[kBlockValues];         // Where each coefficient lies in its block.
};

HEADRACE_PORTABLE void fill_zigzag(uint8_t* zigzag) {
  for (int32_t diagonal = 0, coefficient = 0; diagonal < 15; ++diagonal)
    for (int32_t step = 0; step <= diagonal; ++step) {
      const int32_t y = diagonal % 2 ? step : diagonal - step, x = diagonal - y;
      if (y < 8 && x < 8) zigzag[coefficient++] = uint8_t(8 * y + x);
    }
}

HEADRACE_PORTABLE void open_books(const Team& team, const Photo& photo, CodeBooks& shared) {
  const int32_t books = 2 * photo.component_count;
  const auto table_of = [&](int32_t book) -> const CodeTable& {
    return book % 2 ? photo.components[book / 2].ac : photo.components[book / 2].dc;
  };
  team.each_of(books * 256, [&](int32_t item) {
    CodeBook& book = shared.books[item / 256];
    const CodeTable& table = table_of(item / 256);
    book.symbols[item % 256] = table.symbols[item % 256];
    if (item == 32) fill_zigzag(shared.zigzag);
    if (item % 256) return;
    for (int32_t length = 1, end = 0, codes = 0; length <= kLongestCode; ++length) {
      book.first_indices[length] = codes - (end >> (kLongestCode - length));
      codes += table.counts[length - 1];
      end += table.counts[length - 1] << (kLongestCode - length);
      book.ends[length] = end;
    }
  });
  team.each_of(books << kSight, [&](int32_t item) {
    CodeBook& book = shared.books[item >> kSight];
    const int32_t bits = item % (1 << kSight);
    book.short_codes[bits] = book.search(bits << (kLongestCode - kSight), 1, kSight);
  });
}

HEADRACE_PORTABLE uint32_t from_big_endian(uint32_t word) {
#ifdef __CUDACC_RTC__
  return __byte_perm(word, 0, 0x0123);
#else
  return __builtin_bswap32(word);
#endif
}

// Reads one coefficient at a time.
class CodeReader {
 public:
  Place place;
  Tally tally;
  bool has_met_bad_code = false;

  HEADRACE_PORTABLE CodeReader(const Slot& slot, const Photo& photo, const CodeBooks& shared, Place start, Tally before)
      : place(start), tally(before), shared_(shared), members_(photo.member_count) {
    for (int32_t member = 0; member < members_; ++member) components_ |= photo.members[member].component << 2 * member;
    next_word_ = slot.part<uint32_t>(photo.bits) + start.bit / 32;
    window_ = uint64_t(from_big_endian(*next_word_++)) << (32 + start.bit % 32);
    held_ = 32 - start.bit % 32;
  }

  // Calls `store(coefficient, value)`, and returns whether that ended a block.
  template <class Store>
  HEADRACE_PORTABLE bool advance(Store store) {
    if (held_ < 32) {
      window_ |= uint64_t(from_big_endian(*next_word_++)) << (32 - held_);
      held_ += 32;
    }
    const uint32_t bits = uint32_t(window_ >> 32);
    const int32_t component = components_ >> 2 * place.member & 3;
    const Code code = code_at(bits, shared_.books[2 * component + (place.coefficient > 0)]);
    const int32_t length = code >> 8, zeros = code >> 4 & 15, size = code & 15;

    // A value that starts with a zero bit is negative.
    int32_t value = int32_t(bits << length >> 1 >> (31 - size));
    if (value < 1 << size >> 1) value += 1 - (1 << size);
    window_ <<= length + size;
    held_ -= length + size;
    place.bit += length + size;

    int32_t coefficient = place.coefficient;
    if (coefficient == 0) {
      tally.dc_first += component == 0 ? value : 0;
      tally.dc_second += component == 1 ? value : 0;
      tally.dc_third += component == 2 ? value : 0;
      value = int32_t(component == 0 ? tally.dc_first : component == 1 ? tally.dc_second : tally.dc_third);
    } else {
      // Runs past the end of a block land on its last coefficient, as in libjpeg.
      const bool ends_block = size == 0 && zeros != 15;
      coefficient = ends_block ? kBlockValues - 1 : smaller(coefficient + zeros, kBlockValues - 1);
    }
    store(coefficient, int16_t(value));

    place.coefficient = uint16_t((coefficient + 1) % kBlockValues);
    if (place.coefficient) return false;
    place.member = uint16_t(place.member + 1 == members_ ? 0 : place.member + 1);
    ++tally.blocks;
    return true;
  }

 private:
  HEADRACE_PORTABLE Code code_at(uint32_t bits, const CodeBook& book) {
    Code code = book.short_codes[bits >> (32 - kSight)];
    if (code) return code;
    code = book.search(int32_t(bits >> (32 - kLongestCode)), kSight + 1, kLongestCode);
    if (code) return code;
    has_met_bad_code = true;
    return kLongestCode << 8;  // A wrong guess may meet no code at all, and must still move on.
  }

  const CodeBooks& shared_;
  const int32_t members_;
  uint32_t components_ = 0;  // Two bits for each member of an MCU.
  const uint32_t* next_word_;
  uint64_t window_;  // The next bit is the highest.
  int32_t held_;
};

// One photo's stretches, and the phases that work on them.
class ScanOnGpu {
 public:
  HEADRACE_PORTABLE ScanOnGpu(const Slot& slot, const Photo& photo, const CodeBooks& shared)
      : slot_(slot),
        photo_(photo),
        shared_(shared),
        segments_(slot.part<Segment>(photo.segments)),
        stretches_(slot.note<Stretch>(photo.stretches)) {}

  HEADRACE_PORTABLE void guess_start(int32_t index) const {
    int32_t segment = 0;
    for (int32_t left = photo_.segment_count; left > 1; left -= left / 2)
      if (segments_[segment + left / 2].first_stretch <= index) segment += left / 2;
    Stretch& stretch = stretches_[index];
    stretch.segment = segment;
    stretch.start = {first_bit(index, segments_[segment]), 0, 0};
    stretch.is_stale = true;
    stretch.tallies[0] = {};
  }

  // The last stretch of a segment has no neighbour to tell.
  HEADRACE_PORTABLE void find_exit(int32_t index) const {
    Stretch& stretch = stretches_[index];
    const Segment& segment = segments_[stretch.segment];
    if (!stretch.is_stale || index + 1 == segment.end_stretch) return;
    CodeReader reader(slot_, photo_, shared_, stretch.start, {});
    const uint32_t end = first_bit(index + 1, segment);
    while (reader.place.bit < end) reader.advance([](int32_t, int16_t) {});
    stretch.exit = reader.place;
    stretch.tallies[0] = reader.tally;
  }

  // Returns whether the start has changed.
  HEADRACE_PORTABLE bool follow_neighbour(int32_t index) const {
    Stretch& stretch = stretches_[index];
    stretch.is_stale = index > segments_[stretch.segment].first_stretch && stretches_[index - 1].exit != stretch.start;
    if (stretch.is_stale) stretch.start = stretches_[index - 1].exit;
    return stretch.is_stale;
  }

  // One round of Hillis and Steele's running total, within each segment.
  HEADRACE_PORTABLE void add_earlier(int32_t index, int32_t distance, int32_t side) const {
    Stretch& stretch = stretches_[index];
    const bool has_earlier = index - distance >= segments_[stretch.segment].first_stretch;
    stretch.tallies[1 - side] =
        stretch.tallies[side] + (has_earlier ? stretches_[index - distance].tallies[side] : Tally{});
  }

  // Returns whether the codes are bad, or run out too soon.
  HEADRACE_PORTABLE bool store(int32_t index, int32_t side) const {
    const Stretch& stretch = stretches_[index];
    const Segment segment = segments_[stretch.segment];
    Tally before = index > segment.first_stretch ? stretches_[index - 1].tallies[side] : Tally{};
    before.blocks += segment.first_block;
    const uint32_t end_block = segment.end_block;
    if (before.blocks >= end_block) return false;

    const bool is_last = index + 1 == segment.end_stretch;
    const uint32_t end = is_last ? segment.end_bit : first_bit(index + 1, segment);
    CodeReader reader(slot_, photo_, shared_, stretch.start, before);
    int16_t* block = stored_block(before.blocks);
    const auto store_value = [&](int32_t coefficient, int16_t value) {
      if (block && value) block[shared_.zigzag[coefficient]] = value;
    };
    while (reader.place.bit < end && reader.tally.blocks < end_block) {
      if (!reader.advance(store_value)) continue;
      const bool starts_mcu = reader.place.member == 0;
      block = starts_mcu ? stored_block(reader.tally.blocks) : block ? block + kBlockValues : nullptr;
    }
    const bool has_run_out = reader.place.bit > segment.end_bit || (is_last && reader.tally.blocks < end_block);
    return reader.has_met_bad_code || has_run_out;
  }

 private:
  HEADRACE_PORTABLE uint32_t first_bit(int32_t index, const Segment& segment) const {
    return segment.first_bit + (index - segment.first_stretch) * photo_.stretch_bits;
  }

  // Null if the crop does not need it.
  HEADRACE_PORTABLE int16_t* stored_block(uint32_t number) const {
    const uint32_t mcu = number / photo_.member_count, member = number % photo_.member_count;
    const uint32_t row = mcu / photo_.mcus_across - photo_.first_row;
    const uint32_t column = mcu % photo_.mcus_across - photo_.first_column;
    if (row >= uint32_t(photo_.rows) || column >= uint32_t(photo_.columns)) return nullptr;
    return slot_.area<int16_t>(0) +
           uint64_t((row * photo_.columns + column) * photo_.member_count + member) * kBlockValues;
  }

  const Slot& slot_;
  const Photo& photo_;
  const CodeBooks& shared_;
  const Segment* const segments_;
  Stretch* const stretches_;
};

struct alignas(16) BlockRow {
  int16_t values[8];
};

// One team does all of a photo.
HEADRACE_PORTABLE void read_codes(const Team& team, Slot& slot, CodeBooks& shared) {
  if (!slot.head().photo) return;
  const Photo& photo = *slot.part<Photo>(slot.head().photo);
  const ScanOnGpu scan(slot, photo, shared);
  const int32_t stretches = photo.stretch_count;

  BlockRow* const coefficients = slot.area<BlockRow>(0);
  team.each_of(photo.stored_blocks() * 8, [&](int32_t row) { coefficients[row] = {}; });
  open_books(team, photo, shared);

  team.each_of(stretches, [&](int32_t index) { scan.guess_start(index); });
  do {
    team.each_of(stretches, [&](int32_t index) { scan.find_exit(index); });
  } while (team.any_of(stretches, [&](int32_t index) { return scan.follow_neighbour(index); }));

  int32_t side = 0;
  for (int32_t distance = 1; distance < photo.most_stretches_in_segment; distance *= 2, side = 1 - side)
    team.each_of(stretches, [&](int32_t index) { scan.add_earlier(index, distance, side); });

  if (team.any_of(stretches, [&](int32_t index) { return scan.store(index, side); }))
    team.each_of(1, [&](int32_t) { slot.verdict = Verdict::kBadCodes; });
}

}  // namespace headrace
