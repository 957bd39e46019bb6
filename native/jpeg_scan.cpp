#include "jpeg_scan.h"

#include <utility>

#include "jpeg_segments.h"

namespace headrace {
namespace {

constexpr uint8_t kStartOfImage = 0xD8, kFrame = 0xC1, kScan = 0xDA;

// How libjpeg's `jpeg_entropy_decoder` begins, from libjpeg 6b to libjpeg-turbo 3. Its header is not always installed.
struct EntropyDecoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};
constexpr bool kKnowsLibjpeg = LIBJPEG_TURBO_VERSION_NUMBER < 4'000'000;

// A file with no tables and no data.
uint8_t* write_header(const jpeg_decompress_struct& info, Size size, uint8_t* to) {
  const auto put = [&](auto... bytes) { ((*to++ = uint8_t(bytes)), ...); };
  const int components = info.num_components;
  put(0xFF, kStartOfImage);
  put(0xFF, kFrame, 0, 8 + 3 * components, 8, size.height >> 8, size.height, size.width >> 8, size.width, components);
  for (const jpeg_component_info& component : std::span(info.comp_info, components))
    put(component.component_id, component.h_samp_factor << 4 | component.v_samp_factor, component.quant_tbl_no);
  put(0xFF, kScan, 0, 6 + 2 * components, components);
  for (const jpeg_component_info* component : std::span(info.cur_comp_info, components))
    put(component->component_id, component->dc_tbl_no << 4 | component->ac_tbl_no);
  put(info.Ss, info.Se, 0, 0xFF, JPEG_EOI);
  return to;
}

// The steps that cover the pixels from `start` to `end`, as far as those lie within `limit`: the first, and how many.
std::pair<int64_t, int64_t> covering(int64_t start, int64_t end, int64_t step, int64_t limit) {
  const int64_t first = std::max<int64_t>(start, 0) / step;
  return {first, (std::min(end, limit) + step - 1) / step - first};
}

}  // namespace

bool has_plain_scan(const jpeg_decompress_struct& info) {
  const bool is_sequential = !info.progressive_mode && info.Ss == 0 && info.Se == DCTSIZE2 - 1;
  return is_sequential && !info.arith_code && info.data_precision == 8 && info.comps_in_scan == info.num_components;
}

// Chroma is interpolated from its neighbours, so the edges of a partial decode differ from a whole one. One pixel
// would do across too, but libjpeg does not interpolate rows of up to four.
Size margin_of(const jpeg_decompress_struct& info) {
  return {info.max_v_samp_factor > 1 ? 1 : 0, info.max_h_samp_factor > 1 ? 4 : 0};
}

Box mcus_for(const jpeg_decompress_struct& info, Box box, int reduction) {
  const Size margin = margin_of(info), mcu = mcu_size(info);
  const int64_t top = box.top - margin.height, bottom = box.top + box.height + margin.height;
  const int64_t left = box.left - margin.width, right = box.left + box.width + margin.width;
  const auto [first_row, rows] = covering(top * reduction, bottom * reduction, mcu.height, info.image_height);
  const auto [first_column, columns] = covering(left * reduction, right * reduction, mcu.width, info.image_width);
  return {first_row, first_column, rows, columns};
}

bool ScanReader::try_opening(JpegDecoder& decoder, Box wanted, bool reads_all) {
  auto& info = decoder.info;
  const Size mcu = mcu_size(info), mcus = mcu_counts(info);
  count_ = mcus.height * mcus.width;
  interval_ = info.restart_interval ? info.restart_interval : count_;
  scan_ = decoder.unread();
  segment_ends_ = kKnowsLibjpeg ? segment_ends(scan_, (count_ + interval_ - 1) / interval_) : nullptr;
  if (!segment_ends_) return false;

  top = wanted.top * mcu.height, left = wanted.left * mcu.width;
  const int64_t bottom = std::min<int64_t>(top + wanted.height * mcu.height, info.image_height);
  const int64_t right = std::min<int64_t>(left + wanted.width * mcu.width, info.image_width);
  const J_COLOR_SPACE space = info.jpeg_color_space;
  decoder.read_header({header_, write_header(info, {bottom - top, right - left}, header_)});
  info.jpeg_color_space = space;
  decoder.scan_reader = this;

  across_ = mcus.width, wanted_across_ = wanted.width;
  wanted_ = wanted.top * across_ + wanted.left;
  end_of_row_ = wanted_ + wanted_across_;
  at_ = next_restart_ = 0;
  reads_all_ = reads_all, has_failed_ = false;
  return true;
}

