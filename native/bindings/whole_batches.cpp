// From record numbers to finished columns in one call, for records so small that Python's share would dominate.
// A few records at a time are read, checked, parsed and written out, so they never leave the core's own cache.
#include "example.h"
#include "ranges.h"
#include "recipes.h"
#include "store.h"
#include "streaming.h"
#include "tfrecord.h"
#include "widen.h"

namespace headrace {
namespace {

constexpr size_t kBlockBytes = 192 << 10, kMostTokens = size_t(1) << 40;

using FilesArrays = std::tuple<FileSet*, Vector<int64_t>, Vector<int64_t>>;

FilesAtHand files_of(const FilesArrays& arrays) {
  if (!std::get<0>(arrays)) throw std::invalid_argument("there are no files");
  return {*std::get<0>(arrays), span_of(std::get<1>(arrays)), span_of(std::get<2>(arrays))};
}

// A feature's keys and kind, where its rows go, and for a feature of bytes the `Pixels` that render them.
using WantedArrays = std::tuple<nb::bytes, nb::bytes, int, Output, nb::object>;

struct Wanted {
  ExampleColumn column;
  std::span<uint8_t> output;
  size_t row_bytes;
  std::unique_ptr<Recipes> recipes;
  bool is_planar;
};

Wanted wanted_from(const WantedArrays& arrays, size_t rows) {
  const auto& [context_key, list_key, kind, output, pixels] = arrays;
  Wanted wanted{{}, bytes_of(output), output.nbytes() / rows, nullptr, false};
  wanted.column.context_key = as_text(as_span(context_key));
  wanted.column.list_key = as_text(as_span(list_key));
  wanted.column.kind = Kind(kind);
  if ((kind == kBytes) == pixels.is_none()) throw std::invalid_argument("bytes need a recipe, and numbers have none");
  if (kind == kBytes) {
    wanted.recipes = std::make_unique<Recipes>(pixels);
    wanted.is_planar = nb::cast<bool>(pixels.attr("is_planar"));
  }
  wanted.column.row_bytes = kind == kBytes ? value_bytes(kBytes) : wanted.row_bytes;
  return wanted;
}

struct Examples {
  FilesAtHand files;
  RecordIndex index;
  Numbers ids;
  bool verifies, allows_other_keys;
  std::vector<Wanted> wanted;
};

// One thread's state. It throws BadData for any record that is not just as expected.
class ExampleReader {
 public:
  explicit ExampleReader(const Examples& examples) : examples_(examples), spans_(examples.wanted.size()) {
    for (const Wanted& wanted : examples.wanted) {
      columns_.push_back(wanted.column);
      recipes_.push_back(wanted.recipes ? wanted.recipes->blank() : Recipe());
      stores_.push_back(wanted.recipes ? wanted.recipes->stores(wanted.is_planar, wanted.output.size())
                                       : std::vector<Store>());
    }
  }

  void read(size_t first, size_t end) {
    while (first < end) {
      read_block(first, end);
      parse_block(first);
      for (size_t column = 0; column < columns_.size(); ++column)
        if (columns_[column].kind == kBytes) render_block(column, first);
      first += frames_.size();
    }
  }

 private:
  void read_block(size_t first, size_t end) {
    thread_local std::vector<uint8_t> scratch;
    places_.clear();
    size_t bytes = 0;
    for (size_t row = first; row < end && bytes < kBlockBytes; ++row) {
      places_.push_back(examples_.index.locate(examples_.ids, row));
      if (places_.back().length < 0) throw std::out_of_range("a record has a negative length");
      bytes += places_.back().length;
    }
    block_ = {grown(scratch, bytes), bytes};

    frames_.clear();
    ranges_.clear();
    std::span<uint8_t> rest = block_;
    for (const auto [file, start, length] : places_) {
      frames_.push_back(rest.first(length));
      examples_.files.add_ranges(ranges_, file, start, rest.first(length));
      rest = rest.subspan(length);
    }
    examples_.files.files.read_alone(ranges_);
  }

  void parse_block(size_t first) {
    const size_t rows = frames_.size();
    for (size_t index = 0; index < columns_.size(); ++index) {
      ExampleColumn& column = columns_[index];
      const size_t bytes = rows * column.row_bytes;
      column.rows = column.kind == kBytes ? std::span(grown(spans_[index], bytes), bytes)
                                          : examples_.wanted[index].output.subspan(first * column.row_bytes, bytes);
      column.rows_filled = 0;
      column.counts.clear();
    }
    ExampleParser parser(columns_, block_.data());
    for (size_t row = 0; row < rows; ++row) {
      const bool has_other_keys = parser.parse(checked_payload(frames_[row], examples_.verifies), row);
      if (has_other_keys && !examples_.allows_other_keys) throw BadData("a record has a new feature");
    }
    for (const ExampleColumn& column : columns_)
      if (column.rows_filled != rows) throw BadData("a feature is absent, or has another size");
  }

