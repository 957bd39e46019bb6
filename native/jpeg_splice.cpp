#include "jpeg_splice.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace headrace {
namespace {

constexpr uint8_t kStartOfImage = 0xD8, kFrame = 0xC1, kRestartInterval = 0xDD, kScan = 0xDA;
constexpr size_t kMarkerBytes = 2, kLongestHeader = 64, kStride = 64;

// In coded data, a 0xFF that is not a marker has a zero after it.
bool is_marker(const uint8_t* at) { return at[0] == 0xFF && at[1] != 0; }

#ifdef HEADRACE_X86
HEADRACE_AVX2 uint64_t markers_among_32(const uint8_t* at) {
  const __m256i is_ff = _mm256_cmpeq_epi8(_mm256_loadu_si256((const __m256i*)at), _mm256_set1_epi8(-1));
  const __m256i next_is_zero = _mm256_cmpeq_epi8(_mm256_loadu_si256((const __m256i*)(at + 1)), _mm256_setzero_si256());
  return uint32_t(_mm256_movemask_epi8(_mm256_andnot_si256(next_is_zero, is_ff)));
}

// Notes four places in each stride, whether or not there are so many, because a branch for each would be mispredicted.
HEADRACE_AVX2 void find_markers_avx2(Bytes data, size_t& at, uint32_t*& found, const uint32_t* enough) {
  for (; at + kStride < data.size() && found < enough; at += kStride) {
    uint64_t markers = markers_among_32(&data[at]) | markers_among_32(&data[at + 32]) << 32;
    uint32_t* next = found;
    found += std::popcount(markers);
    do {
      for (int i = 0; i < 4; ++i, markers &= markers - 1) *next++ = at + std::countr_zero(markers);
    } while (markers);
  }
}
#endif

// Where the marker after each segment is. All are checked, or a lost stretch of the file could shift the picture.
const uint32_t* segment_ends(Bytes data, size_t segments) {
  thread_local std::vector<uint32_t> scratch;
  if (data.size() > UINT32_MAX || segments > data.size() / kMarkerBytes) return nullptr;
  uint32_t *const ends = grown(scratch, segments + kStride), *found = ends;
  size_t at = 0;
#ifdef HEADRACE_X86
  if (use_simd()) find_markers_avx2(data, at, found, ends + segments);
#endif
  for (; at + 1 < data.size() && found < ends + segments; ++at)
    if (is_marker(&data[at])) *found++ = at;
  if (found < ends + segments || data[ends[segments - 1] + 1] != JPEG_EOI) return nullptr;
  for (size_t segment = 0; segment + 1 < segments; ++segment)
    if (data[ends[segment] + 1] != JPEG_RST0 + segment % 8) return nullptr;
  return ends;
}

uint8_t* write_header(const jpeg_decompress_struct& info, Size size, uint8_t* to) {
  const auto put = [&](auto... bytes) { ((*to++ = uint8_t(bytes)), ...); };
  const int components = info.num_components;
  put(0xFF, kStartOfImage);
  put(0xFF, kFrame, 0, 8 + 3 * components, 8, size.height >> 8, size.height, size.width >> 8, size.width, components);
  for (const jpeg_component_info& component : std::span(info.comp_info, components))
    put(component.component_id, component.h_samp_factor << 4 | component.v_samp_factor, component.quant_tbl_no);
  put(0xFF, kRestartInterval, 0, 4, info.restart_interval >> 8, info.restart_interval);
  put(0xFF, kScan, 0, 6 + 2 * components, components);
  for (const jpeg_component_info* component : std::span(info.cur_comp_info, components))
    put(component->component_id, component->dc_tbl_no << 4 | component->ac_tbl_no);
  put(info.Ss, info.Se, 0);
  return to;
}

// The pixels from `start` to `end` that lie within `limit`, widened to multiples of `step`.
std::pair<int64_t, int64_t> covering(int64_t start, int64_t end, int64_t step, int64_t limit) {
  return {std::max<int64_t>(start, 0) / step * step, std::min((end + step - 1) / step * step, limit)};
}

}  // namespace

bool has_segments(const jpeg_decompress_struct& info) {
  const bool is_sequential = !info.progressive_mode && info.Ss == 0 && info.Se == DCTSIZE2 - 1;
  return info.restart_interval && is_sequential && !info.arith_code && info.data_precision == 8 &&
         info.comps_in_scan == info.num_components;
}

std::optional<Splice> splice_jpeg(const JpegDecoder& decoder, Box box) {
  thread_local std::vector<uint8_t> scratch;
  const auto& info = decoder.info;
  const Size mcu = mcu_size(info), mcus = mcu_counts(info);
  const int64_t interval = info.restart_interval;
  // Segments that run on from row to row can only be cut where one of them begins a row.
  const bool has_columns = mcus.width % interval == 0;
  const int64_t tile_height = interval / std::gcd(interval, mcus.width) * mcu.height;
  const int64_t tile_width = (has_columns ? interval : mcus.width) * mcu.width;
  const auto [top, bottom] = covering(box.top, box.top + box.height, tile_height, info.image_height);
  const auto [left, right] = covering(box.left, box.left + box.width, tile_width, info.image_width);

  const Bytes data = decoder.unread();
  const auto segments_before = [&](int64_t row, int64_t x) {
    return (row * mcus.width + (x + mcu.width - 1) / mcu.width + interval - 1) / interval;
  };
  const uint32_t* ends = segment_ends(data, segments_before(mcus.height, 0));
  if (!ends) return std::nullopt;

  uint8_t* const file = grown(scratch, kLongestHeader + data.size());
  uint8_t* to = write_header(info, {bottom - top, right - left}, file);
  size_t written = 0;
  for (int64_t row = top / mcu.height; row * mcu.height < bottom; ++row) {
    const int64_t first = segments_before(row, left), end = segments_before(row, right);
    if (first == end) continue;
    const size_t start = first ? ends[first - 1] + kMarkerBytes : 0, length = ends[end - 1] + kMarkerBytes - start;
    std::memcpy(to, data.data() + start, length);
    for (int64_t segment = first; segment < end; ++segment) to[ends[segment] + 1 - start] = JPEG_RST0 + written++ % 8;
    to += length;
  }
  to[-1] = JPEG_EOI;
  return Splice{{file, to}, top, left};
}

}  // namespace headrace
