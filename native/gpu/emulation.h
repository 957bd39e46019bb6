// Runs the GPU's kernels on the host.
#pragma once

#include <string_view>

#include "common.h"
#include "kernels/kernels.h"

namespace headrace {

// As a launch of `tiles` blocks of `threads` for each slot. Blocks and threads take turns forwards with an `order` of
// 0, backwards with 1, and otherwise shuffled by that number. A result that depends on the order shows a race.
void emulate(std::string_view kernel, std::span<Slot> slots, int32_t tiles, int32_t threads, int32_t step,
             uint64_t order);

}  // namespace headrace
