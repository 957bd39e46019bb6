#pragma once

#include "arrays.h"

namespace headrace {

void bind_video(nb::module_& module);

}  // namespace headrace
