// What every kernel shares: byte spans, the two kinds of failure, and the SIMD switch.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#if defined(__x86_64__)
#define HEADRACE_X86 1
#define HEADRACE_AVX2 __attribute__((target("avx2,bmi,bmi2")))
#include <immintrin.h>
#else
#define HEADRACE_AVX2
#endif

namespace headrace {

using Bytes = std::span<const uint8_t>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// The bytes are wrong. Reading them again will not help.
struct BadData : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The bytes could not be fetched.
struct IoFailure : std::runtime_error {
  IoFailure(int code, const std::string& message) : std::runtime_error(message), code(code) {}
  explicit IoFailure(int code) : IoFailure(code, std::strerror(code)) {}
  int code;
};

// Either of the above, with the row of the chunk that caused it. `code` is 0 for bad data.
struct RowFailure {
  size_t row;
  std::string message;
  int code;
};

template <class Row, class Loop>
void blaming(const Row& row, Loop&& loop) {
  try {
    loop();
  } catch (const BadData& error) {
    throw RowFailure{row, error.what(), 0};
  } catch (const IoFailure& error) {
    throw RowFailure{row, error.what(), error.code};
  }
}

template <class Body>
void for_each_row(size_t rows, Body&& body) {
  size_t row = 0;
  blaming(row, [&] {
    for (; row < rows; ++row) body(row);
  });
}

template <class T>
T load(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// Grows a reusable buffer. Never shrinks, so a thread pays for its pages once.
template <class T>
T* grown(std::vector<T>& scratch, size_t count) {
#ifdef HEADRACE_SANITIZED
  if (scratch.size() != count) scratch = std::vector<T>(count);  // Spare room would hide an overrun.
#else
  if (scratch.size() < count) scratch = std::vector<T>(count + count / 4);
#endif
  return scratch.data();
}

// Calls body(n) with a compile-time constant for the usual small values.
template <class Body>
[[gnu::always_inline]] inline void specialise(size_t n, Body&& body) {
  if (n == 1) return body(std::integral_constant<size_t, 1>());
  if (n == 3) return body(std::integral_constant<size_t, 3>());
  if (n == 4) return body(std::integral_constant<size_t, 4>());
  body(n);
}

inline std::atomic<bool> simd_allowed{true};

// Every CPU with these also has BMI1 and the CRC-32C instruction.
inline bool use_simd() {
#ifdef HEADRACE_X86
  return simd_allowed.load(std::memory_order_relaxed) && __builtin_cpu_supports("avx2") &&
         __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

}  // namespace headrace
