#pragma once
#include "common/learner/layout.hpp"

namespace treemill {

// Writes the layout's slots row by row. `slot_rows` has room for the padding rows too.
void fill_slot_rows(const Layout& layout, int64_t rows, uint8_t* slot_rows);

}  // namespace treemill
