#include "png_rows.h"

#include "inflate.h"

namespace headrace {
namespace {

enum Predictor : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

// A pixel's samples side by side, wide enough for their differences. Spare lanes hold its neighbours'.
using Lanes = int16_t __attribute__((vector_size(16)));
using Packed = uint8_t __attribute__((vector_size(8)));

Lanes load_pixel(const uint8_t* at) { return __builtin_convertvector(load<Packed>(at), Lanes); }

Lanes magnitude(Lanes x) { return x < 0 ? -x : x; }

template <size_t kChannels, class Predict>
void add_predictions(uint8_t* row, const uint8_t* above, size_t size, Predict&& predict) {
  Lanes left{}, above_left{};
  for (size_t at = 0; at < size; at += kChannels) {
    const Lanes up = load_pixel(above + at);
    left = (load_pixel(row + at) + predict(left, up, above_left)) & 0xFF;
    above_left = up;
    const Packed samples = __builtin_convertvector(left, Packed);
    std::memcpy(row + at, &samples, kChannels);
  }
}

template <size_t kChannels>
void unfilter(uint8_t predictor, uint8_t* __restrict row, const uint8_t* __restrict above, size_t size) {
  if (predictor == kUp)
    for (size_t at = 0; at < size; ++at) row[at] += above[at];
  if (predictor == kSub) add_predictions<kChannels>(row, above, size, [](Lanes left, Lanes, Lanes) { return left; });
  if (predictor == kAverage)
    add_predictions<kChannels>(row, above, size, [](Lanes left, Lanes up, Lanes) { return (left + up) >> 1; });
  if (predictor == kPaeth)
    add_predictions<kChannels>(row, above, size, [](Lanes left, Lanes up, Lanes corner) {
      const Lanes from_left = magnitude(up - corner), from_up = magnitude(left - corner);
      const Lanes from_corner = magnitude(left - corner + (up - corner));
      const Lanes from_others = from_corner < from_up ? from_corner : from_up;
      return from_others < from_left ? (from_corner < from_up ? corner : up) : left;
    });
}

template <size_t kChannels>
[[gnu::flatten]] HEADRACE_AVX2 void unfilter_avx2(uint8_t predictor, uint8_t* row, const uint8_t* above, size_t size) {
  unfilter<kChannels>(predictor, row, above, size);
}

template <size_t kChannels>
auto unfilter_for() {
  return use_simd() ? unfilter_avx2<kChannels> : unfilter<kChannels>;
}

uint32_t big_endian(const uint8_t* at) { return __builtin_bswap32(load<uint32_t>(at)); }

}  // namespace

std::vector<Bytes> intact_png_data(Bytes file) {
  constexpr size_t kSignatureBytes = 8, kFrameBytes = 12;
  std::vector<Bytes> pieces;
  for (Bytes rest = file.subspan(kSignatureBytes); rest.size() >= kFrameBytes;) {
    const size_t length = big_endian(rest.data());
    if (length > rest.size() - kFrameBytes) break;
    const bool is_data = !std::memcmp(rest.data() + 4, "IDAT", 4), is_first_after = !is_data && !pieces.empty();
    // The chunk after the data is checked too, or it could be more data under a damaged name.
    if ((is_data || is_first_after) && crc32_of(rest.subspan(4, length + 4)) != big_endian(rest.data() + 8 + length))
      break;
    if (is_first_after) return pieces;
    if (is_data) pieces.push_back(rest.subspan(8, length));
    rest = rest.subspan(kFrameBytes + length);
  }
  return {};
}

std::optional<ImageView> decode_png_rows(std::span<const Bytes> data, Size size, size_t channels, Box box) {
  thread_local std::vector<uint8_t> scratch;
  // Each row starts with its predictor. A row of zeros comes first, for the top row to be predicted from.
  const size_t stride = 1 + size.width * channels, rows = box.top + box.height;
  uint8_t* const first = grown(scratch, (1 + rows) * stride + kSlack) + stride;
  std::memset(first - stride, 0, stride);
  if (!inflate_start(data, {first, rows * stride})) return std::nullopt;

  size_t y = box.top;
  while (y > 0 && first[y * stride] > kSub) --y;  // Nothing above such a row matters.
  const auto undo = channels == 1 ? unfilter_for<1>() : channels == 3 ? unfilter_for<3>() : unfilter_for<4>();
  for (; y < rows; ++y) {
    uint8_t* row = first + y * stride;
    if (row[0] > kPaeth) return std::nullopt;
    undo(row[0], row + 1, row + 1 - stride, (box.left + box.width) * channels);
  }
  return ImageView{first + 1, size, stride, channels, 1}.crop(box);
}

}  // namespace headrace
