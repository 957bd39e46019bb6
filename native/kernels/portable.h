// What lets the files of this folder compile twice: by NVRTC for a GPU, and by the C++ compiler for the host.
// They are C++17 and include no library, because NVRTC has none. Neither compiler may fuse a multiply with an add.
#pragma once

#ifdef __CUDACC_RTC__
#define HEADRACE_PORTABLE __device__ __forceinline__
#define HEADRACE_UNROLL _Pragma("unroll")
#define HEADRACE_KEEP_LOOP _Pragma("unroll 1")
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
#else
#include <math.h>
#include <stdint.h>
#define HEADRACE_PORTABLE inline
#define HEADRACE_UNROLL
#define HEADRACE_KEEP_LOOP
#endif

namespace headrace {

template <class T>
HEADRACE_PORTABLE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HEADRACE_PORTABLE T larger(T a, T b) {
  return a < b ? b : a;
}

template <class T>
HEADRACE_PORTABLE T clamped(T value, T lowest, T highest) {
  return smaller(larger(value, lowest), highest);
}

}  // namespace headrace
