// Lays out one program, and the scratch memory that it will need. See kernels/program.h.
#pragma once

#include <algorithm>
#include <utility>

#include "image.h"
#include "kernels/program.h"

namespace headrace {

inline uint64_t aligned(uint64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

// Why the GPU leaves an image to the CPU. In the order of `REFUSALS` in _gpu/staging.py.
enum class Refusal : int64_t {
  kNone,
  kNotJpeg,
  kNotSequential,
  kColourSpace,
  kUnusualHeader,
  kIrregularMarkers,
  kDraft,
  kTooLarge,
};

// A program has a head, which is built here, and then its bulk, which goes straight to its final place.
class Layout {
 public:
  Layout() { add(Program{}); }

  // Returns the offset.
  uint64_t add_bytes(Bytes bytes) {
    const uint64_t offset = head_.size();
    head_.insert(head_.end(), bytes.begin(), bytes.end());
    head_.resize(aligned(head_.size()));
    return offset;
  }
  template <class T>
  uint64_t add_all(std::span<const T> values) {
    return add_bytes({reinterpret_cast<const uint8_t*>(values.data()), values.size_bytes()});
  }
  template <class T>
  uint64_t add(const T& value) {
    return add_all<T>({&value, 1});
  }
  // Valid until more is added.
  template <class T>
  T& at(uint64_t offset) {
    return *reinterpret_cast<T*>(&head_[offset]);
  }

  uint64_t add_note(uint64_t bytes) { return std::exchange(note_bytes_, note_bytes_ + aligned(bytes)); }
  void need_areas_of(uint64_t bytes) { area_bytes_ = std::max(area_bytes_, aligned(bytes)); }

  // A step that makes a new image, of four bytes a pixel unless it says otherwise.
  void add_step(StepKind kind, uint64_t parameters, Size size, int32_t channels, uint64_t pixel_bytes = sizeof(Pixel)) {
    const Shape output{int32_t(size.height), int32_t(size.width), channels};
    steps_.push_back({kind, area_, shape_, output, parameters});
    shape_ = output;
    area_ = 1 - area_;
    need_areas_of(size.height * size.width * pixel_bytes);
    most_pixels_ = std::max(most_pixels_, size.height * size.width);
  }
  // A step that only reads the image.
  void add_reading_step(StepKind kind, uint64_t parameters) {
    steps_.push_back({kind, area_, shape_, shape_, parameters});
  }
  // For an image that the first step finds in the program.
  void start_with(Size size, int32_t channels) {
    shape_ = {int32_t(size.height), int32_t(size.width), channels};
    most_pixels_ = size.height * size.width;
  }

  // Ends the head. The bulk starts at `head().size()`.
  void close(uint64_t photo) {
    const uint64_t steps = add_all<Step>(steps_);
    at<Program>(0) = {area_bytes_, photo, steps, int32_t(steps_.size())};
  }
  Step& first_step() { return at<Step>(at<Program>(0).steps); }

  Bytes head() const { return head_; }
  Size size() const { return {shape_.height, shape_.width}; }
  int32_t channels() const { return shape_.channels; }
  uint64_t scratch_bytes() const { return 2 * area_bytes_ + note_bytes_; }
  int64_t step_count() const { return steps_.size(); }
  int64_t most_pixels() const { return most_pixels_; }

 private:
  std::vector<uint8_t> head_;
  std::vector<Step> steps_;
  Shape shape_{};
  int32_t area_ = 1;  // Where the image is. A JPEG's planes are there.
  uint64_t area_bytes_ = 0, note_bytes_ = 0;
  int64_t most_pixels_ = 0;
};

}  // namespace headrace
