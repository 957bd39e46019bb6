// The kernels. All take the same arguments. A grid has an image for each x, and that image's teams along y.
#pragma once

#include "inverse_dct.h"
#include "steps.h"

namespace headrace {

// The threads of a block.
constexpr int kTransformers = 128, kPainters = 256;

#ifdef __CUDACC_RTC__
// The second launch bound is the blocks that must fit a multiprocessor. It leaves enough registers that none spills.

HEADRACE_PORTABLE Team this_team() { return {int32_t(blockDim.x), int32_t(blockIdx.y), int32_t(gridDim.y)}; }

extern "C" __global__ void __launch_bounds__(kReaders, 2) read_codes_kernel(Slot* slots, int32_t) {
  __shared__ CodeBooks shared;
  read_codes(this_team(), slots[blockIdx.x], shared);
}

extern "C" __global__ void __launch_bounds__(kTransformers) inverse_dct_kernel(Slot* slots, int32_t) {
  inverse_dct(this_team(), slots[blockIdx.x]);
}

extern "C" __global__ void __launch_bounds__(kPainters, 3) step_kernel(Slot* slots, int32_t step) {
  __shared__ Histograms shared;
  run_step(this_team(), slots[blockIdx.x], step, shared);
}
#endif

}  // namespace headrace
