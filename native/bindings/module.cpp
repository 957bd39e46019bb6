#include <bit>
#include <utility>

#include "arrays.h"
#include "counters.h"
#include "crew.h"
#include "instances.h"
#include "video.h"

static_assert(std::endian::native == std::endian::little, "the kernels assume a little-endian CPU");

namespace headrace {
void bind_annotations(nb::module_& module);
void bind_audio(nb::module_& module);
void bind_splits(nb::module_& module);
void bind_versions(nb::module_& module);
void bind_zip(nb::module_& module);
}  // namespace headrace

using namespace headrace;

namespace {

void translate_failures(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const RowFailure& failure) {
    // Decoders may quote damaged bytes in their messages.
    const nb::object message = nb::bytes(failure.message.c_str()).attr("decode")("utf-8", "replace");
    const nb::object cause = failure.code ? nb::handle(PyExc_OSError)(failure.code, message) : message;
    const nb::object row_error = nb::module_::import_("headrace._core.errors").attr("RowError");
    PyErr_SetObject(row_error.ptr(), row_error(failure.row, cause).ptr());
  } catch (const Stopped&) {
    PyErr_SetNone(nb::module_::import_("headrace._order.request").attr("Cancelled").ptr());
  } catch (const IoFailure& failure) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(failure.code, failure.what()).ptr());
  } catch (const BadData& failure) {
    PyErr_SetString(PyExc_ValueError, failure.what());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // A download that is still under way at exit holds objects, and that is no leak.
  install_mapping_guard();
  nb::register_exception_translator(translate_failures);
  module.def("use_simd", use_simd);
  module.def("allow_simd", [](bool allowed) { simd_allowed = allowed; });
  module.def("take_counters", [] {
    const Counters taken = std::exchange(counters, {});
    return std::tuple(taken.helpers_cpu, taken.helpers_wall, taken.shared_cpu, taken.shared_wall, taken.bytes_read,
                      taken.decoding_seconds, taken.resizing_seconds, taken.decoded_bytes, taken.resized_bytes);
  });
  bind_versions(module);
  bind_crew(module);
  bind_keyed(module);
  bind_packing(module);
  bind_splits(module);
  bind_annotations(module);
  bind_storage(module);
  bind_zip(module);
  bind_records(module);
  bind_images(module);
  bind_instances(module);
  bind_audio(module);
  bind_whole_batches(module);
  bind_gpu(module);
  bind_video(module);
}
