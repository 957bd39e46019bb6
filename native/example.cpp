#include "example.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr uint32_t kContext = 1, kFeatureLists = 2, kKey = 1, kValue = 2;

// Calls visit(is_list, key, entry) for each entry of the context and of the feature lists.
template <class Visit>
void for_each_entry(Bytes record, Visit&& visit) {
  for (WireReader reader(record); !reader.done();) {
    const Field part = reader.field();
    if (!part.is(kContext, kDelimited) && !part.is(kFeatureLists, kDelimited)) continue;
    for_each_message(part.bytes, 1, [&](Bytes entry) {
      std::string_view key;
      for_each_message(entry, kKey, [&](Bytes text) { key = {(const char*)text.data(), text.size()}; });
      visit(part.number == kFeatureLists, key, entry);
    });
  }
}

template <class Visit>
void for_each_step(Bytes entry, Visit&& visit) {
  for_each_message(entry, kValue, [&](Bytes list) { for_each_message(list, 1, visit); });
}

// Collects one Feature's values at the end of `values`.
class FeatureReader {
 public:
  FeatureReader(std::vector<uint8_t>& values, const uint8_t* buffer)
      : values_(values), start_(values.size()), buffer_(buffer) {}

  FeatureReader& merge(Bytes feature) {
    for (WireReader reader(feature); !reader.done();) {
      const Field list = reader.field();
      if (list.wire != kDelimited || list.number > kInt64) continue;
      if (Kind(list.number) != kind) values_.resize(start_);
      kind = Kind(list.number);
      if (kind == kFloat) read_floats(list.bytes);
      if (kind == kInt64) for_each_number(list.bytes, 1, kVarint, [&](uint64_t value) { append(value); });
      if (kind == kBytes)
        for_each_message(list.bytes, 1, [&](Bytes value) {
          append(value.data() - buffer_);
          append(value.size());
        });
    }
    return *this;
  }

  FeatureReader& merge_entry(Bytes entry) {
    for_each_message(entry, kValue, [&](Bytes feature) { merge(feature); });
    return *this;
  }

  int64_t count() const { return (values_.size() - start_) / value_bytes(kind); }
  bool conflicts_with(Kind wanted) const { return kind != wanted && count() > 0; }

  Kind kind = kNoKind;

 private:
  void append(const void* from, size_t size) {
    values_.insert(values_.end(), (const uint8_t*)from, (const uint8_t*)from + size);
  }
  void append(uint64_t value) { append(&value, 8); }

  void read_floats(Bytes list) {
    for (WireReader reader(list); !reader.done();) {
      const Field field = reader.field();
      if (field.is(1, kFixed32)) append(&field.value, 4);
      if (!field.is(1, kDelimited)) continue;
      if (field.bytes.size() % 4) WireReader::malformed();
      append(field.bytes.data(), field.bytes.size());
    }
  }

  std::vector<uint8_t>& values_;
  size_t start_;
  const uint8_t* buffer_;
};

// Reads the entry's values onto the end of `values`, and tells `visit` of each Feature in it.
template <class Visit>
void read_entry(bool is_list, Bytes entry, std::vector<uint8_t>& values, const uint8_t* buffer, Visit&& visit) {
  if (!is_list) return visit(FeatureReader(values, buffer).merge_entry(entry));
  for_each_step(entry, [&](Bytes step) { visit(FeatureReader(values, buffer).merge(step)); });
}

}  // namespace

ExampleParser::ExampleParser(std::vector<ExampleColumn>& columns, const uint8_t* buffer)
    : columns_(columns), buffer_(buffer), entries_(columns.size()) {
  for (size_t index = 0; index < columns.size(); ++index) {
    context_keys_[columns[index].context_key] = index;
    list_keys_[columns[index].list_key] = index;
  }
}

bool ExampleParser::parse(Bytes record, size_t row) {
  bool has_other_values = false;
  std::fill(entries_.begin(), entries_.end(), Entries{});
  for_each_entry(record, [&](bool is_list, std::string_view key, Bytes entry) {
    const Keys& keys = is_list ? list_keys_ : context_keys_;
    if (const auto found = keys.find(key); found != keys.end())
      (is_list ? entries_[found->second].list : entries_[found->second].context) = entry;
    else
      for_each_message(entry, kValue, [&](Bytes value) { has_other_values |= !value.empty(); });
  });
  for (size_t index = 0; index < columns_.size(); ++index) read_column(columns_[index], entries_[index], row);
  return has_other_values;
}

void ExampleParser::read_column(ExampleColumn& column, Entries entries, size_t row) {
  const bool is_fixed = column.rows.data(), is_list = !entries.context.data() && entries.list.data();
  const size_t start = column.values.size();
  bool present = is_list, conflict = false;
  int64_t steps = 0;
  read_entry(is_list, is_list ? entries.list : entries.context, column.values, buffer_,
             [&](const FeatureReader& feature) {
               present |= feature.kind != kNoKind;
               conflict |= feature.conflicts_with(column.kind);
               if (is_list && !is_fixed) column.step_counts.push_back(feature.count());
               ++steps;
             });
  const size_t size = column.values.size() - start;
  column.counts.push_back(conflict ? kWrongKind : present ? size / value_bytes(column.kind) : kAbsent);
  if (!is_fixed) return column.steps.push_back(is_list ? steps : kAbsent);
  if (size == column.row_bytes && column.counts.back() >= 0) {
    std::copy_n(column.values.data(), size, column.rows.data() + row * size);
    ++column.rows_filled;
  }
  column.values.clear();
}

void survey_example(Bytes record, Survey& context, Survey& lists) {
  std::unordered_map<std::string_view, Bytes> entries[2];
  std::vector<uint8_t> values;
  for_each_entry(record, [&](bool is_list, std::string_view key, Bytes entry) {
    read_entry(is_list, entry, values, record.data(), [](const FeatureReader&) {});  // Throws if malformed.
    entries[is_list][key] = entry;
  });
  for (const bool is_list : {false, true})
    for (const auto& [key, entry] : entries[is_list]) {
      FeatureSurvey& seen = (is_list ? lists : context)[std::string(key)];
      ++seen.records;
      values.clear();
      read_entry(is_list, entry, values, record.data(), [&](const FeatureReader& feature) {
        if (feature.count()) ++seen.kinds[feature.kind];
        if (!feature.count() && feature.kind) seen.empty_kind = feature.kind;
        seen.fewest = std::min(seen.fewest, feature.count());
        seen.most = std::max(seen.most, feature.count());
      });
    }
}

}  // namespace headrace
