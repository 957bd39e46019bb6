// Gives libjpeg only the blocks that a crop needs. It is told of a smaller image, and this takes the place of its
// Huffman decoder: it jumps to restart markers, and passes quickly over whatever else lies between wanted blocks.
#pragma once

#include "jpeg_huffman.h"

namespace headrace {

// Whether it has one scan, of 8 bits, sequential and with Huffman codes. Nearly all photos do.
bool has_plain_scan(const jpeg_decompress_struct& info);

// The pixels around a crop that its chroma depends on.
Size margin_of(const jpeg_decompress_struct& info);

// The MCUs that cover `box` and its margin. The box is in an image that is smaller by `reduction`.
Box mcus_for(const jpeg_decompress_struct& info, Box box, int reduction);

class ScanReader {
 public:
  // Turns `decoder`, which has read a plain scan's header, to a box of MCUs. False, with the decoder as it was, if the
  // file's markers are not all in place. With `reads_all`, it jumps over nothing.
  bool try_opening(JpegDecoder& decoder, Box wanted, bool reads_all);
  // After jpeg_start_decompress.
  void take_over(jpeg_decompress_struct& info);
  // After the last wanted MCU.
  void read_rest();
  // Whether it met a bad code or ran out of data, so that the pixels are worthless.
  bool has_failed() const { return has_failed_; }

  int64_t top, left;  // Of the smaller image, in pixels.

 private:
  struct Block {
    const HuffmanTable *dc_table, *ac_table;
    int component;
  };

  static boolean on_mcu(j_decompress_ptr info, JBLOCKROW* blocks);
  void read_next(JBLOCKROW* blocks);
  void read_next_bmi2(JBLOCKROW* blocks);
  void pass_over_until(int64_t mcu);
  void read_rest_bmi2();
  void open_segment(int64_t segment);
  template <bool kStores>
  void read_mcu(JBLOCKROW* blocks);

  uint8_t header_[64];
  Bytes scan_;
  const uint32_t* segment_ends_;
  std::vector<uint8_t> segment_;
  const uint8_t* end_of_segment_;
  HuffmanTable tables_[2][NUM_HUFF_TBLS];
  std::vector<Block> blocks_;

  // These count MCUs.
  int64_t count_, interval_, across_, wanted_across_, wanted_, end_of_row_, at_, next_restart_;
  BitReader reader_;
  uint32_t dc_[MAX_COMPS_IN_SCAN];
  bool reads_all_, has_failed_;
};

}  // namespace headrace
