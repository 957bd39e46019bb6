cmake_minimum_required(VERSION 3.18...3.30)
project(headrace LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
# The core has no C++ modules. With GCC 14 or Clang 16, CMake would read every file once more to look for them.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(JPEG)
find_package(PNG)

if(JPEG_FOUND)
  include(CheckSymbolExists)
  set(CMAKE_REQUIRED_INCLUDES ${JPEG_INCLUDE_DIRS})
  set(CMAKE_REQUIRED_LIBRARIES ${JPEG_LIBRARIES})
  unset(JPEG_CAN_CROP CACHE)
  check_symbol_exists(jpeg_crop_scanline "stdio.h;jpeglib.h" JPEG_CAN_CROP)
endif()
if(NOT JPEG_CAN_CROP OR NOT PNG_FOUND)
  message(FATAL_ERROR
    "Headrace needs the headers of libjpeg-turbo and libpng. Install them, then try again:\n"
    "  Debian, Ubuntu:  apt-get install libjpeg-dev libpng-dev\n"
    "  Fedora, RHEL:    dnf install libjpeg-turbo-devel libpng-devel\n"
    "  macOS:           brew install jpeg-turbo libpng\n")
endif()

# The core carries the text of the GPU's kernels, so that NVRTC compiles exactly what the host's structs were built from.
file(GLOB kernels CONFIGURE_DEPENDS native/kernels/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
foreach(path ${kernels})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND KERNEL_SOURCES "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
configure_file(native/bindings/kernel_sources.h.in generated/kernel_sources.h @ONLY)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp native/gpu/*.cpp native/bindings/*.cpp)
# The core may run without the GIL: what its threads share is atomic, or guarded by the crew's mutex.
# The domain keeps nanobind's state apart from that of other packages, which may have another C++ library than a wheel.
nanobind_add_module(_native FREE_THREADED NOMINSIZE NB_DOMAIN headrace ${sources})
target_include_directories(_native PRIVATE native ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(_native PRIVATE JPEG::JPEG PNG::PNG ZLIB::ZLIB)
# Most files would spend longer on these headers than on their own code.
target_precompile_headers(_native PRIVATE native/bindings/arrays.h <algorithm> <cmath> <numeric>)

# The core can do without these libraries. For one that is found, it defines HEADRACE_<name>.
function(link_if_found name header library warning)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    target_compile_definitions(_native PRIVATE HEADRACE_${name})
    target_include_directories(_native PRIVATE ${${name}_INCLUDE_DIR})
    target_link_libraries(_native PRIVATE ${${name}_LIBRARY})
  else()
    message(WARNING "${warning}")
  endif()
endfunction()

link_if_found(ISAL isa-l/igzip_lib.h isal
  "Without ISA-L (libisal-dev, isa-l-devel or isa-l), PNGs decode at about half the speed.")
link_if_found(LIBFLAC FLAC/stream_decoder.h FLAC
  "Without libFLAC (libflac-dev, flac-devel or flac), FLAC files decode more slowly.")

# No fused multiply-add: the SIMD, portable and NumPy paths must round floats alike.
target_compile_options(_native PRIVATE -Wall -Wextra -ffp-contract=off)

set(HEADRACE_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them. See docs/testing.md.")
if(HEADRACE_SANITIZE)
  target_sources(_native PRIVATE native/sanitizing/planted.cpp)
  # The assertions check indexes into spans and vectors, which a sanitizer misses inside a larger allocation.
  target_compile_definitions(_native PRIVATE _GLIBCXX_ASSERTIONS HEADRACE_SANITIZED)
  target_compile_options(_native PRIVATE
    -fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1
    # The runtime that atheris ships lacks these two checks.
    $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=vptr,function>)
endif()

install(TARGETS _native LIBRARY DESTINATION headrace)
