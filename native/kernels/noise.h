// Gaussian noise that is a pure function of a key and a sample's place in its image.
// It uses only integers, sums and products, since the logarithms of a CPU and a GPU differ in their last bits.
#pragma once

#include "change.h"

namespace headrace {

// The values of a change of the kind kNoise. The key comes in three parts, as a float holds only 24 bits exactly.
struct Noise {
  float mean, sigma;  // As shares of white.
  bool clips;
  uint32_t first_key, second_key;
};

HEADRACE_PORTABLE Noise noise_of(const Change& change) {
  const uint32_t low = uint32_t(change.values[3]), middle = uint32_t(change.values[4]);
  const uint32_t high = uint32_t(change.values[5]);
  return {change.values[0], change.values[1], change.values[2] != 0, low | middle << 24, middle >> 8 | high << 16};
}

// The finaliser of MurmurHash3: a bijection in which every input bit reaches every output bit.
HEADRACE_PORTABLE uint32_t scrambled(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
  bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
  return bits ^ bits >> 16;
}

HEADRACE_PORTABLE int32_t bits_of(float value) {
#ifdef __CUDACC_RTC__
  return __float_as_int(value);
#else
  return __builtin_bit_cast(int32_t, value);
#endif
}

// Of a positive number, to within 0.0001.
HEADRACE_PORTABLE float rough_log2(float value) {
  const int32_t bits = bits_of(value);
  const float exponent = float((bits >> 23) - 127);
  const float fraction = float(bits & 0x7FFFFF) * (1.f / 0x800000);
  float sum = 0.059945587f;
  sum = sum * fraction - 0.22771264f;
  sum = sum * fraction + 0.44227418f;
  sum = sum * fraction - 0.71706393f;
  sum = sum * fraction + 1.4426157f;
  return exponent + sum * fraction;
}

// The normal distribution's quantile at one of 2^23 even steps, to within 0.001. It reaches 5.3 either way.
HEADRACE_PORTABLE float standard_normal(uint32_t bits) {
  const float centred = (float(int32_t(bits >> 9)) + 0.5f) * (1.f / 0x400000) - 1;  // Between -1 and 1.
  // The quantile over `centred` is a smooth function of this. The polynomial is a least-squares fit to it.
  const float rarity = -rough_log2((1 - centred) * (1 + centred));
  float sum = 4.4182013e-08f;
  sum = sum * rarity - 3.6222461e-06f;
  sum = sum * rarity + 0.00011683927f;
  sum = sum * rarity - 0.0017880227f;
  sum = sum * rarity + 0.0090418016f;
  sum = sum * rarity + 0.22693442f;
  sum = sum * rarity + 1.2532652f;
  return sum * centred;
}

// `index` counts the image's samples, with the channels innermost. Integers are rounded and clipped, and floats are
// not.
template <class Sample>
HEADRACE_PORTABLE Sample with_noise(Sample level, const Noise& noise, uint32_t index) {
  const uint32_t bits = scrambled(scrambled(index + noise.first_key) ^ noise.second_key);
  const float added = (noise.mean + noise.sigma * standard_normal(bits)) * white<Sample>();
  return nearest_sample<Sample>(float(level) + added);
}

}  // namespace headrace
