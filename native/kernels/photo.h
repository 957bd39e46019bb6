// A sequential JPEG, as the host has prepared it for the GPU.
#pragma once

#include "portable.h"

namespace headrace {

constexpr int kMostComponents = 3, kMostBlocksInMcu = 10, kBlockValues = 64, kLongestCode = 16;
// The threads that read one photo's Huffman codes.
constexpr int kReaders = 512;

// As the file has it.
struct CodeTable {
  uint8_t counts[kLongestCode];  // Of the codes of each length, from 1 on.
  uint8_t symbols[256];
};

enum class Upsampling : int32_t { kRepeat, kSmoothAcross, kSmoothDown, kSmoothBoth };

struct Component {
  int32_t blocks_down, blocks_across;  // In an MCU.
  int32_t pixels_down, pixels_across;  // For each of its samples.
  int32_t height, width;               // In samples.
  Upsampling upsampling;
  uint64_t plane;  // Where its samples start in area 1.
  uint16_t quantisers[kBlockValues];
  CodeTable dc, ac;
};

// An MCU is the smallest group of blocks that has all components. This is one of those blocks.
struct Member {
  uint8_t component, row, column;
};

// The codes between two restart markers, or all codes. Each begins in a known state.
struct Segment {
  uint32_t first_bit, end_bit;
  int32_t first_block, end_block;  // Counted through the file. Codes past the last block are ignored.
  int32_t first_stretch, end_stretch;
};

// Where a reader is.
struct Place {
  uint32_t bit;
  uint16_t member, coefficient;

  HEADRACE_PORTABLE bool operator!=(Place other) const {
    return bit != other.bit || member != other.member || coefficient != other.coefficient;
  }
};

// What a reader has passed. DC coefficients are stored as differences, and their sums may wrap around.
struct Tally {
  uint32_t blocks, dc_first, dc_second, dc_third;

  HEADRACE_PORTABLE Tally operator+(Tally other) const {
    return {blocks + other.blocks, dc_first + other.dc_first, dc_second + other.dc_second, dc_third + other.dc_third};
  }
};

// The part of a segment that one thread reads. The GPU keeps these in the photo's notes.
struct Stretch {
  Place start, exit;
  int32_t segment;
  int32_t is_stale;  // Whether `exit` and the tally come from an earlier `start`.
  Tally tallies[2];
};

struct Photo {
  int32_t height, width;  // As stored.
  int32_t component_count, member_count;
  Component components[kMostComponents];
  Member members[kMostBlocksInMcu];

  // These count MCUs. Only those in the box of `rows` and `columns` are stored and transformed.
  int32_t mcus_across, first_row, first_column, rows, columns;

  uint64_t bits, segments;  // In the program. The bits have no stuffing, and eight readable bytes after them.
  uint64_t stretches;       // In the notes.
  int32_t segment_count, stretch_count, most_stretches_in_segment;
  uint32_t stretch_bits;

  // The wanted pixels start at `top` and `left` of the upright image.
  int32_t top, left;
  int32_t is_transposed, is_from_bottom, is_from_right;

  HEADRACE_PORTABLE int32_t stored_blocks() const { return rows * columns * member_count; }
};

}  // namespace headrace
