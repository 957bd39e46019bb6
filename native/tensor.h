// TensorProto, as tf.io.serialize_tensor writes it.
#pragma once

#include "wire.h"

namespace headrace {

constexpr size_t kMaxTensorRank = 16;

struct TensorHeader {
  int64_t dtype, content_start, content_bytes, rank, sizes[kMaxTensorRank];
};

// `content_start` is relative to `buffer`.
inline TensorHeader read_tensor_header(Bytes message, const uint8_t* buffer) {
  TensorHeader header{};
  for (WireReader reader(message); !reader.done();) {
    const Field field = reader.field();
    if (field.is(1, kVarint)) header.dtype = field.value;
    if (field.is(4, kDelimited)) {
      header.content_start = field.bytes.data() - buffer;
      header.content_bytes = field.bytes.size();
    }
    if (!field.is(2, kDelimited)) continue;
    for_each_message(field.bytes, 2, [&](Bytes dimension) {
      if (header.rank == kMaxTensorRank) throw BadData("the tensor has more than 16 dimensions");
      int64_t& size = header.sizes[header.rank++];
      for_each_number(dimension, 1, kVarint, [&](uint64_t value) { size = value; });
    });
  }
  return header;
}

}  // namespace headrace
