#include "mask_records.h"

#include <cmath>

namespace headrace {
namespace {

constexpr size_t kWord = 4, kMoveWords = sizeof(Move) / kWord, kHeadWords = 2;
constexpr const char* kNotMasks = "the bytes are not masks that hr.Masks.encode has made";

template <class T>
void append(const T& value, std::vector<uint8_t>& to) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&value);
  to.insert(to.end(), bytes, bytes + sizeof value);
}

std::string text_of(Size size) { return std::to_string(size.height) + " x " + std::to_string(size.width); }

void check_polygons(Words body) {
  while (body.are_left()) {
    const Bytes numbers = body.take(2 * size_t(body.next()));
    for (size_t at = 0; at < numbers.size(); at += kWord)
      if (!std::isfinite(load<float>(&numbers[at]))) throw BadData("a polygon has a point that is not finite");
  }
}

void check_runs(const Instance& instance, Size image) {
  Words body(instance.body);
  const Size size{body.next(), body.next()};
  const bool was_array = instance.kind == MaskKind::kRowRuns;
  if (size != image)
    throw BadData("a mask is " + text_of(size) + ", but the image is " + text_of(image) +
                  (was_array ? ". If it is a list of polygons, pack it with hr.Masks.encode" : ""));
  if (was_array) body.next();
  int64_t pixels = 0;
  while (body.are_left()) pixels += body.next();
  if (pixels != size.height * size.width)
    throw BadData("the runs of a mask of " + text_of(size) + " add up to " + std::to_string(pixels) + " pixels");
}

// Where the run of `value` that starts at `at` ends.
size_t end_of_run(Bytes mask, size_t at, uint8_t value) {
  const uint64_t eight = value * 0x0101010101010101u;
  while (at + 8 <= mask.size() && load<uint64_t>(&mask[at]) == eight) at += 8;
  while (at < mask.size() && mask[at] == value) ++at;
  return at;
}

}  // namespace

Affine Affine::after(const Affine& first) const {
  return {xx * first.xx + xy * first.yx, xx * first.xy + xy * first.yy, x_of(first.x0, first.y0),
          yx * first.xx + yy * first.yx, yx * first.xy + yy * first.yy, y_of(first.x0, first.y0)};
}

Affine Affine::inverse() const {
  const double determinant = xx * yy - xy * yx;
  const Affine unturn{yy / determinant, -xy / determinant, 0, -yx / determinant, xx / determinant, 0};
  return unturn.after({1, 0, -x0, 0, 1, -y0});
}

Bytes Words::take(size_t words) {
  if (words > rest_.size() / kWord) throw BadData(kNotMasks);
  const Bytes taken = rest_.first(words * kWord);
  rest_ = rest_.subspan(taken.size());
  return taken;
}

std::vector<Move> Instance::all_moves() const {
  std::vector<Move> all;
  for (Words words(moves); words.are_left();) {
    words.take(kHeadWords);
    all.push_back(load<Move>(words.take(kMoveWords).data()));
  }
  return all;
}

Instance next_instance(Words& words) {
  const Bytes start = words.rest();
  for (;;) {
    const Bytes record = words.rest();
    const auto kind = MaskKind(words.next());
    const Bytes body = words.take(words.next());
    if (kind < MaskKind::kMove)
      return {start.first(start.size() - record.size()), record.first(kHeadWords * kWord + body.size()), kind, body};
    if (kind != MaskKind::kMove || body.size() != sizeof(Move)) throw BadData(kNotMasks);
  }
}

size_t count_masks(Bytes sample, Size image) {
  size_t count = 0;
  for (Words words(sample); words.are_left(); ++count) {
    const Instance instance = next_instance(words);
    if (!instance.moves.empty()) continue;  // It was checked before its first move.
    if (instance.kind <= MaskKind::kPolygonsInShares) {
      check_polygons(Words(instance.body));
    } else {
      require_within_limit(image);
      check_runs(instance, image);
    }
  }
  return count;
}

void append_moved(const Instance& instance, std::span<const Move> moves, std::vector<uint8_t>& to) {
  to.insert(to.end(), instance.moves.begin(), instance.moves.end());
  for (const Move& move : moves) {
    append(MaskKind::kMove, to);
    append(uint32_t(kMoveWords), to);
    append(move, to);
  }
  to.insert(to.end(), instance.record.begin(), instance.record.end());
}

void append_row_runs(Bytes mask, Size size, std::vector<uint8_t>& to) {
  require_within_limit(size);
  const size_t first_inside = end_of_run(mask, 0, 0);
  const uint8_t value = first_inside < mask.size() ? mask[first_inside] : 1;
  std::vector<uint32_t> body{uint32_t(size.height), uint32_t(size.width), value, uint32_t(first_inside)};
  bool is_inside = true;
  for (size_t at = first_inside; at < mask.size(); is_inside = !is_inside) {
    const size_t end = end_of_run(mask, at, is_inside ? value : 0);
    if (end == at)
      throw BadData("the mask of an instance has one value beside 0, but this has " + std::to_string(value) + " and " +
                    std::to_string(mask[at]) + ". A map of classes has the role hr.Mask()");
    body.push_back(end - at);
    at = end;
  }
  append(MaskKind::kRowRuns, to);
  append(uint32_t(body.size()), to);
  for (const uint32_t word : body) append(word, to);
}

}  // namespace headrace
