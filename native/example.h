// tf.train.Example and SequenceExample, by protobuf's rules: the last entry of a key wins, the last kind of
// a feature wins, and repeats merge. This only counts and copies; Python decides what is a mismatch.
#pragma once

#include <string_view>
#include <unordered_map>

#include "wire.h"

namespace headrace {

// Numbered as the fields of tf.train.Feature.
enum Kind { kNoKind = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

// Values are float32, int64, or for bytes an int64 pair: offset into the records' buffer, and length.
constexpr size_t value_bytes(Kind kind) { return kind == kFloat ? 4 : kind == kInt64 ? 8 : 16; }

// In place of a count.
constexpr int64_t kAbsent = -1, kWrongKind = -2;

struct ExampleColumn {
  std::string context_key, list_key;  // The feature list is read only if the context lacks the feature.
  Kind kind;
  std::span<uint8_t> rows;  // Where fixed-size rows go. Without it, values are appended to `values`.
  size_t row_bytes = 0;

  size_t rows_filled = 0;
  std::vector<uint8_t> values;
  std::vector<int64_t> counts;       // Values in each record.
  std::vector<int64_t> steps;        // Steps in each record, or kAbsent. Not for fixed-size rows.
  std::vector<int64_t> step_counts;  // Values in each step. Not for fixed-size rows.
};

class ExampleParser {
 public:
  ExampleParser(std::vector<ExampleColumn>& columns, const uint8_t* buffer);
  // Returns whether the record holds values under a key that no column asked for.
  bool parse(Bytes record, size_t row);

 private:
  using Keys = std::unordered_map<std::string_view, size_t>;
  struct Entries {
    Bytes context, list;
  };
  void read_column(ExampleColumn& column, Entries entries, size_t row);

  std::vector<ExampleColumn>& columns_;
  const uint8_t* buffer_;
  Keys context_keys_, list_keys_;
  std::vector<Entries> entries_;
};

// What one feature looked like across the records surveyed.
struct FeatureSurvey {
  int64_t records = 0;         // That hold it.
  int64_t kinds[4] = {};       // How often each kind came with values.
  int64_t empty_kind = 0;      // A kind seen without values.
  int64_t fewest = INT64_MAX;  // Values per record, or per step of a feature list.
  int64_t most = 0;
};
using Survey = std::unordered_map<std::string, FeatureSurvey>;

// Adds a record to the surveys, or throws BadData and leaves them as they were.
void survey_example(Bytes record, Survey& context, Survey& lists);

}  // namespace headrace
