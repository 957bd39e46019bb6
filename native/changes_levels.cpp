// Posterize, solarize, lifting shadows, autocontrast and equalize, which give each level a new one.
#include "changes_parts.h"

namespace headrace {
namespace {

void posterize(const uint8_t* __restrict from, size_t count, int bits, uint8_t* __restrict to) {
  for (size_t i = 0; i < count; ++i) to[i] = posterized(from[i], bits);
}

void solarize(const uint8_t* __restrict from, size_t count, uint8_t lowest, uint8_t* __restrict to) {
  for (size_t i = 0; i < count; ++i) to[i] = solarized(from[i], lowest);
}

// For uint16 and floats.
template <class Sample>
void solarize_wide(const uint8_t* __restrict from, size_t count, float lowest, Sample* __restrict to) {
  for (size_t i = 0; i < count; ++i) {
    const float level = sample_at<Sample>(from, i);
    to[i] = Sample(level >= lowest ? white<Sample>() - level : level);
  }
}

void lift_shadows(const uint8_t* __restrict from, size_t count, uint8_t added, uint8_t* __restrict to) {
  for (size_t i = 0; i < count; ++i) to[i] = with_shadows_lifted(from[i], added);
}

using MakeTable = void (*)(const uint32_t* counts, uint8_t* table);

template <size_t kChannels>
void map_by_histogram(const uint8_t* __restrict from, size_t count, MakeTable make_table, uint8_t* __restrict to) {
  // Neighbours are often alike. Counting them apart lets the CPU start on one before it has stored the other.
  constexpr size_t kLanes = 6;
  uint32_t counts[kLanes][256] = {};
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    for (size_t lane = 0; lane < kLanes; ++lane) ++counts[lane][from[i + lane]];
  for (; i < count; ++i) ++counts[i % kLanes][from[i]];
  for (size_t lane = kChannels; lane < kLanes; ++lane)
    for (size_t level = 0; level < 256; ++level) counts[lane % kChannels][level] += counts[lane][level];

  uint8_t tables[kChannels][256];
  for (size_t c = 0; c < kChannels; ++c) make_table(counts[c], tables[c]);
  for (i = 0; i < count; i += kChannels)
    for (size_t c = 0; c < kChannels; ++c) to[i + c] = tables[c][from[i + c]];
}

}  // namespace

ImageView change_levels(const ImageView& image, const Change& change) {
  require_grey_or_rgb(image);
  const float value = change.values[0];
  if (change.kind == ChangeKind::kSolarize && image.sample_bytes > 1) {
    const Canvas to = canvas_for(image, image.channels);
    with_sample_type(image, [&]<class Sample>(Sample) {
      vectorised<solarize_wide<Sample>>(image.data, samples_of(image), value, samples_in<Sample>(to));
    });
    return to;
  }
  require_uint8(image);
  if (change.kind == ChangeKind::kSolarize && value >= 256) return image;
  const Canvas to = canvas_for(image, image.channels);
  if (change.kind == ChangeKind::kPosterize) {
    vectorised<posterize>(image.data, samples_of(image), int(confined(value, 0, 8)), to.row(0));
  } else if (change.kind == ChangeKind::kSolarize) {
    vectorised<solarize>(image.data, samples_of(image), uint8_t(confined(value, 0, 255)), to.row(0));
  } else if (change.kind == ChangeKind::kLiftShadows) {
    vectorised<lift_shadows>(image.data, samples_of(image), uint8_t(confined(value, 0, 255)), to.row(0));
  } else {
    const MakeTable make_table = change.kind == ChangeKind::kEqualize ? equalize_table : autocontrast_table;
    const auto map = image.channels == 3 ? map_by_histogram<3> : map_by_histogram<1>;
    map(image.data, samples_of(image), make_table, to.row(0));
  }
  return to;
}

}  // namespace headrace
