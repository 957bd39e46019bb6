#include "jpeg_photo.h"

#include "codecs.h"
#include "jpeg_scan.h"
#include "jpeg_segments.h"

namespace headrace {
namespace {

// At worst, threads never fall into step, and one photo takes as long as one thread would. This bounds that time.
constexpr size_t kMostScanBytes = 16 << 20;
// The same for a segment of a file in which they certainly will not.
constexpr size_t kMostBytesInTurn = 16 << 10;
// Shorter stretches need more rounds to agree.
constexpr uint32_t kFewestStretchBits = 1024;

// As libjpeg checks it. No code may be all ones.
bool is_valid(const JHUFF_TBL& table, bool is_dc) {
  int32_t codes = 0, next_code = 0;
  for (int length = 1; length <= kLongestCode; ++length) {
    codes += table.bits[length];
    next_code = 2 * next_code + table.bits[length];
    if (next_code >= 1 << length) return false;
  }
  if (codes > 256) return false;
  return !is_dc || std::all_of(table.huffval, table.huffval + codes, [](uint8_t size) { return size <= 15; });
}

bool try_copying(std::span<JHUFF_TBL* const> tables, int number, bool is_dc, CodeTable& copy) {
  if (size_t(number) >= tables.size() || !tables[number] || !is_valid(*tables[number], is_dc)) return false;
  std::copy_n(tables[number]->bits + 1, kLongestCode, copy.counts);
  std::copy_n(tables[number]->huffval, 256, copy.symbols);
  return true;
}

// libjpeg smooths only where a sample stands for two pixels, and across only if there are more than two samples.
Upsampling upsampling_of(const Component& component) {
  const bool smooths_across = component.pixels_across == 2 && component.width > 2;
  if (smooths_across && component.pixels_down == 1) return Upsampling::kSmoothAcross;
  if (smooths_across && component.pixels_down == 2) return Upsampling::kSmoothBoth;
  return component.pixels_across == 1 && component.pixels_down == 2 ? Upsampling::kSmoothDown : Upsampling::kRepeat;
}

bool try_describing(const jpeg_decompress_struct& info, int index, Component& component) {
  const jpeg_component_info& stored = info.comp_info[index];
  if (info.cur_comp_info[index] != &stored) return false;
  if (info.max_v_samp_factor % stored.v_samp_factor || info.max_h_samp_factor % stored.h_samp_factor) return false;
  const bool is_alone = info.num_components == 1;
  component.blocks_down = is_alone ? 1 : stored.v_samp_factor;
  component.blocks_across = is_alone ? 1 : stored.h_samp_factor;
  component.pixels_down = info.max_v_samp_factor / stored.v_samp_factor;
  component.pixels_across = info.max_h_samp_factor / stored.h_samp_factor;
  component.height = stored.downsampled_height;
  component.width = stored.downsampled_width;
  component.upsampling = upsampling_of(component);

  if (size_t(stored.quant_tbl_no) >= NUM_QUANT_TBLS || !info.quant_tbl_ptrs[stored.quant_tbl_no]) return false;
  std::copy_n(info.quant_tbl_ptrs[stored.quant_tbl_no]->quantval, kBlockValues, component.quantisers);
  return try_copying(info.dc_huff_tbl_ptrs, stored.dc_tbl_no, true, component.dc) &&
         try_copying(info.ac_huff_tbl_ptrs, stored.ac_tbl_no, false, component.ac);
}

// Then nothing tells a thread which block of an MCU it is in, and it never falls into step.
bool has_one_pair_of_tables(const Photo& photo) {
  const auto is_like_luma = [&](const Component& chroma) {
    const Component& luma = photo.components[0];
    return !std::memcmp(&chroma.dc, &luma.dc, sizeof luma.dc) && !std::memcmp(&chroma.ac, &luma.ac, sizeof luma.ac);
  };
  return photo.component_count == 3 && is_like_luma(photo.components[1]) && is_like_luma(photo.components[2]);
}

bool try_describing(const jpeg_decompress_struct& info, Photo& photo) {
  photo.height = info.image_height;
  photo.width = info.image_width;
  photo.component_count = info.num_components;
  for (uint8_t index = 0; index < info.num_components; ++index) {
    Component& component = photo.components[index];
    if (!try_describing(info, index, component)) return false;
    if (photo.member_count + component.blocks_down * component.blocks_across > kMostBlocksInMcu) return false;
    for (uint8_t row = 0; row < component.blocks_down; ++row)
      for (uint8_t column = 0; column < component.blocks_across; ++column)
        photo.members[photo.member_count++] = {index, row, column};
  }
  return true;
}

Box as_stored(Box box, Size stored, Righting righting) {
  if (righting.transposes) box = {box.left, box.top, box.width, box.height};
  if (righting.from_bottom) box.top = stored.height - box.top - box.height;
  if (righting.from_right) box.left = stored.width - box.left - box.width;
  return box;
}

void divide_into_stretches(Photo& photo, std::span<Segment> segments) {
  uint32_t bits = 0;
  for (const Segment& segment : segments) bits += segment.end_bit - segment.first_bit;
  photo.stretch_bits = std::max(kFewestStretchBits, (bits + kReaders - 1) / kReaders);
  for (Segment& segment : segments) {
    const uint32_t length = segment.end_bit - segment.first_bit;
    const int32_t stretches = std::max(1u, (length + photo.stretch_bits - 1) / photo.stretch_bits);
    segment.first_stretch = photo.stretch_count;
    segment.end_stretch = photo.stretch_count += stretches;
    photo.most_stretches_in_segment = std::max(photo.most_stretches_in_segment, stretches);
  }
}

}  // namespace

Refusal JpegPhoto::add_to(Layout& layout, const Source& source, Box needed) {
  JpegDecoder decoder;
  const Size stored = decoder.read_header(source.bytes);
  const jpeg_decompress_struct& info = decoder.info;
  if (!has_plain_scan(info)) return Refusal::kNotSequential;
  const bool is_colour = info.jpeg_color_space == JCS_YCbCr && source.mode != Mode::kIndex;
  if (!is_colour && info.jpeg_color_space != JCS_GRAYSCALE) return Refusal::kColourSpace;
  Photo photo{};
  if (!try_describing(info, photo)) return Refusal::kUnusualHeader;
  scan_ = decoder.unread();
  if (scan_.size() > kMostScanBytes) return Refusal::kTooLarge;

  const Righting righting = righting_of(source.orientation);
  const Box box = as_stored(needed, stored, righting);
  if (!box.inside(stored)) throw std::out_of_range("the crop lies outside the JPEG");
  photo.top = needed.top;
  photo.left = needed.left;
  photo.is_transposed = righting.transposes;
  photo.is_from_bottom = righting.from_bottom;
  photo.is_from_right = righting.from_right;

  const Size all = mcu_counts(info);
  const Box wanted = mcus_for(info, box, 1);
  photo.mcus_across = all.width;
  photo.first_row = wanted.top;
  photo.first_column = wanted.left;
  photo.rows = wanted.height;
  photo.columns = wanted.width;

  const int64_t mcus = all.height * all.width;
  interval_ = info.restart_interval ? info.restart_interval : mcus;
  segments_ = (mcus + interval_ - 1) / interval_;
  if (size_t(segments_) > scan_.size() / kMarkerBytes) return Refusal::kIrregularMarkers;
  if (has_one_pair_of_tables(photo) && scan_.size() / segments_ > kMostBytesInTurn) return Refusal::kUnusualHeader;
  checks_all_ = source.checking != Checking::kNone || source.orientation != 1;
  end_mcu_ = checks_all_ ? mcus : (wanted.top + wanted.height - 1) * all.width + wanted.left + wanted.width;

  uint64_t samples = 0;
  for (Component& component : std::span(photo.components, photo.component_count)) {
    component.plane = samples;
    samples += wanted.height * wanted.width * component.blocks_down * component.blocks_across * kBlockValues;
  }
  layout.need_areas_of(samples * sizeof(int16_t));
  photo.stretches = layout.add_note((kReaders + segments_) * sizeof(Stretch));
  offset_ = layout.add(photo);
  return Refusal::kNone;
}

uint64_t JpegPhoto::most_bulk_bytes() const {
  return aligned(segments_ * sizeof(Segment)) + aligned(scan_.size() + kSlack);
}

bool JpegPhoto::is_needed(const Photo& photo, int64_t first_mcu, int64_t end_mcu) const {
  if (checks_all_) return true;
  // The first wanted MCU from `first_mcu` on.
  int64_t row = first_mcu / photo.mcus_across, column = first_mcu % photo.mcus_across;
  if (column >= photo.first_column + photo.columns) ++row, column = 0;
  if (row < photo.first_row) row = photo.first_row, column = 0;
  return row * photo.mcus_across + std::max<int64_t>(column, photo.first_column) < end_mcu;
}

uint64_t JpegPhoto::write_bulk(uint8_t* program, uint64_t head_bytes) const {
  const uint32_t* const ends = segment_ends(scan_, segments_);
  if (!ends) return 0;
  Photo& photo = *reinterpret_cast<Photo*>(program + offset_);
  photo.segments = head_bytes;
  photo.bits = head_bytes + aligned(segments_ * sizeof(Segment));
  Segment* const segments = reinterpret_cast<Segment*>(program + photo.segments);
  uint8_t* const bits = program + photo.bits;

  uint8_t* to = bits;
  for (int64_t index = 0; index * interval_ < end_mcu_; ++index) {
    const int64_t first_mcu = index * interval_, end_mcu = std::min(first_mcu + interval_, end_mcu_);
    if (!is_needed(photo, first_mcu, end_mcu)) continue;
    Segment& segment = segments[photo.segment_count++];
    segment.first_bit = 8 * (to - bits);
    to = unstuff(scan_, index ? ends[index - 1] + kMarkerBytes : 0, ends[index], to);
    segment.end_bit = 8 * (to - bits);
    segment.first_block = first_mcu * photo.member_count;
    segment.end_block = end_mcu * photo.member_count;
  }
  divide_into_stretches(photo, {segments, size_t(photo.segment_count)});
  to = std::fill_n(to, kAlignment, 0);  // Readers look ahead.
  return aligned(to - program);
}

}  // namespace headrace
