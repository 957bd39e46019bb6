// Protobuf's wire format.
#pragma once

#include "common.h"

namespace headrace {

enum Wire { kVarint = 0, kFixed64 = 1, kDelimited = 2, kGroupStart = 3, kGroupEnd = 4, kFixed32 = 5 };

struct Field {
  uint32_t number;
  Wire wire;
  uint64_t value;  // Unless delimited.
  Bytes bytes;     // If delimited.

  bool is(uint32_t wanted_number, Wire wanted_wire) const { return number == wanted_number && wire == wanted_wire; }
};

class WireReader {
 public:
  explicit WireReader(Bytes message) : at_(message.data()), end_(at_ + message.size()) {}

  bool done() const { return at_ == end_; }

  uint64_t number(Wire wire) {
    if (wire == kFixed32) return load<uint32_t>(take(4).data());
    if (wire == kFixed64) return load<uint64_t>(take(8).data());
    uint64_t value = 0;
    for (int shift = 0; shift < 70 && !done(); shift += 7) {
      value |= uint64_t(*at_ & 0x7F) << shift;
      if (*at_++ < 0x80) return value;
    }
    malformed();
  }

  [[gnu::always_inline]] Field field() {
    Field field = flat_field();
    if (field.wire == kGroupStart) skip_group(field.number, 0);
    if (field.wire == kGroupEnd) malformed();
    return field;
  }

  [[noreturn]] static void malformed() { throw BadData("the bytes are not a valid protobuf message"); }

 private:
  static constexpr int kMaxGroupDepth = 100;

  Bytes take(uint64_t size) {
    if (size > uint64_t(end_ - at_)) malformed();
    at_ += size;
    return {at_ - size, size};
  }

  [[gnu::always_inline]] Field flat_field() {
    const uint64_t tag = number(kVarint);
    if (tag < 8 || tag > UINT32_MAX || (tag & 7) > kFixed32) malformed();
    Field field{uint32_t(tag >> 3), Wire(tag & 7), 0, {}};
    if (field.wire == kDelimited)
      field.bytes = take(number(kVarint));
    else if (field.wire != kGroupStart && field.wire != kGroupEnd)
      field.value = number(field.wire);
    return field;
  }

  void skip_group(uint32_t group, int depth) {
    if (depth == kMaxGroupDepth) malformed();
    for (Field field = flat_field(); !field.is(group, kGroupEnd); field = flat_field()) {
      if (field.wire == kGroupEnd) malformed();
      if (field.wire == kGroupStart) skip_group(field.number, depth + 1);
    }
  }

  const uint8_t *at_, *end_;
};

// Visits each delimited field with this number, and skips the rest as protobuf does.
template <class Visit>
void for_each_message(Bytes message, uint32_t number, Visit&& visit) {
  for (WireReader reader(message); !reader.done();)
    if (const Field field = reader.field(); field.is(number, kDelimited)) visit(field.bytes);
}

// Visits each value of a repeated number, packed or not.
template <class Visit>
void for_each_number(Bytes message, uint32_t number, Wire wire, Visit&& visit) {
  for (WireReader reader(message); !reader.done();) {
    const Field field = reader.field();
    if (field.is(number, wire)) visit(field.value);
    if (!field.is(number, kDelimited)) continue;
    for (WireReader packed(field.bytes); !packed.done();) visit(packed.number(wire));
  }
}

}  // namespace headrace
