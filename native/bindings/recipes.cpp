#include "recipes.h"

namespace headrace {
namespace {

template <class T>
void read(nb::handle owner, const char* name, T& into) {
  into = nb::cast<T>(owner.attr(name));
}

template <class Row>
Row row_or(const std::optional<Table<Row>>& table, size_t row, Row otherwise) {
  return table ? row_of<Row>(*table, row) : otherwise;
}

}  // namespace

Recipes::Recipes(nb::handle pixels) : images_(nb::cast<Images::Arrays>(pixels.attr("source").attr("arrays"))) {
  const nb::object source = pixels.attr("source");
  read(source, "headers", headers_);
  if (const auto mode = nb::cast<std::optional<int>>(source.attr("mode"))) blank_.source.mode = Mode(*mode);
  read(source, "is_draft", blank_.source.draft);
  blank_.source.checking = Checking(nb::cast<int>(source.attr("checking")));
  read(source, "channels", blank_.source.channels);
  read(source, "sample_bytes", blank_.source.sample_bytes);
  for (const nb::handle pass : pixels.attr("passes")) add_pass(pass);
  if (tables_.empty()) throw std::invalid_argument("a recipe needs a pass");
}

void Recipes::add_pass(nb::handle given) {
  Tables& tables = tables_.emplace_back();
  read(given, "crop_before_resize", tables.boxes);
  read(given, "resized", tables.resized);
  read(given, "crop_after_resize", tables.windows);
  read(given, "frames", tables.frames);
  read(given, "fill", tables.fill);
  read(given, "turns", tables.turns);
  if (tables.turns) require_rows(tables.turns->size(), size());
  for (const nb::handle given_changes : given.attr("changes")) {
    Changes& changes = tables.changes.emplace_back();
    read(given_changes, "words", changes.table);
    read(given_changes, "fill", changes.fill);
    changes.fill_bytes = as_span(changes.fill);
  }
  if (const nb::object scaling = given.attr("scaling"); !scaling.is_none()) {
    read(scaling, "divisor", tables.divisor);
    read(scaling, "mean", tables.mean);
    read(scaling, "gain", tables.gain);
    require_rows(tables.gain.size(), tables.mean.size());
  }

  Pass& pass = blank_.passes.emplace_back();
  const nb::object resampling = given.attr("resampling");
  pass.resampling.interpolation = Interpolation(nb::cast<int>(resampling.attr("code")));
  read(resampling, "antialias", pass.resampling.antialias);
  read(resampling, "align_corners", pass.resampling.align_corners);
  pass.border = Border(nb::cast<int>(given.attr("border")));
  pass.fill = as_span(tables.fill);
}

const Recipe& Recipes::fill_in(Recipe& recipe, size_t row) const {
  if (row >= size()) throw std::out_of_range("there is no such row");
  const Header header = row_of<Header>(headers_, row);
  Source& source = recipe.source;
  source.bytes = images_[row];
  source.spare_bytes = images_.spare_bytes(row);
  source.format = header.format;
  source.orientation = header.orientation;
  source.size = header.size;

  Size size = header.size;
  for (size_t index = 0; index < tables_.size(); ++index) {
    const Tables& tables = tables_[index];
    Pass& pass = recipe.passes[index];
    pass.box = row_or(tables.boxes, row, all_of(size));
    pass.resized = row_or(tables.resized, row, pass.box.size());
    pass.window = row_or(tables.windows, row, all_of(pass.resized));
    pass.frame = row_or(tables.frames, row, all_of(pass.window.size()));
    pass.turn = tables.turns ? (*tables.turns)(row) : 0;
    pass.edits.clear();
    for (const Changes& changes : tables.changes)
      if (const Change change = row_of<Change>(changes.table, row); change.kind != ChangeKind::kNone)
        pass.edits.push_back({change, changes.fill_bytes});
    size = pass.output_size();
  }
  return recipe;
}

bool Recipes::are_only_stored() const {
  const Tables& tables = tables_.front();
  const bool may_differ = tables.boxes || tables.resized || tables.windows || tables.frames || tables.turns ||
                          !tables.changes.empty() || tables_.size() > 1 || headers_.shape(0) != 1;
  return !may_differ && row_of<Header>(headers_, 0).format == Format::kOther;
}

std::vector<Store> Recipes::stores(bool is_planar, size_t output_bytes) const {
  std::vector<Store> stores;
  stores.reserve(tables_.size());
  for (const Tables& tables : tables_) {
    const bool is_last = &tables == &tables_.back();
    stores.emplace_back(is_last && is_planar, tables.divisor, tables.mean, tables.gain, is_last ? output_bytes : 0);
  }
  return stores;
}

}  // namespace headrace
