// The limits that native code relies on. Python reads them from the module.
#pragma once
#include <cstdint>

namespace treemill {

constexpr int32_t kMaxLeaves = 32768;
constexpr int64_t kMaxRows = INT32_MAX;  // So that 32-bit gradients sum within 64 bits.

}  // namespace treemill
