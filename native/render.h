// The CPU's renderer: one image, from its bytes to its row of the batch.
#pragma once

#include "recipe.h"
#include "store.h"

namespace headrace {

// Each pass has a store, which may normalise its result. Only the last may change the layout.
void render(const Recipe& recipe, std::span<Store> stores, std::span<uint8_t> into);

// For raw pixels that no pass moves or changes. Tiny images would spend much of their time on finding that out.
void store_only(const Source& source, Store& store, std::span<uint8_t> into);

}  // namespace headrace
