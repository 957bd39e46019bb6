// What the core was built with, for `headrace info`.
#include <nanobind/nanobind.h>
#include <png.h>
#include <zlib.h>

#include <cstdio>

// clang-format off
#include <jpeglib.h>
// clang-format on

#ifdef HEADRACE_ISAL
#include <isa-l.h>
#endif
#ifdef HEADRACE_LIBFLAC
#include <FLAC/format.h>
#endif

namespace nb = nanobind;

namespace headrace {

void bind_versions(nb::module_& module) {
#ifdef __clang__
  module.attr("COMPILER") = "Clang " __clang_version__;
#else
  module.attr("COMPILER") = "GCC " __VERSION__;
#endif

  // The versions of libjpeg-turbo and ISA-L are those of the headers, as they cannot be asked at run time.
  nb::dict libraries;
  libraries["libjpeg-turbo"] = NB_TOSTRING(LIBJPEG_TURBO_VERSION);
  libraries["libpng"] = png_get_libpng_ver(nullptr);
  libraries["zlib"] = zlibVersion();
#ifdef HEADRACE_ISAL
  libraries["ISA-L"] = nb::str("{}.{}.{}").format(ISAL_MAJOR_VERSION, ISAL_MINOR_VERSION, ISAL_PATCH_VERSION);
#endif
#ifdef HEADRACE_LIBFLAC
  libraries["libFLAC"] = FLAC__VERSION_STRING;
#endif
  module.attr("LIBRARIES") = libraries;
}

}  // namespace headrace
