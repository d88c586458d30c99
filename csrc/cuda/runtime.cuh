// Checked launches, and what they need to know of the card.
#pragma once
#include <cuda_runtime.h>

#include "common/backend.hpp"

// Declares `type* name` as the block's dynamic shared memory.
#ifndef TREEMILL_DYNAMIC_SHARED
#define TREEMILL_DYNAMIC_SHARED(type, name)                       \
  extern __shared__ __align__(16) unsigned char dynamic_shared[]; \
  type* const name = reinterpret_cast<type*>(dynamic_shared)
#endif

namespace treemill {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

void check(cudaError_t status);

struct Card {
  int multiprocessors;
  int shared_bytes;  // The most that one block may ask for.
};

Card current_card();

struct Grid {
  dim3 blocks, threads;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

// Needed once before a launch with more than 48 KiB of shared memory.
template <class... Parameters>
void allow_shared_bytes(void (*kernel)(Parameters...), size_t bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const Grid& grid, const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = grid.stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Enough blocks of `each` items for `count`, but no more than `waves` to a multiprocessor.
inline unsigned blocks_for(int64_t count, int64_t each, int waves) {
  return lesser<int64_t>(ceil_div(count, each), current_card().multiprocessors * waves);
}

template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  for (int step = kWarp / 2; step; step /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return greater(a, b); });
}

// The sum over this lane and those below it.
template <class T>
__device__ __forceinline__ T warp_prefix(T value) {
  for (int step = 1; step < kWarp; step *= 2) {
    const T below = __shfl_up_sync(kAllLanes, value, step);
    if (int(threadIdx.x % kWarp) >= step) value += below;
  }
  return value;
}

}  // namespace treemill
