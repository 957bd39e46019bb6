// Affine warps, a pixel at a time unless another file has a faster way.
#include "changes_warp.h"

namespace headrace {
namespace {

Canvas empty_frame(const ImageView& image, int64_t margin) {
  thread_local std::vector<uint8_t> scratch;
  const auto [height, width] = image.size;
  return Canvas(scratch, {height + 2 * margin, width + 2 * margin}, image.channels, image.sample_bytes);
}

// A copy with `margin` pixels of fill on each side, so that a warp need not ask which pixels are inside.
ImageView framed(const ImageView& image, int64_t margin, Bytes fill) {
  const int64_t height = image.size.height;
  const Canvas frame = empty_frame(image, margin);
  uint8_t* all_fill = frame.row(0);
  repeat_pixel(fill, frame.stride, all_fill);

  const size_t margin_bytes = margin * fill.size();
  for (int64_t y = 1; y < frame.size.height; ++y) {
    if (y < margin || y >= margin + height) {
      std::memcpy(frame.row(y), all_fill, frame.stride);
    } else {
      std::memcpy(frame.row(y), all_fill, margin_bytes);
      std::memcpy(frame.row(y) + margin_bytes, image.row(y - margin), image.stride);
      std::memcpy(frame.row(y) + margin_bytes + image.stride, all_fill, margin_bytes);
    }
  }
  return frame;
}

// The same, but the margin repeats the image's edge.
ImageView framed_by_edge(const ImageView& image, int64_t margin) {
  const Canvas frame = empty_frame(image, margin);
  const size_t pixel_bytes = image.pixel_bytes(), margin_bytes = margin * pixel_bytes;
  for (int64_t y = 0; y < frame.size.height; ++y) {
    const uint8_t* line = image.row(clamped<int64_t>(y - margin, 0, image.size.height - 1));
    const Bytes first_pixel(line, pixel_bytes), last_pixel(line + image.stride - pixel_bytes, pixel_bytes);
    repeat_pixel(first_pixel, margin_bytes, frame.row(y));
    std::memcpy(frame.row(y) + margin_bytes, line, image.stride);
    repeat_pixel(last_pixel, margin_bytes, frame.row(y) + margin_bytes + image.stride);
  }
  return frame;
}

// The columns from `first` to before `end`.
struct Columns {
  int32_t first, end;
};

// The first of these columns for which `holds` is true, given that it stays true from there on.
template <class Holds>
int32_t first_where(Columns columns, Holds holds) {
  while (columns.first < columns.end) {
    const int32_t middle = (columns.first + columns.end) / 2;
    if (holds(middle)) {
      columns.end = middle;
    } else {
      columns.first = middle + 1;
    }
  }
  return columns.first;
}

// Keeps the columns of row `y` whose places along one axis are inside the image. Places only rise or only fall.
Columns inside(Columns columns, const float* matrix_row, int32_t y, int32_t length) {
  const auto is_before = [=](int32_t x) { return is_before_image(warped_place(matrix_row, y, x)); };
  const auto is_after = [=](int32_t x) { return is_after_image(warped_place(matrix_row, y, x), length); };
  const bool rises = matrix_row[0] >= 0;
  columns.first = first_where(columns, [&](int32_t x) { return rises ? !is_before(x) : !is_after(x); });
  columns.end = first_where(columns, [&](int32_t x) { return rises ? is_after(x) : is_before(x); });
  return columns;
}

void fill_outside(const Change& change, Bytes fill, const Canvas& to) {
  const int32_t height = int32_t(to.size.height), width = int32_t(to.size.width);
  std::vector<uint8_t> all_fill(to.stride);
  repeat_pixel(fill, all_fill.size(), all_fill.data());
  for (int32_t y = 0; y < height; ++y) {
    const Columns inside_across = inside({0, width}, change.values, y, width);
    const Columns kept = inside(inside_across, change.values + 3, y, height);
    std::copy_n(all_fill.data(), kept.first * fill.size(), to.row(y));
    std::copy_n(all_fill.data(), (width - kept.end) * fill.size(), to.row(y) + kept.end * fill.size());
  }
}

// The index in the frame of the first tap for the pixel at `index`. Further out there is only more fill.
int64_t first_tap(int32_t index, int64_t length, int32_t taps) {
  return clamped<int64_t>(index + taps - (taps - 1) / 2, 0, length + taps);
}

void take_nearest(const ImageView frame, const Change change, const Canvas to) {
  specialise_pixel_bytes(frame, [=](auto size) {
    for (int32_t y = 0; y < to.size.height; ++y)
      for (int32_t x = 0; x < to.size.width; ++x) {
        const int64_t column = first_tap(int32_t(rintf(warped_place(change.values, y, x))), to.size.width, 1);
        const int64_t row = first_tap(int32_t(rintf(warped_place(change.values + 3, y, x))), to.size.height, 1);
        std::memcpy(to.row(y) + x * size, frame.row(row) + column * size, size);
      }
  });
}

template <class Sample, Interpolation kInterpolation>
[[gnu::flatten]] void interpolate(const ImageView frame, const Change change, const Canvas to) {
  constexpr int32_t kTaps = taps_of(kInterpolation), kBefore = kTaps / 2 - 1;
  const size_t channels = frame.channels;
  Sample* __restrict out = samples_in<Sample>(to);
  for (int32_t y = 0; y < to.size.height; ++y)
    for (int32_t x = 0; x < to.size.width; ++x) {
      const float across = warped_place(change.values, y, x), down = warped_place(change.values + 3, y, x);
      const int32_t left = int32_t(floorf(across)), top = int32_t(floorf(down));
      const uint8_t* corner = frame.row(first_tap(top, to.size.height, kTaps)) +
                              first_tap(left, to.size.width, kTaps) * frame.pixel_bytes();
      for (size_t c = 0; c < channels; ++c) {
        const auto at = [&](int32_t row, int32_t column) {
          const uint8_t* line = corner + (row - top + kBefore) * frame.stride;
          return float(sample_at<Sample>(line, (column - left + kBefore) * channels + c));
        };
        *out++ = nearest_sample<Sample>(interpolated(kInterpolation, cubic_slope(change.kind), down, across, at));
      }
    }
}

void warp_frame(const ImageView& frame, const Change& change, const Canvas& to) {
#ifdef HEADRACE_X86
  if (use_simd() && try_warp_avx2(frame, change, to)) return;
#endif
  if (change.interpolation == Interpolation::kNearest) return take_nearest(frame, change, to);
  with_sample_type(frame, [&]<class Sample>(Sample) {
    if (change.interpolation == Interpolation::kBicubic)
      return interpolate<Sample, Interpolation::kBicubic>(frame, change, to);
    interpolate<Sample, Interpolation::kBilinear>(frame, change, to);
  });
}

}  // namespace

ImageView warp(const ImageView& image, const Change& change, Bytes fill) {
  require_argument(change.interpolation >= Interpolation::kNearest && change.interpolation <= Interpolation::kBicubic,
                   "there is no such interpolation");
  require_argument(fill.size() == image.pixel_bytes(), "a warp's fill must be one pixel");
  const auto [height, width] = image.size;
  if (std::max(height, width) > kLongestWarpedSide)
    throw BadData("an image of " + std::to_string(height) + " x " + std::to_string(width) +
                  " has a side above the limit of 32,766");
  const Canvas to = canvas_for(image, image.channels);
  const int64_t margin = taps_of(change.interpolation);
  if (change.kind == ChangeKind::kPillowWarp) {
    warp_frame(framed_by_edge(image, margin), change, to);
    fill_outside(change, fill, to);
  } else if (!try_shift(image, change, fill, to)) {
    warp_frame(framed(image, margin, fill), change, to);
  }
  return to;
}

}  // namespace headrace
