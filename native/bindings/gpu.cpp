#include <nanobind/stl/string_view.h>

#include <bit>

#include "gpu/emulation.h"
#include "gpu/programs.h"
#include "kernel_sources.h"
#include "mapped.h"
#include "recipes.h"

namespace headrace {
namespace {

// The endings of a chunk of images, as _ops/endings.py notes them.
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

  Ending of(size_t row) const {
    Ending ending = ending_;
    for (const auto& [boxes, arrays] : erasures_) {
      const Blobs values(arrays);
      if (row >= values.size()) throw std::out_of_range("there is no such row");
      if (const Box box = row_of<Box>(boxes, row); box.height > 0 && box.width > 0)
        ending.paintings.push_back({box, values[row]});
    }
    return ending;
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

using Programs = std::vector<std::optional<PlannedProgram>>;

// Calls body(index, recipe) for each of `rows`. A failure names the row of the chunk, and not its index in `rows`.
template <class Body>
void for_each_of(const Vector<int64_t>& rows, const Recipes& recipes, Body&& body) {
  WithoutGil released;
  try {
    share_loop(rows.size(), [&](Loop& loop) {
      Recipe recipe = recipes.blank();
      loop.for_each_row([&](size_t index) { body(index, recipes.fill_in(recipe, rows(index))); });
    });
  } catch (RowFailure& failure) {
    failure.row = rows(failure.row);
    throw;
  }
}

// Writes the programs end to end into one block from `allocate`, and calls `complete(recipe, head's end)` for each.
// Each takes the most room that it could need, so that threads can write them in any order.
template <class Complete>
nb::tuple written(Programs& programs, const Vector<int64_t>& rows, const Recipes& recipes, nb::callable allocate,
                  Complete&& complete) {
  std::vector<int64_t> starts{0};
  for (const auto& program : programs)
    starts.push_back(starts.back() + (program->refusal() == Refusal::kNone ? program->most_bytes() : 0));
  const nb::object block = allocate(starts.back());
  const std::span<uint8_t> bytes = checked_subspan(bytes_of(nb::cast<Output>(block)), 0, starts.back());
  if (!bytes.empty() && reinterpret_cast<uintptr_t>(bytes.data()) % kAlignment)
    throw std::invalid_argument("the block is not aligned");

  std::vector<int64_t> table(programs.size() * sizeof(Facts) / 8);
  for_each_of(rows, recipes, [&](size_t index, const Recipe& recipe) {
    PlannedProgram& program = *programs[index];
    const Layout& layout = program.layout();
    uint8_t* const start = bytes.data() + starts[index];
    const bool is_written = program.refusal() == Refusal::kNone && program.write(start);
    if (is_written) complete(recipe, start + layout.head().size());
    const Facts facts{starts[index],
                      is_written ? starts[index + 1] - starts[index] : 0,
                      int64_t(layout.scratch_bytes()),
                      layout.step_count(),
                      layout.most_pixels(),
                      program.has_photo(),
                      program.refusal()};
    std::memcpy(&table[index * sizeof facts / 8], &facts, sizeof facts);
  });
  return nb::make_tuple(block, to_numpy(std::move(table)));
}

nb::tuple stage_recipes(nb::handle pixels, nb::handle given_endings, Vector<int64_t> rows, nb::callable allocate,
                        uint64_t most_bytes) {
  const Recipes recipes(pixels);
  const Endings endings(given_endings);
  Programs programs(rows.size());
  for_each_of(rows, recipes, [&](size_t index, const Recipe& recipe) {
    programs[index].emplace(recipe, endings.of(rows(index)), most_bytes);
  });
  return written(programs, rows, recipes, allocate, [](const Recipe&, uint8_t*) {});
}

nb::tuple stage_rendered(nb::handle pixels, nb::handle given_endings, Vector<int64_t> rows, nb::callable allocate) {
  const Recipes recipes(pixels);
  const Endings endings(given_endings);
  const size_t channels = nb::cast<size_t>(pixels.attr("channels"));
  Programs programs(rows.size());
  for_each_of(rows, recipes, [&](size_t index, const Recipe& recipe) {
    recipe.require_consistent();
    programs[index].emplace(recipe.passes.back().output_size(), channels, endings.of(rows(index)));
  });
  return written(programs, rows, recipes, allocate, [&](const Recipe& recipe, uint8_t* bulk) {
    const Size size = recipe.passes.back().output_size();
    std::vector<Store> stores = recipes.stores(false, 0);
    render(recipe, stores, {bulk, size.height * size.width * channels});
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
