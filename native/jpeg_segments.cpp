#include "jpeg_segments.h"

#include <algorithm>
#include <bit>

#include "libjpeg.h"

namespace headrace {
namespace {

constexpr size_t kStride = 64;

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

HEADRACE_AVX2 void unstuff_avx2(Bytes data, size_t& at, size_t end, uint8_t*& to) {
  while (at < end && at + 32 <= data.size()) {
    const __m256i bytes = _mm256_loadu_si256((const __m256i*)&data[at]);
    _mm256_storeu_si256((__m256i*)to, bytes);
    const uint32_t stuffed = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
    const size_t kept = std::min<size_t>(stuffed ? std::countr_zero(stuffed) + 1 : 32, end - at);
    to += kept;
    at += kept + (stuffed != 0);
  }
}
#endif

}  // namespace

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

uint8_t* unstuff(Bytes data, size_t at, size_t end, uint8_t* to) {
#ifdef HEADRACE_X86
  if (use_simd()) unstuff_avx2(data, at, end, to);
#endif
  for (; at < end; at += 1 + (data[at] == 0xFF)) *to++ = data[at];
  return to;
}

}  // namespace headrace
