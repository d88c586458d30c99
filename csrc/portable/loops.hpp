// Loops for code in this folder, which is compiled once for each backend.
// A body is a `[=] TREEMILL_HOST_DEVICE (int64_t index)` lambda, and may run in any order.
//
//   for_each(count, body)
//   sum_each<N>(count, totals, body)   body(index, sums) adds to N int64s, which go to `totals`
//   max_each(count, most, body)        raises the int64 at `most` to each body(index)
//   for_each(loops), sum_each<N>(loops)   the same for several Loops, which the GPU launches as one
//   atomic_add(total, value), atomic_max(most, value)   for use inside a body
#pragma once
#include "common/backend.hpp"

#if defined(__CUDACC__) || defined(TREEMILL_EMULATE_CUDA)
#include "cuda/loops.cuh"
#else
#include "cpu/loops.hpp"
#endif
