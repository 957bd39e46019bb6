// Runs one step of an image's program.
#pragma once

#include "colours.h"
#include "retouch.h"

namespace headrace {

HEADRACE_PORTABLE Pixel loaded(const uint8_t* bytes, int32_t channels, int32_t item) {
  return pixel_from(channels, [&](int32_t channel) { return bytes[int64_t(item) * channels + channel]; });
}

// Writes an image into its row of the batch. Value ops on uint8 come down to a table, whatever dtype they end in.
template <class Value>
HEADRACE_PORTABLE void finish_as(const Team& team, const Slot& slot, const Picture& input, const Finish finish) {
  const Shape shape = input.shape;
  const Value* const table = slot.part<Value>(finish.table);
  const Erasure* const erasures = slot.part<Erasure>(finish.erasures);
  const uint8_t* const rendered = finish.pixels ? slot.part<uint8_t>(finish.pixels) : nullptr;
  Value* const output = reinterpret_cast<Value*>(slot.output);
  const int64_t pixel_step = finish.is_planar ? 1 : shape.channels,
                channel_step = finish.is_planar ? shape.pixels() : 1;

  team.share(shape.pixels(), [&](int32_t item) {
    const Value* painted = nullptr;
    for (int32_t index = 0; index < finish.erasure_count; ++index) {
      const Erasure& erasure = erasures[index];
      const int32_t y = item / shape.width - erasure.top, x = item % shape.width - erasure.left;
      if (y < 0 || y >= erasure.height || x < 0 || x >= erasure.width) continue;
      painted =
          slot.part<Value>(erasure.values) + (erasure.is_plain ? 0 : int64_t(y * erasure.width + x) * shape.channels);
    }
    const Pixel pixel = rendered ? loaded(rendered, shape.channels, item) : input.pixels[item];
    for (int32_t channel = 0; channel < shape.channels; ++channel)
      output[item * pixel_step + channel * channel_step] =
          painted ? painted[channel] : table[channel_of(pixel, channel) * shape.channels + channel];
  });
}

HEADRACE_PORTABLE void run_step(const Team& team, const Slot& slot, int32_t number, Histograms& shared) {
  if (number >= slot.head().step_count) return;
  const Step step = slot.part<Step>(slot.head().steps)[number];
  const Picture input{slot.area<Pixel>(step.input_area), step.input};
  Pixel* const output = slot.area<Pixel>(1 - step.input_area);
  const int32_t width = step.output.width, channels = step.output.channels;
  const auto fill_output = [&](auto pixel_at) {
    team.share(step.output.pixels(), [&](int32_t item) { output[item] = pixel_at(item / width, item % width); });
  };

  switch (step.kind) {
    case StepKind::kLoad: {
      const uint8_t* const bytes = slot.part<uint8_t>(step.parameters);
      return fill_output([&](int32_t y, int32_t x) { return loaded(bytes, channels, y * width + x); });
    }
    case StepKind::kToColours: {
      const Photo& photo = *slot.part<Photo>(step.parameters);
      const uint8_t* const planes = slot.area<uint8_t>(step.input_area);
      return fill_output([&](int32_t y, int32_t x) { return colour_at(photo, planes, y, x, channels); });
    }
    case StepKind::kWeigh: {
      const Resize& resize = *slot.part<Resize>(step.parameters);
      const int32_t rows = resize.down.outputs;
      return team.share(rows + resize.across.outputs, [&](int32_t item) {
        weigh_output(slot, item < rows ? resize.down : resize.across, item < rows ? item : item - rows);
      });
    }
    case StepKind::kResizeDown: {
      const Resampler down(slot, slot.part<Resize>(step.parameters)->down);
      return fill_output([&](int32_t y, int32_t x) { return down.at(y, input.pixels + x, width); });
    }
    case StepKind::kResizeAcross: {
      const Resampler across(slot, slot.part<Resize>(step.parameters)->across);
      return fill_output([&](int32_t y, int32_t x) { return across.at(x, input.pixels + y * input.shape.width, 1); });
    }
    case StepKind::kPick: {
      const int32_t* const rows = slot.part<int32_t>(step.parameters);
      const int32_t* const columns = rows + step.output.height;
      return fill_output([&](int32_t y, int32_t x) { return input.at(rows[y], columns[x]); });
    }
    case StepKind::kFrame: {
      const Frame frame = *slot.part<Frame>(step.parameters);
      return fill_output([&](int32_t y, int32_t x) { return framed_at(input, frame, step.output, y, x); });
    }
    case StepKind::kChange: {
      const Retouch& retouch = *slot.part<Retouch>(step.parameters);
      return fill_output([&](int32_t y, int32_t x) { return changed_at(input, retouch, channels, y, x); });
    }
    case StepKind::kTabulate: {
      const Retouch& retouch = *slot.part<Retouch>(step.parameters);
      return tabulate(team, input, retouch.change, shared, slot.note<uint8_t>(retouch.tables));
    }
    case StepKind::kLookUp: {
      const uint8_t* const tables = slot.note<uint8_t>(slot.part<Retouch>(step.parameters)->tables);
      return fill_output([&](int32_t y, int32_t x) {
        const Pixel pixel = input.at(y, x);
        return pixel_from(channels,
                          [&](int32_t channel) { return tables[256 * channel + channel_of(pixel, channel)]; });
      });
    }
    case StepKind::kBlurDown: {
      const Blur& blur = *slot.part<Blur>(step.parameters);
      float* const planes = slot.area<float>(1 - step.input_area);
      return team.share(input.shape.pixels(),
                        [&](int32_t item) { blur_down_at(input, blur, item / width, item % width, planes); });
    }
    case StepKind::kBlurAcross: {
      const Blur& blur = *slot.part<Blur>(step.parameters);
      const float* const planes = slot.area<float>(step.input_area);
      return fill_output([&](int32_t y, int32_t x) { return blurred_across_at(planes, input.shape, blur, y, x); });
    }
    case StepKind::kFinish: {
      const Finish& finish = *slot.part<Finish>(step.parameters);
      if (finish.value_bytes == 1) return finish_as<uint8_t>(team, slot, input, finish);
      if (finish.value_bytes == 2) return finish_as<uint16_t>(team, slot, input, finish);
      if (finish.value_bytes == 4) return finish_as<uint32_t>(team, slot, input, finish);
      return finish_as<uint64_t>(team, slot, input, finish);
    }
  }
}

}  // namespace headrace
