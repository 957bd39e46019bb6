// What the host tells the GPU about one image.
//
// A program is one block of bytes: a `Program`, then its steps, their parameters and the image's data. Its parts find
// each other by offsets, so it can be copied anywhere. Each image also gets scratch memory: two areas, between which
// its pixels go back and forth, and then notes, such as the weights of a resize.
#pragma once

#include "border.h"
#include "change.h"
#include "taps.h"

namespace headrace {

// Of programs, scratch memory, and all their parts.
constexpr int kAlignment = 16;

// Up to four channels of 8 bits. The first is the lowest.
typedef uint32_t Pixel;

HEADRACE_PORTABLE uint8_t channel_of(Pixel pixel, int32_t channel) { return uint8_t(pixel >> 8 * channel); }

// Calls `level(channel)` for each of an image's channels.
template <class Level>
HEADRACE_PORTABLE Pixel pixel_from(int32_t channels, Level level) {
  Pixel pixel = 0;
  HEADRACE_KEEP_LOOP
  for (int32_t channel = 0; channel < channels; ++channel) pixel |= Pixel(level(channel)) << 8 * channel;
  return pixel;
}

struct Shape {
  int32_t height, width, channels;

  HEADRACE_PORTABLE int32_t pixels() const { return height * width; }
};

// The comments name each kind's parameters.
enum class StepKind : int32_t {
  kLoad,          // The pixels, with a byte for each channel.
  kToColours,     // Photo
  kWeigh,         // Resize
  kResizeDown,    // Resize
  kResizeAcross,  // Resize
  kPick,          // The input's row for each row, and then its column for each column.
  kFrame,         // Frame
  kChange,        // Retouch
  kTabulate,      // Retouch
  kLookUp,        // Retouch
  kBlurDown,      // Blur, and then its weights.
  kBlurAcross,    // The same.
  kFinish,        // Finish
};

// One launch does one step of each image. A step reads one area and writes the other.
struct Step {
  StepKind kind;
  int32_t input_area;
  Shape input, output;
  uint64_t parameters;
};

struct Program {
  uint64_t area_bytes;
  uint64_t photo;  // 0 unless there is a JPEG to decode. It ends as planes in area 1.
  uint64_t steps;
  int32_t step_count;
};

// One axis of a resize, of which only a window is computed.
struct ResizedAxis {
  Axis axis;
  int32_t first_output, outputs;
  int32_t first_input;               // The one that the step's input starts with.
  uint64_t reaches, weights, fixed;  // In the notes.
};

struct Resize {
  ResizedAxis down, across;
};

// The bits of a turn. Transposing comes first.
constexpr uint8_t kMirrored = 1, kUpsideDown = 2, kTransposed = 4;

// A crop, which may reach past the image, and then a turn.
struct Frame {
  int32_t top, left, turn;
  Border border;
  Pixel fill;
};

struct Retouch {
  Change change;
  Pixel fill;
  uint64_t tables;  // In the notes: 256 levels for each channel.
};

struct alignas(kAlignment) Blur {
  int32_t radius;

  HEADRACE_PORTABLE const float* weights() const { return reinterpret_cast<const float*>(this + 1); }
};

// A box to paint over. Its values have the result's dtype.
struct Erasure {
  int32_t top, left, height, width;
  int32_t is_plain;  // Whether one pixel of values stands for all.
  uint64_t values;
};

// The way into the batch.
struct Finish {
  int32_t value_bytes, is_planar, erasure_count;
  uint64_t table;  // For each of 256 levels, each channel's value.
  uint64_t erasures;
  uint64_t pixels;  // Those that the CPU has rendered, as for kLoad. With 0 they come from the step before.
};

enum class Verdict : int64_t { kAccepted, kBadCodes, kOutOfRange };

// Where one image's memory is. A launch gets an array of these.
struct Slot {
  const uint8_t* program;
  uint8_t* scratch;
  uint8_t* output;
  Verdict verdict;  // If a JPEG is not accepted, the output is worthless.

  template <class T>
  HEADRACE_PORTABLE const T* part(uint64_t offset) const {
    return reinterpret_cast<const T*>(program + offset);
  }
  HEADRACE_PORTABLE const Program& head() const { return *part<Program>(0); }
  template <class T>
  HEADRACE_PORTABLE T* area(int32_t index) const {
    return reinterpret_cast<T*>(scratch + index * head().area_bytes);
  }
  template <class T>
  HEADRACE_PORTABLE T* note(uint64_t offset) const {
    return reinterpret_cast<T*>(area<uint8_t>(2) + offset);
  }
};

}  // namespace headrace
