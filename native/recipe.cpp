#include "recipe.h"

namespace headrace {

void Recipe::require_consistent() const {
  Size size = source.size;
  for (const Pass& pass : passes) {
    for (const Size part : {size, pass.box.size(), pass.resized, pass.window.size(), pass.frame.size()})
      if (part.height < 1 || part.width < 1) throw BadData("the image has no pixels");
    const bool needs_no_more_memory = source.format == Format::kOther && size == pass.frame.size();
    if (!needs_no_more_memory) {
      require_within_limit(pass.window.size());
      require_within_limit(pass.frame.size());
    }
    if (!pass.box.inside(size) || !pass.window.inside(pass.resized))
      throw std::out_of_range("a crop lies outside its image");
    size = pass.output_size();
  }
}

// libjpeg also has 3/8 and the like, but without SIMD they are slower than the next larger of these.
// The window has no say, or fusing a later crop would change pixels.
int Recipe::reduction() const {
  if (!source.draft || source.format != Format::kJpeg) return 1;
  const Size from = passes.front().box.size(), to = passes.front().resized;
  for (const int reduction : {8, 4, 2})
    if (from.height / reduction >= to.height && from.width / reduction >= to.width) return reduction;
  return 1;
}

}  // namespace headrace
