#include <nanobind/stl/string_view.h>

#include <bit>

#include "gpu/emulation.h"
#include "gpu/programs.h"
#include "kernel_sources.h"
#include "mapped.h"
#include "recipes.h"

namespace headrace {
namespace {

// The endings of a chunk of images, as transforms/_endings.py notes them.
class Endings {
 public:
  explicit Endings(nb::handle given) : table_(nb::cast<Input>(given.attr("table_bytes"))) {
    ending_.table = bytes_of(table_);
    ending_.value_bytes = nb::cast<size_t>(given.attr("value_bytes"));
    ending_.is_planar = nb::cast<bool>(given.attr("is_planar"));
    if (!std::has_single_bit(ending_.value_bytes) || ending_.value_bytes > 8)
      throw std::invalid_argument("a value has 1, 2, 4 or 8 bytes");
    for (const nb::handle erasures : given.attr("erasures"))
      erasures_.emplace_back(nb::cast<Table<Box>>(erasures.attr("boxes")),
                             nb::cast<Blobs::Arrays>(erasures.attr("arrays")));
  }

  // Valid until the next call.
  const Ending& of(size_t row) {
    ending_.paintings.clear();
    for (const auto& [boxes, arrays] : erasures_) {
      const Blobs values(arrays);
      if (row >= values.size()) throw std::out_of_range("there is no such row");
      if (const Box box = row_of<Box>(boxes, row); box.height > 0 && box.width > 0)
        ending_.paintings.push_back({box, values[row]});
    }
    return ending_;
  }

 private:
  const Input table_;
  std::vector<std::pair<Table<Box>, Blobs::Arrays>> erasures_;
  Ending ending_;
};

// In the order of `PROGRAM` in _gpu/staging.py.
struct Facts {
  int64_t start, length, scratch_bytes, steps, most_pixels, has_photo;
  Refusal refusal;
};

// Says which row of the chunk failed, and not which of `rows`.
template <class Body>
void for_each_of(const Vector<int64_t>& rows, Body&& body) {
  WithoutGil released;
  try {
    for_each_mapped_row(rows.size(), [&](size_t index) { body(index, size_t(rows(index))); });
  } catch (RowFailure& failure) {
    failure.row = rows(failure.row);
    throw;
  }
}

// Writes the programs end to end into one block from `allocate`, and calls `complete(row, head's end)` for each.
template <class Complete>
nb::tuple written(std::vector<PlannedProgram>& programs, const Vector<int64_t>& rows, nb::callable allocate,
                  Complete&& complete) {
  uint64_t most_bytes = 0;
  for (const PlannedProgram& program : programs)
    most_bytes += program.refusal() == Refusal::kNone ? program.most_bytes() : 0;
  const nb::object block = allocate(most_bytes);
  const std::span<uint8_t> bytes = checked_subspan(bytes_of(nb::cast<Output>(block)), 0, most_bytes);
  if (most_bytes && reinterpret_cast<uintptr_t>(bytes.data()) % kAlignment)
    throw std::invalid_argument("the block is not aligned");

  std::vector<int64_t> table(programs.size() * sizeof(Facts) / 8);
  int64_t start = 0;
  for_each_of(rows, [&](size_t index, size_t row) {
    PlannedProgram& program = programs[index];
    const Layout& layout = program.layout();
    const int64_t length = program.refusal() == Refusal::kNone ? program.write(bytes.data() + start) : 0;
    if (length) complete(row, bytes.data() + start + layout.head().size());
    const Facts facts{start,
                      length,
                      int64_t(layout.scratch_bytes()),
                      layout.step_count(),
                      layout.most_pixels(),
                      program.has_photo(),
                      program.refusal()};
    std::memcpy(&table[index * sizeof facts / 8], &facts, sizeof facts);
    start += length;
  });
  return nb::make_tuple(block, to_numpy(std::move(table)));
}

nb::tuple stage_recipes(nb::handle pixels, nb::handle given_endings, Vector<int64_t> rows, nb::callable allocate,
                        uint64_t most_bytes) {
  Recipes recipes(pixels);
  Endings endings(given_endings);
  std::vector<PlannedProgram> programs;
  programs.reserve(rows.size());
  for_each_of(rows, [&](size_t, size_t row) { programs.emplace_back(recipes.of(row), endings.of(row), most_bytes); });
  return written(programs, rows, allocate, [](size_t, uint8_t*) {});
}

nb::tuple stage_rendered(nb::handle pixels, nb::handle given_endings, Vector<int64_t> rows, nb::callable allocate) {
  Recipes recipes(pixels);
  Endings endings(given_endings);
  const size_t channels = nb::cast<size_t>(pixels.attr("channels"));
  const auto size_of = [&](size_t row) { return recipes.of(row).passes.back().output_size(); };
  std::vector<PlannedProgram> programs;
  programs.reserve(rows.size());
  for_each_of(rows, [&](size_t, size_t row) {
    recipes.of(row).require_consistent();
    programs.emplace_back(size_of(row), channels, endings.of(row));
  });
  std::vector<Store> stores = recipes.stores(false, 0);
  return written(programs, rows, allocate, [&](size_t row, uint8_t* bulk) {
    const Size size = size_of(row);
    render(recipes.of(row), stores, {bulk, size.height * size.width * channels});
  });
}

// It trusts the address, and those in the slots, as a GPU would.
void emulate_launch(std::string_view kernel, uintptr_t slots, size_t rows, int32_t tiles, int32_t threads, int32_t step,
                    uint64_t order) {
  WithoutGil released;
  emulate(kernel, {reinterpret_cast<Slot*>(slots), rows}, tiles, threads, step, order);
}

}  // namespace

void bind_gpu(nb::module_& module) {
  nb::dict sources, threads;
  for (const auto& [name, text] : kKernelSources) sources[name] = text;
  threads["read_codes_kernel"] = kReaders;
  threads["inverse_dct_kernel"] = kTransformers;
  threads["step_kernel"] = kPainters;
  module.attr("KERNEL_SOURCES") = sources;
  module.attr("KERNEL_THREADS") = threads;
  module.def("stage_recipes", stage_recipes);
  module.def("stage_rendered", stage_rendered);
  module.def("emulate_launch", emulate_launch);
}

}  // namespace headrace
