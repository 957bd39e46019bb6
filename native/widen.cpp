#include "widen.h"

#include "streaming.h"

namespace headrace {
namespace {

template <class Signed>
void widen_from(const uint8_t* __restrict from, size_t count, Widening how, int64_t* __restrict to) {
  using Unsigned = std::make_unsigned_t<Signed>;
  if (how.is_signed) {
    write_values(to, count, how.streams, [=](size_t i) { return load<Signed>(from + i * sizeof(Signed)); });
  } else {
    write_values(to, count, how.streams, [=](size_t i) { return load<Unsigned>(from + i * sizeof(Signed)); });
  }
}

void widen_any(const uint8_t* from, size_t count, Widening how, int64_t* to) {
  if (how.width == 1) return widen_from<int8_t>(from, count, how, to);
  if (how.width == 2) return widen_from<int16_t>(from, count, how, to);
  return widen_from<int32_t>(from, count, how, to);
}

[[gnu::flatten]] HEADRACE_AVX2 void widen_avx2(const uint8_t* from, size_t count, Widening how, int64_t* to) {
  widen_any(from, count, how, to);
}

}  // namespace

void widen(const uint8_t* from, size_t count, Widening how, int64_t* to) {
  (use_simd() ? widen_avx2 : widen_any)(from, count, how, to);
}

}  // namespace headrace
