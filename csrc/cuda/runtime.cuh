// Checked launches, and what they need to know of the card.
#pragma once
#include <cuda_runtime.h>

#include <type_traits>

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

#if __CUDA_ARCH__ >= 800
template <class T>
constexpr bool kReducesAtOnce = std::is_same_v<T, int32_t> || std::is_same_v<T, uint32_t>;
#endif

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kReducesAtOnce<T>) return __reduce_add_sync(kAllLanes, value);
#endif
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kReducesAtOnce<T>) return __reduce_max_sync(kAllLanes, value);
#endif
  return warp_reduce(value, [](T a, T b) { return greater(a, b); });
}

// Whether this lane holds the warp's greatest key. Several may.
__device__ __forceinline__ bool holds_warp_max(uint64_t key) {
  const uint32_t high = key >> 32, low = key;
  const bool leads = warp_max(high) == high;
  return (warp_max(leads ? low : 0) == low) & leads;
}

// A 64-bit sum in two words, since a 64-bit atomic on shared memory is a loop.
__device__ inline void add_wide(uint32_t* low, uint32_t* high, int64_t value) {
  const uint32_t addend = value, carry = atomicAdd(low, addend) + addend < addend;
  atomicAdd(high, uint32_t(value >> 32) + carry);
}

// Calls body(i) from `first` to `end`, in steps of `stride`. Most such loops take one turn, and
// unrolling them would only give the kernel more instructions to wait for.
template <class Index, class Body>
__device__ __forceinline__ void strided(uint32_t first, Index end, uint32_t stride,
                                        const Body& body) {
#pragma unroll 1
  for (Index i = first; i < end; i += stride) body(i);
}

// The first `size` threads of a block, in whole warps. Any others have returned.
struct Team {
  uint32_t size;

  template <class Index, class Body>
  __device__ __forceinline__ void each(Index count, const Body& body) const {
    strided(threadIdx.x, count, size, body);
  }
};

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
