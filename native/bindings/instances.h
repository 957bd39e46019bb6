#pragma once

#include "arrays.h"

namespace headrace {

// The masks of instances, and mosaics.
void bind_instances(nb::module_& module);

}  // namespace headrace
