#include "mask_drawing.h"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

// From `begin` up to `end`, which is left out.
struct Span {
  int64_t begin, end;
  Span within(Span other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

// Rounds down, and is safe for any number.
int64_t whole(double number) {
  constexpr double kFar = 1e9;
  return int64_t(std::floor(number > -kFar ? std::min(number, kFar) : -kFar));
}

// The way of an instance from its first image to the last.
class Path {
 public:
  Path(const Instance& instance, Size size) : size(size), first_size(size) {
    const std::vector<Move> moves = instance.all_moves();
    for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
      forward = forward.after(move->forward);
      first_size = {whole(move->height), whole(move->width)};
      earlier_images_.push_back({forward.inverse(), first_size});
    }
  }

  // The pixels of a row that no crop on the way has cut off. Padding after a crop must not bring them back.
  Span visible_in_row(int64_t y) const {
    Span visible{0, size.width};
    for (const auto& [back, earlier] : earlier_images_) {
      visible = visible.within(between_edges(back.x_of(0.5, y + 0.5), back.xx, earlier.width));
      visible = visible.within(between_edges(back.y_of(0.5, y + 0.5), back.yx, earlier.height));
    }
    return visible;
  }

  const Size size;
  Size first_size;
  Affine forward;

 private:
  // Each x for which start + x * step lies between 0 and the length.
  Span between_edges(double start, double step, int64_t length) const {
    if (step == 0) return {0, start >= 0 && start < length ? size.width : 0};
    const double at_zero = -start / step, at_length = (length - start) / step;
    return {-whole(-std::min(at_zero, at_length)), whole(std::max(at_zero, at_length)) + 1};
  }

  std::vector<std::pair<Affine, Size>> earlier_images_;
};

// Polygons. To give pycocotools' pixels, corners are rounded to fifths of a pixel and edges are traced in those steps.

constexpr int64_t kFifths = 5;

struct Point {
  int64_t x, y;
};

// In this column, the pixels from `y` down are on the other side of an edge than those above.
using Crossing = Point;

// Truncates, as pycocotools does, so it differs from rounding below zero.
int64_t nearest_step(double steps) { return steps + 0.5 < 0 ? -whole(-(steps + 0.5)) : whole(steps + 0.5); }

int64_t divided_up(int64_t steps) { return steps > 0 ? (steps + kFifths - 1) / kFifths : 0; }

void add_crossings(Point from, Point to, Size size, std::vector<Crossing>& crossings) {
  const int64_t across = std::abs(to.x - from.x), down = std::abs(to.y - from.y);
  if (across == 0) return;
  const bool is_steep = down > across;
  if (is_steep ? from.y > to.y : from.x > to.x) std::swap(from, to);
  const double slope = is_steep ? double(to.x - from.x) / down : double(to.y - from.y) / across;

  // The middle of column x lies between the steps 5x + 2 and 5x + 3.
  const int64_t first = divided_up(std::min(from.x, to.x) - 2);
  const int64_t end = std::min(size.width, divided_up(std::max(from.x, to.x) - 2));
  for (int64_t x = first; x < end; ++x) {
    const int64_t left_of_middle = kFifths * x + 2;
    int64_t y;
    if (is_steep) {
      const auto has_crossed = [&](int64_t step) {
        return (nearest_step(from.x + slope * step) > left_of_middle) == (slope > 0);
      };
      int64_t step = std::clamp((left_of_middle + 0.5 - from.x) / slope, 0.0, down - 1.0);
      while (step > 0 && has_crossed(step)) --step;
      while (step + 1 < down && !has_crossed(step + 1)) ++step;
      y = from.y + step;
    } else {
      const int64_t step = left_of_middle - from.x;
      y = std::min(nearest_step(from.y + slope * step), nearest_step(from.y + slope * (step + 1)));
    }
    crossings.push_back({x, std::min(divided_up(y - 2), size.height)});
  }
}

void fill_between(std::vector<Crossing>& crossings, const Path& path, uint8_t* to) {
  if (crossings.empty()) return;
  const auto [leftmost, rightmost] = std::ranges::minmax(crossings, {}, &Crossing::x);
  const Span columns{leftmost.x, rightmost.x + 1};
  std::ranges::sort(crossings, {}, &Crossing::y);

  thread_local std::vector<uint8_t> scratch;
  uint8_t* __restrict is_inside = grown(scratch, path.size.width);
  std::fill(is_inside + columns.begin, is_inside + columns.end, 0);
  auto next = crossings.begin();
  for (int64_t y = next->y; y < crossings.back().y; ++y) {
    for (; next->y == y; ++next) is_inside[next->x] ^= 1;
    const auto [begin, end] = columns.within(path.visible_in_row(y));
    uint8_t* __restrict row = to + y * path.size.width;
    for (int64_t x = begin; x < end; ++x) row[x] |= is_inside[x];
  }
}

void draw_polygons(const Instance& instance, const Path& path, uint8_t* to) {
  const auto coordinate = [&](const uint8_t* at, int64_t length) {
    const double number = load<float>(at);
    if (instance.kind == MaskKind::kPolygonsInShares) return number * length;
    return std::nearbyint(number * 1000) / 1000;  // The decimals that the float stands for decide ties.
  };
  std::vector<Point> corners;
  std::vector<Crossing> crossings;
  for (Words body(instance.body); body.are_left();) {
    const Bytes numbers = body.take(2 * size_t(body.next()));
    corners.clear();
    for (size_t at = 0; at < numbers.size(); at += 2 * sizeof(float)) {
      const double x = coordinate(&numbers[at], path.first_size.width);
      const double y = coordinate(&numbers[at + sizeof(float)], path.first_size.height);
      corners.push_back({nearest_step(kFifths * path.forward.x_of(x, y)),  //
                         nearest_step(kFifths * path.forward.y_of(x, y))});
    }
    crossings.clear();
    for (size_t index = 0; index < corners.size(); ++index)
      add_crossings(corners[index], corners[(index + 1) % corners.size()], path.size, crossings);
    fill_between(crossings, path, to);
  }
}

// Run lengths

struct Bitmap {
  Canvas pixels;
  Span rows, columns;  // All that is outside them is 0.
};

Bitmap bitmap_of(const Instance& instance) {
  Words body(instance.body);
  const Size size{body.next(), body.next()};
  require_within_limit(size);
  const bool is_by_rows = instance.kind == MaskKind::kRowRuns;
  const uint8_t value = is_by_rows ? body.next() : 1;
  const int64_t area = size.height * size.width, line_length = is_by_rows ? size.width : size.height;

  thread_local std::vector<uint8_t> scratch;
  const Canvas pixels(scratch, size, 1, 1);
  std::memset(pixels.row(0), 0, area);
  Span lines{area, 0}, along{area, 0};
  int64_t at = 0;
  for (bool is_inside = false; body.are_left(); is_inside = !is_inside) {
    const int64_t end = std::min(at + body.next(), area);
    while (is_inside && at < end) {
      const int64_t line = at / line_length, start = at % line_length;
      const int64_t stop = std::min(line_length, start + end - at);
      if (is_by_rows) {
        std::memset(pixels.row(line) + start, value, stop - start);
      } else {
        for (int64_t y = start; y < stop; ++y) pixels.row(y)[line] = value;
      }
      lines = {std::min(lines.begin, line), line + 1};
      along = {std::min(along.begin, start), std::max(along.end, stop)};
      at += stop - start;
    }
    at = end;
  }
  return {pixels, is_by_rows ? lines : along, is_by_rows ? along : lines};
}

// The rows and the columns of the result that may show some of the bitmap.
std::pair<Span, Span> reach_of(const Bitmap& bitmap, const Path& path) {
  Span rows{path.size.height, 0}, columns{path.size.width, 0};
  for (const int64_t y : {bitmap.rows.begin, bitmap.rows.end})
    for (const int64_t x : {bitmap.columns.begin, bitmap.columns.end}) {
      const int64_t row = whole(path.forward.y_of(x, y)), column = whole(path.forward.x_of(x, y));
      rows = {std::min(rows.begin, row), std::max(rows.end, row + 1)};
      columns = {std::min(columns.begin, column), std::max(columns.end, column + 1)};
    }
  return {rows.within({0, path.size.height}), columns.within({0, path.size.width})};
}

// Each pixel takes the one under its centre. On an edge that is the later one, whatever the rounding.
int64_t pixel_at(double place, int64_t length) { return std::clamp<int64_t>(whole(place + 1e-7), 0, length - 1); }

void draw_runs(const Instance& instance, const Path& path, uint8_t* to) {
  const Bitmap bitmap = bitmap_of(instance);
  if (bitmap.rows.begin >= bitmap.rows.end) return;
  const auto [rows, columns] = reach_of(bitmap, path);
  const auto [height, width] = bitmap.pixels.size;
  const Affine back = path.forward.inverse();
  const bool is_upright = back.xy == 0 && back.yx == 0;

  std::vector<int32_t> column_for(is_upright ? path.size.width : 0);
  for (int64_t x = columns.begin; is_upright && x < columns.end; ++x)
    column_for[x] = pixel_at(back.x_of(x + 0.5, 0), width);
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const auto [begin, end] = columns.within(path.visible_in_row(y));
    uint8_t* __restrict row = to + y * path.size.width;
    if (is_upright) {
      const uint8_t* from = bitmap.pixels.row(pixel_at(back.y_of(0, y + 0.5), height));
      for (int64_t x = begin; x < end; ++x) row[x] = from[column_for[x]];
    } else {
      for (int64_t x = begin; x < end; ++x) {
        const uint8_t* from = bitmap.pixels.row(pixel_at(back.y_of(x + 0.5, y + 0.5), height));
        row[x] = from[pixel_at(back.x_of(x + 0.5, y + 0.5), width)];
      }
    }
  }
}

}  // namespace

void draw_mask(const Instance& instance, Size size, uint8_t* to) {
  std::memset(to, 0, size.height * size.width);
  const Path path(instance, size);
  if (instance.kind <= MaskKind::kPolygonsInShares) return draw_polygons(instance, path, to);
  draw_runs(instance, path, to);
}

}  // namespace headrace
