#include "coco_polygons.h"

#include <bit>

#include "mask_records.h"

namespace headrace {
namespace {

// This text is a key wherever a colon follows, as a quote within a string would have a backslash before it.
constexpr std::string_view kKey = "\"segmentation\"", kNewKey = "\"packed polygons\":";
// So many always fit into 64 bits.
constexpr int kMostDigits = 19;

// Each method returns whether the text goes on as expected.
class PolygonReader {
 public:
  PolygonReader(std::string_view text, size_t start, std::vector<uint32_t>& words)
      : text_(text), at_(start), words_(words) {}

  size_t position() const { return at_; }

  // What follows the key.
  bool read_record() {
    if (!take(':') || !take('[')) return false;
    words_.insert(words_.end(), {uint32_t(MaskKind::kPolygons), 0});
    const size_t body = words_.size();
    if (take(']')) return true;
    do {
      if (!read_polygon()) return false;
    } while (take(','));
    words_[body - 1] = words_.size() - body;
    return words_.size() - body <= UINT32_MAX && take(']');
  }

 private:
  bool read_polygon() {
    if (!take('[')) return false;
    words_.push_back(0);
    const size_t first = words_.size();
    do {
      if (!read_number()) return false;
    } while (take(','));
    const size_t numbers = words_.size() - first;
    words_[first - 1] = numbers / 2;
    return numbers % 2 == 0 && take(']');
  }

  bool read_number() {
    const bool is_negative = take('-');
    uint64_t digits = 0;
    const size_t whole_digits = read_digits(digits);
    size_t decimals = 0;
    if (next() == '.') {
      ++at_;
      decimals = read_digits(digits);
      if (!decimals) return false;
    }
    if (!whole_digits || whole_digits + decimals > kMostDigits) return false;
    double divisor = 1;
    for (size_t decimal = 0; decimal < decimals; ++decimal) divisor *= 10;
    const float size = double(digits) / divisor;
    words_.push_back(std::bit_cast<uint32_t>(is_negative ? -size : size));
    return true;
  }

  // Appends them to `digits`, and returns how many there were.
  size_t read_digits(uint64_t& digits) {
    const size_t start = at_;
    for (; next() >= '0' && next() <= '9'; ++at_) digits = 10 * digits + (next() - '0');
    return at_ - start;
  }

  // Skips white space first.
  bool take(char expected) {
    while (next() == ' ' || next() == '\n' || next() == '\r' || next() == '\t') ++at_;
    if (next() != expected) return false;
    ++at_;
    return true;
  }

  char next() const { return at_ < text_.size() ? text_[at_] : 0; }

  std::string_view text_;
  size_t at_;
  std::vector<uint32_t>& words_;
};

}  // namespace

TakenPolygons take_polygons(Bytes json) {
  const std::string_view text = as_text(json);
  TakenPolygons taken;
  const auto keep = [&](std::string_view piece) { taken.rest.insert(taken.rest.end(), piece.begin(), piece.end()); };
  size_t kept_from = 0;
  for (size_t key = text.find(kKey); key != text.npos;) {
    const size_t words_before = taken.records.size();
    PolygonReader reader(text, key + kKey.size(), taken.records);
    if (reader.read_record()) {
      keep(text.substr(kept_from, key - kept_from));
      keep(kNewKey);
      keep(std::to_string(taken.record_bytes.size()) + " ");
      taken.record_bytes.push_back((taken.records.size() - words_before) * sizeof(uint32_t));
      kept_from = reader.position();
    } else {
      taken.records.resize(words_before);
    }
    key = text.find(kKey, reader.position());
  }
  keep(text.substr(kept_from));
  return taken;
}

}  // namespace headrace
