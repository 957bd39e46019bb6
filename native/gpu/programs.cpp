#include "programs.h"

#include "passes.h"

namespace headrace {
namespace {

// Kernels count pixels, and the floats of a blur, in 32 bits.
constexpr int64_t kMostPixels = 1 << 26;

bool is_too_large(const Recipe& recipe) {
  const auto is_large = [](Size size) { return size.height > kMostPixels / size.width; };
  if (is_large(recipe.source.size)) return true;
  return std::ranges::any_of(
      recipe.passes, [&](const Pass& pass) { return is_large(pass.window.size()) || is_large(pass.frame.size()); });
}

Refusal refusal_of(const Recipe& recipe) {
  if (recipe.source.format == Format::kPng) return Refusal::kNotJpeg;
  if (recipe.reduction() > 1) return Refusal::kDraft;
  return is_too_large(recipe) || has_long_warp(recipe) ? Refusal::kTooLarge : Refusal::kNone;
}

}  // namespace

PlannedProgram::PlannedProgram(const Recipe& recipe, const Ending& ending, uint64_t limit) {
  const Source& source = recipe.source;
  if (source.sample_bytes != 1 || source.channels > sizeof(Pixel))
    throw std::invalid_argument("the GPU takes up to four channels of uint8");
  recipe.require_consistent();
  if ((refusal_ = refusal_of(recipe)) != Refusal::kNone) return;

  const PlannedPass first(recipe.passes.front());
  if ((refusal_ = add_source(source, first.needed())) != Refusal::kNone) return;
  first.add_to(layout_);
  for (const Pass& pass : std::span(recipe.passes).subspan(1)) {
    const PlannedPass later(pass);
    add_crop(layout_, later.needed());
    later.add_to(layout_);
  }
  add_ending(ending);
  layout_.close(photo_ ? photo_->offset() : 0);
  if (raw_pixels_) layout_.first_step().parameters = layout_.head().size();
  if (layout_.most_pixels() > kMostPixels || most_bytes() + layout_.scratch_bytes() > limit)
    refusal_ = Refusal::kTooLarge;
}

PlannedProgram::PlannedProgram(Size size, size_t channels, const Ending& ending) {
  require_within_limit(size);
  layout_.start_with(size, channels);
  const uint64_t finish = add_ending(ending);
  layout_.close(0);
  layout_.at<Finish>(finish).pixels = layout_.head().size();
  most_bulk_bytes_ = aligned(size.height * size.width * channels);
}

Refusal PlannedProgram::add_source(const Source& source, Box needed) {
  if (source.format == Format::kOther) {
    raw_pixels_ = source.raw_pixels().crop(needed);
    most_bulk_bytes_ = aligned(needed.height * raw_pixels_->row_bytes());
    layout_.add_step(StepKind::kLoad, 0, needed.size(), source.channels);
    return Refusal::kNone;
  }
  if (const Refusal refusal = photo_.emplace().add_to(layout_, source, needed); refusal != Refusal::kNone)
    return refusal;
  most_bulk_bytes_ = photo_->most_bulk_bytes();
  layout_.add_step(StepKind::kToColours, photo_->offset(), needed.size(), source.channels);
  return Refusal::kNone;
}

uint64_t PlannedProgram::add_ending(const Ending& ending) {
  const size_t pixel_bytes = layout_.channels() * ending.value_bytes;
  if (ending.table.size() != 256 * pixel_bytes) throw std::invalid_argument("the table does not fit the channels");
  std::vector<Erasure> erasures;
  for (const auto& [box, values] : ending.paintings) {
    const bool is_plain = values.size() == pixel_bytes;
    if (!box.inside(layout_.size()) || (!is_plain && values.size() != box.height * box.width * pixel_bytes))
      throw std::invalid_argument("an erasure does not fit its image");
    erasures.push_back({int32_t(box.top), int32_t(box.left), int32_t(box.height), int32_t(box.width), is_plain,
                        layout_.add_bytes(values)});
  }
  const uint64_t finish = layout_.add(Finish{.value_bytes = int32_t(ending.value_bytes),
                                             .is_planar = ending.is_planar,
                                             .erasure_count = int32_t(erasures.size()),
                                             .table = layout_.add_bytes(ending.table),
                                             .erasures = layout_.add_all<Erasure>(erasures),
                                             .pixels = 0});
  layout_.add_reading_step(StepKind::kFinish, finish);
  return finish;
}

uint64_t PlannedProgram::write(uint8_t* to) {
  uint8_t* bulk = std::ranges::copy(layout_.head(), to).out;
  if (photo_) {
    const uint64_t length = photo_->write_bulk(to, layout_.head().size());
    if (!length) refusal_ = Refusal::kIrregularMarkers;
    return length;
  }
  for (int64_t y = 0; raw_pixels_ && y < raw_pixels_->size.height; ++y)
    bulk = std::copy_n(raw_pixels_->row(y), raw_pixels_->row_bytes(), bulk);
  return most_bytes();
}

}  // namespace headrace
