// NumPy arrays as the kernels want them. Every offset that comes from Python is checked here.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "crew.h"

namespace headrace {

namespace nb = nanobind;

template <class T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
// An array of any dtype and shape, seen as its bytes.
using Input = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::c_contig, nb::device::cpu>;

inline Bytes as_span(const nb::bytes& bytes) { return {static_cast<const uint8_t*>(bytes.data()), bytes.size()}; }
inline std::span<const int64_t> span_of(const Vector<int64_t>& numbers) { return {numbers.data(), numbers.size()}; }
inline Bytes bytes_of(const Input& array) { return {static_cast<const uint8_t*>(array.data()), array.nbytes()}; }
inline std::span<uint8_t> bytes_of(const Output& array) {
  return {static_cast<uint8_t*>(array.data()), array.nbytes()};
}

template <class Span>
Span checked_subspan(Span whole, int64_t start, int64_t length) {
  if (start < 0 || length < 0 || length > int64_t(whole.size()) - start)
    throw std::out_of_range("a range lies outside its buffer");
  return whole.subspan(start, length);
}

inline void require_rows(size_t actual, size_t expected) {
  if (actual != expected) throw std::invalid_argument("the arrays have different numbers of rows");
}

// A column of byte strings in one buffer. Python passes `Blobs.arrays`: the buffer, starts and lengths.
template <class Array>
class BlobsOf {
 public:
  using Arrays = std::tuple<Array, Vector<int64_t>, Vector<int64_t>>;

  explicit BlobsOf(const Arrays& arrays)
      : buffer(bytes_of(std::get<0>(arrays))),
        starts_(std::get<1>(arrays).data()),
        lengths_(std::get<2>(arrays).data()),
        size_(std::get<1>(arrays).size()) {
    require_rows(std::get<2>(arrays).size(), size_);
  }
  size_t size() const { return size_; }
  auto operator[](size_t row) const { return checked_subspan(buffer, starts_[row], lengths_[row]); }

  const decltype(bytes_of(std::declval<Array>())) buffer;

 private:
  const int64_t *starts_, *lengths_;
  size_t size_;
};
using Blobs = BlobsOf<Input>;
using OutputBlobs = BlobsOf<Output>;

// Hands a vector's memory to NumPy without a copy.
template <class T>
nb::ndarray<nb::numpy, T, nb::ndim<1>> to_numpy(std::vector<T>&& values) {
  auto* owned = new std::vector<T>(std::move(values));
  owned->reserve(1);  // NumPy wants an address even for no values.
  nb::capsule owner(owned, [](void* pointer) noexcept { delete static_cast<std::vector<T>*>(pointer); });
  return {owned->data(), {owned->size()}, owner};
}

// Python ends a daemon thread that asks for the GIL during exit by unwinding its stack, which would abort the process
// from a destructor. Such a thread sleeps instead, as it does from Python 3.14 on.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

template <class Body>
void for_each_row_without_gil(size_t rows, Body&& body) {
  WithoutGil released;
  for_each_row(rows, body);
}

template <class Body>
void share_rows_without_gil(size_t rows, Body&& body) {
  WithoutGil released;
  share_rows(rows, body);
}

void bind_crew(nb::module_& module);
void bind_keyed(nb::module_& module);
void bind_packing(nb::module_& module);
void bind_storage(nb::module_& module);
void bind_records(nb::module_& module);
void bind_images(nb::module_& module);
void bind_whole_batches(nb::module_& module);
void bind_gpu(nb::module_& module);

}  // namespace headrace
