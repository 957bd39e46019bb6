#include "inflate.h"

#include <zlib.h>

#ifdef HEADRACE_ISAL
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#endif

namespace headrace {
namespace {

// The two libraries name their fields alike.
template <class Stream, class Advance>
bool fill(Stream& stream, std::span<const Bytes> pieces, std::span<uint8_t> into, Advance&& advance) {
  stream.next_out = into.data();
  stream.avail_out = into.size();
  for (const Bytes piece : pieces) {
    stream.next_in = const_cast<uint8_t*>(piece.data());
    stream.avail_in = piece.size();
    if (!piece.empty() && !advance()) return false;
    if (!stream.avail_out) return true;
  }
  return false;
}

}  // namespace

#ifdef HEADRACE_ISAL
bool has_isal() { return true; }
#else
bool has_isal() { return false; }
#endif

bool inflate_start(std::span<const Bytes> pieces, std::span<uint8_t> into) {
#ifdef HEADRACE_ISAL
  if (simd_allowed) {
    thread_local std::vector<inflate_state> states(1);
    isal_inflate_init(&states[0]);
    states[0].crc_flag = ISAL_ZLIB;
    return fill(states[0], pieces, into, [] { return isal_inflate(&states[0]) == ISAL_DECOMP_OK; });
  }
#endif
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  const bool filled = fill(stream, pieces, into, [&] { return inflate(&stream, Z_NO_FLUSH) >= Z_OK; });
  inflateEnd(&stream);
  return filled;
}

uint32_t crc32_of(Bytes data) {
#ifdef HEADRACE_ISAL
  if (simd_allowed) return crc32_gzip_refl(0, data.data(), data.size());
#endif
  return crc32_z(0, data.data(), data.size());
}

}  // namespace headrace