void ScanReader::take_over(jpeg_decompress_struct& info) {
  bool is_built[2][NUM_HUFF_TBLS] = {};
  const auto table = [&](bool is_ac, int number) {
    if (!std::exchange(is_built[is_ac][number], true))
      tables_[is_ac][number].build(*(is_ac ? info.ac_huff_tbl_ptrs : info.dc_huff_tbl_ptrs)[number], is_ac);
    return &tables_[is_ac][number];
  };
  blocks_.clear();
  for (const int member : std::span(info.MCU_membership, info.blocks_in_MCU)) {
    const jpeg_component_info& component = *info.cur_comp_info[member];
    blocks_.push_back({table(false, component.dc_tbl_no), table(true, component.ac_tbl_no), member});
  }
  reinterpret_cast<EntropyDecoder*>(info.entropy)->decode_mcu = on_mcu;
}

void ScanReader::open_segment(int64_t segment) {
  const size_t start = segment ? segment_ends_[segment - 1] + kMarkerBytes : 0, end = segment_ends_[segment];
  // Bounds are checked once for each MCU.
  uint8_t* const bytes = grown(segment_, end - start + blocks_.size() * kLongestBlockBytes + kSlack);
  end_of_segment_ = unstuff(scan_, start, end, bytes);
  reader_ = {bytes};
  reader_.refill();
  std::ranges::fill(dc_, 0);
  at_ = segment * interval_, next_restart_ = at_ + interval_;
}

template <bool kStores>
inline void ScanReader::read_mcu(JBLOCKROW* blocks) {
  BitReader reader = reader_;  // So that it stays in registers.
  bool is_bad = false;
  for (const auto& [dc_table, ac_table, component] : blocks_)
    read_block<kStores>(reader, *dc_table, *ac_table, dc_[component], kStores ? **blocks++ : nullptr, is_bad);
  has_failed_ = is_bad || reader.has_passed(end_of_segment_);
  reader_ = reader;
  ++at_;
}

inline void ScanReader::pass_over_until(int64_t mcu) {
  while (at_ < mcu && !has_failed_) {
    if (at_ == next_restart_) open_segment(at_ / interval_);
    read_mcu<false>(nullptr);
  }
}

// libjpeg gives no blocks for rows that it skips.
inline void ScanReader::read_next(JBLOCKROW* blocks) {
  if (blocks && !has_failed_) {
    if (reads_all_) pass_over_until(wanted_);
    if (wanted_ >= next_restart_) open_segment(wanted_ / interval_);
    pass_over_until(wanted_);
    if (!has_failed_) read_mcu<true>(blocks);
  }
  if (++wanted_ == end_of_row_) end_of_row_ += across_, wanted_ = end_of_row_ - wanted_across_;
}

[[gnu::flatten]] HEADRACE_AVX2 void ScanReader::read_next_bmi2(JBLOCKROW* blocks) { read_next(blocks); }

[[gnu::flatten]] HEADRACE_AVX2 void ScanReader::read_rest_bmi2() { pass_over_until(count_); }

void ScanReader::read_rest() { use_simd() ? read_rest_bmi2() : pass_over_until(count_); }

boolean ScanReader::on_mcu(j_decompress_ptr info, JBLOCKROW* blocks) {
  ScanReader& reader = *JpegDecoder::of(info).scan_reader;
  use_simd() ? reader.read_next_bmi2(blocks) : reader.read_next(blocks);
  return TRUE;
}

}  // namespace headrace
