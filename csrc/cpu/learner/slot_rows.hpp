#pragma once
#include "common/learner/layout.hpp"

namespace treemill {

// Writes the layout's slots row by row. `woven` has room for the padding rows too.
void weave(const Layout& layout, int64_t rows, uint8_t* woven);

}  // namespace treemill