  void render_block(size_t column, size_t first) {
    const Wanted& wanted = examples_.wanted[column];
    const bool is_only_stored = wanted.recipes->are_only_stored();
    Recipe& recipe = recipes_[column];
    for (size_t row = 0; row < frames_.size(); ++row) {
      if (row == 0 || !is_only_stored) wanted.recipes->fill_in(recipe, first + row);
      // The recipe was noted on stand-ins of the right length.
      const auto [start, length] = load<std::array<int64_t, 2>>(&spans_[column][row * value_bytes(kBytes)]);
      if (size_t(length) != recipe.source.bytes.size()) throw BadData("a value has another length");
      recipe.source.bytes = block_.subspan(start, length);
      recipe.source.spare_bytes = block_.size() - start - length;
      const std::span<uint8_t> into = wanted.output.subspan((first + row) * wanted.row_bytes, wanted.row_bytes);
      if (is_only_stored) {
        store_only(recipe.source, stores_[column].front(), into);
      } else {
        render(recipe, stores_[column], into);
      }
    }
  }

  const Examples& examples_;
  // For each column.
  std::vector<ExampleColumn> columns_;
  std::vector<std::vector<uint8_t>> spans_;
  std::vector<Recipe> recipes_;
  std::vector<std::vector<Store>> stores_;
  // Of the block at hand.
  std::span<uint8_t> block_;
  std::vector<RecordIndex::Place> places_;
  std::vector<Range> ranges_;
  std::vector<Bytes> frames_;
};

// Returns whether all went well. If not, Python goes the long way, which finds the row and words the error.
bool succeeds_without_gil(size_t rows, const Loop::Work& work) {
  WithoutGil released;
  try {
    share_loop(rows, work);
    return true;
  } catch (const BadData&) {
  } catch (const IoFailure&) {
  } catch (const RowFailure&) {
  }
  return false;
}

bool read_examples(const FilesArrays& files, Vector<int64_t> offsets, Vector<int64_t> first_records,
                   Vector<int64_t> ids, bool verifies, bool allows_other_keys,
                   const std::vector<WantedArrays>& wanted) {
  if (ids.size() == 0) throw std::invalid_argument("there are no rows");
  Examples examples{
      files_of(files), {span_of(offsets), span_of(first_records)}, span_of(ids), verifies, allows_other_keys, {}};
  for (const WantedArrays& arrays : wanted) examples.wanted.push_back(wanted_from(arrays, ids.size()));
  return succeeds_without_gil(ids.size(), [&](Loop& loop) {
    ExampleReader reader(examples);
    loop.for_each_stretch([&](size_t first, size_t end) { reader.read(first, end); });
  });
}

// For each column, its rows and the token of a window that they begin at.
using TokenColumns = std::vector<std::tuple<Output, size_t>>;

bool read_tokens(const FilesArrays& file_arrays, Vector<int64_t> numbers, Vector<int64_t> offsets, size_t window,
                 size_t width, bool is_signed, const TokenColumns& columns) {
  const FilesAtHand files = files_of(file_arrays);
  const size_t rows = numbers.size(), length = window - 1, window_bytes = window * width;
  require_rows(offsets.size(), rows);
  if (window < 2 || window > kMostTokens || (width != 1 && width != 2 && width != 4))
    throw std::invalid_argument("these are no windows of tokens");
  for (const auto& [output, shift] : columns)
    if (shift > 1 || output.nbytes() != rows * length * 8) throw std::invalid_argument("a column has another size");

  const Widening how{width, is_signed, is_worth_streaming(columns.size() * rows * length * 8)};
  const size_t block_rows = std::max<size_t>(1, kBlockBytes / window_bytes);
  return succeeds_without_gil(rows, [&](Loop& loop) {
    thread_local std::vector<uint8_t> scratch;
    uint8_t* const block = grown(scratch, block_rows * window_bytes);
    std::vector<Range> ranges;
    loop.for_each_stretch([&](size_t first, size_t end) {
      for (; first < end; first += block_rows) {
        const size_t count = std::min(block_rows, end - first);
        ranges.clear();
        for (size_t row = 0; row < count; ++row)
          files.add_ranges(ranges, numbers(first + row), offsets(first + row),
                           {block + row * window_bytes, window_bytes});
        files.files.read_alone(ranges);
        for (const auto& [output, shift] : columns)
          for (size_t row = 0; row < count; ++row)
            widen(block + row * window_bytes + shift * width, length, how,
                  static_cast<int64_t*>(output.data()) + (first + row) * length);
      }
      finish_streaming();
    });
  });
}

}  // namespace

void bind_whole_batches(nb::module_& module) {
  module.def("read_examples", read_examples);
  module.def("read_tokens", read_tokens);
}

}  // namespace headrace
