#include "passes.h"

#include "changes.h"
#include "kernels/retouch.h"
#include "resize.h"

namespace headrace {
namespace {

// The inputs that some outputs depend on, counted in the image.
struct Span {
  int64_t first, count;
};

Span plan_axis(Extent extent, int64_t to, Span window, Resampling how, ResizedAxis& resized) {
  resized.axis = axis_of(extent, to, how);
  resized.first_output = window.first;
  resized.outputs = window.count;
  resized.first_input = resized.axis.reach_of(window.first).first;
  const Reach last = resized.axis.reach_of(window.first + window.count - 1);
  return {extent.start + resized.first_input, last.first + last.count - resized.first_input};
}

// Where a nearest resize looks is a running sum, so the host works it out.
Span plan_picks(Extent extent, int64_t to, Span window, Resampling how, std::vector<int32_t>& picks) {
  Filter filter;
  filter.build(extent, to, window.first, window.count, how);
  const int64_t first = filter.rebase();
  picks.insert(picks.end(), filter.first.begin(), filter.first.end());
  return {extent.start + first, filter.inputs()};
}

ResizedAxis with_notes(ResizedAxis resized, Layout& layout) {
  const uint64_t taps = uint64_t(resized.outputs) * resized.axis.taps;
  resized.reaches = layout.add_note(resized.outputs * sizeof(Reach));
  resized.weights = layout.add_note(taps * sizeof(float));
  resized.fixed = layout.add_note(taps * sizeof(int16_t));
  return resized;
}

Pixel pixel_of(Bytes fill) {
  return pixel_from(std::min(fill.size(), sizeof(Pixel)), [&](int32_t channel) { return fill[channel]; });
}

void add_frame(Layout& layout, Box box, uint8_t turn, Border border, Bytes fill) {
  if (!turn && box.top == 0 && box.left == 0 && box.size() == layout.size()) return;
  const Frame frame{int32_t(box.top), int32_t(box.left), turn, border, pixel_of(fill)};
  const Size size = turn & kTransposed ? Size{box.width, box.height} : box.size();
  layout.add_step(StepKind::kFrame, layout.add(frame), size, layout.channels());
}

uint64_t add_weights(Layout& layout, float sigma, float kernel_size) {
  const std::vector<float> weights = blur_weights(sigma, int64_t(kernel_size));
  const uint64_t blur = layout.add(Blur{int32_t(weights.size()) - 1});
  layout.add_all<float>(weights);
  return blur;
}

void add_edit(Layout& layout, const Edit& edit) {
  const Change& change = edit.change;
  const Size size = layout.size();
  const int32_t channels = layout.channels();
  if (change.kind == ChangeKind::kBlur) {
    const float sigma = change.values[0], width = change.values[1], height = change.values[2];
    layout.add_step(StepKind::kBlurDown, add_weights(layout, sigma, height), size, channels, channels * sizeof(float));
    layout.add_step(StepKind::kBlurAcross, add_weights(layout, sigma, width), size, channels);
    return;
  }
  const bool takes_any_channels = is_warp(change.kind) || change.kind == ChangeKind::kNoise;
  if (!takes_any_channels && channels != 1 && channels != 3)
    throw std::invalid_argument("this change takes one or three channels");
  const bool needs_colours = change.kind == ChangeKind::kHue || change.kind == ChangeKind::kSaturation;
  if (change.kind == ChangeKind::kRequireUnitRange || (needs_colours && channels == 1)) return;

  Retouch retouch{change, pixel_of(edit.fill), 0};
  if (needs_histograms(change.kind)) {
    retouch.tables = layout.add_note(256 * channels);
    const uint64_t parameters = layout.add(retouch);
    layout.add_reading_step(StepKind::kTabulate, parameters);
    layout.add_step(StepKind::kLookUp, parameters, size, channels);
    return;
  }
  const int32_t new_channels = change.kind != ChangeKind::kGrey ? channels : change.values[0] == 3 ? 3 : 1;
  layout.add_step(StepKind::kChange, layout.add(retouch), size, new_channels);
}

}  // namespace

PlannedPass::PlannedPass(const Pass& pass) : pass_(pass), needed_(pass.cropped()) {
  if (!pass.resizes()) return;
  const Extent height{pass.box.top, pass.box.height, 1}, width{pass.box.left, pass.box.width, 1};
  const Span window_rows{pass.window.top, pass.window.height}, window_columns{pass.window.left, pass.window.width};
  Span rows, columns;
  if (pass.resampling.interpolation == Interpolation::kNearest) {
    rows = plan_picks(height, pass.resized.height, window_rows, pass.resampling, picks_);
    columns = plan_picks(width, pass.resized.width, window_columns, pass.resampling, picks_);
  } else {
    rows = plan_axis(height, pass.resized.height, window_rows, pass.resampling, resize_.down);
    columns = plan_axis(width, pass.resized.width, window_columns, pass.resampling, resize_.across);
  }
  needed_ = {rows.first, columns.first, rows.count, columns.count};
}

void PlannedPass::add_resize(Layout& layout) const {
  const Size size = pass_.window.size();
  const int32_t channels = layout.channels();
  if (!picks_.empty()) return layout.add_step(StepKind::kPick, layout.add_all<int32_t>(picks_), size, channels);

  const uint64_t resize = layout.add(Resize{with_notes(resize_.down, layout), with_notes(resize_.across, layout)});
  layout.add_reading_step(StepKind::kWeigh, resize);
  if (goes_down_first(pass_.box.size(), pass_.resized, pass_.resampling)) {
    layout.add_step(StepKind::kResizeDown, resize, {size.height, needed_.width}, channels);
    layout.add_step(StepKind::kResizeAcross, resize, size, channels);
  } else {
    layout.add_step(StepKind::kResizeAcross, resize, {needed_.height, size.width}, channels);
    layout.add_step(StepKind::kResizeDown, resize, size, channels);
  }
}

void PlannedPass::add_to(Layout& layout) const {
  if (pass_.resizes()) add_resize(layout);
  add_frame(layout, pass_.frame, pass_.turn, pass_.border, pass_.fill);
  for (const Edit& edit : pass_.edits) add_edit(layout, edit);
}

void add_crop(Layout& layout, Box box) { add_frame(layout, box, 0, Border::kConstant, {}); }

bool has_long_warp(const Recipe& recipe) {
  const auto warps = [](const Edit& edit) { return is_warp(edit.change.kind); };
  return std::ranges::any_of(recipe.passes, [&](const Pass& pass) {
    return std::max(pass.frame.height, pass.frame.width) > kLongestWarpedSide && std::ranges::any_of(pass.edits, warps);
  });
}

}  // namespace headrace
