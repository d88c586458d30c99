// The GPU's side of portable/loops.hpp.
#pragma once
#include "cuda/runtime.cuh"

namespace treemill {

constexpr int kLoopThreads = 256;

// Declared for the host too, so that shared lambdas may call them; only the device ever does.
TREEMILL_INLINE void atomic_add(int64_t* total, int64_t value) {
#if defined(__CUDA_ARCH__) || defined(TREEMILL_EMULATE_CUDA)
  atomicAdd(reinterpret_cast<unsigned long long*>(total), static_cast<unsigned long long>(value));
#endif
}

TREEMILL_INLINE void atomic_max(int64_t* most, int64_t value) {
#if defined(__CUDA_ARCH__) || defined(TREEMILL_EMULATE_CUDA)
  atomicMax(reinterpret_cast<long long*>(most), static_cast<long long>(value));
#endif
}

template <class Body>
__device__ __forceinline__ void grid_stride(int64_t count, const Body& body) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

// Thread 0 gets the result. The block has kLoopThreads threads.
template <class Combine>
__device__ int64_t block_reduce(int64_t value, Combine combine) {
  __shared__ int64_t by_warp[kLoopThreads / kWarp];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kLoopThreads / kWarp; ++warp) value = combine(value, by_warp[warp]);
  }
  return value;
}

template <class Body>
__global__ void __launch_bounds__(kLoopThreads) for_each_kernel(int64_t count, Body body) {
  grid_stride(count, body);
}

template <int kCount, class Body>
__device__ void sum_in_block(int64_t count, int64_t* totals, const Body& body) {
  static_assert(kCount <= kLoopThreads);
  __shared__ int64_t by_warp[kLoopThreads / kWarp][kCount];
  int64_t sums[kCount] = {};
  grid_stride(count, [&](int64_t index) { body(index, sums); });
  // Most limbs of an exact sum are zero, and cost neither shuffles nor atomics.
  for (int i = 0; i < kCount; ++i) {
    const int64_t sum = __any_sync(kAllLanes, sums[i] != 0) ? warp_sum(sums[i]) : 0;
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp][i] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= kCount) return;
  int64_t total = 0;
  for (const auto& warp : by_warp) total += warp[threadIdx.x];
  if (total) atomic_add(totals + threadIdx.x, total);
}

template <int kCount, class Body>
__global__ void __launch_bounds__(kLoopThreads)
    sum_each_kernel(int64_t count, int64_t* totals, Body body) {
  sum_in_block<kCount>(count, totals, body);
}

// Loops that share a launch, each in a line of blocks.
template <class Body>
struct LoopGroup {
  static constexpr size_t kMost = 32;

  Loop<Body> each[kMost];
};

template <class Body>
__global__ void __launch_bounds__(kLoopThreads)
    for_group_kernel(const __grid_constant__ LoopGroup<Body> group) {
  const Loop<Body>& loop = group.each[blockIdx.y];
  grid_stride(loop.count, loop.body);
}

template <int kCount, class Body>
__global__ void __launch_bounds__(kLoopThreads)
    sum_group_kernel(const __grid_constant__ LoopGroup<Body> group) {
  const Loop<Body>& loop = group.each[blockIdx.y];
  sum_in_block<kCount>(loop.count, loop.totals, loop.body);
}

template <class Body>
void launch_groups(void (*kernel)(LoopGroup<Body>), const std::vector<Loop<Body>>& loops,
                   int waves) {
  for (size_t first = 0; first < loops.size(); first += LoopGroup<Body>::kMost) {
    const size_t size = lesser(loops.size() - first, +LoopGroup<Body>::kMost);
    LoopGroup<Body> group{};
    int64_t most = 0;
    for (size_t i = 0; i < size; ++i)
      most = greater(most, (group.each[i] = loops[first + i]).count);
    const unsigned blocks = ceil_div(blocks_for(most * size, kLoopThreads, waves), size);
    launch(kernel, {dim3(blocks, size), kLoopThreads}, group);
  }
}

template <class Body>
void for_each(const std::vector<Loop<Body>>& loops) {
  launch_groups(for_group_kernel<Body>, loops, 32);
}

template <int kCount, class Body>
void sum_each(const std::vector<Loop<Body>>& loops) {
  launch_groups(sum_group_kernel<kCount, Body>, loops, 8);
}

template <class Body>
__global__ void __launch_bounds__(kLoopThreads)
    max_each_kernel(int64_t count, int64_t* most, Body body) {
  int64_t local = INT64_MIN;
  grid_stride(count, [&](int64_t index) { local = greater<int64_t>(local, body(index)); });
  local = block_reduce(local, [](int64_t a, int64_t b) { return greater(a, b); });
  if (threadIdx.x == 0) atomic_max(most, local);
}

template <class Body>
void for_each(int64_t count, const Body& body, cudaStream_t stream = nullptr) {
  launch(for_each_kernel<Body>, {blocks_for(count, kLoopThreads, 32), kLoopThreads, 0, stream},
         count, body);
}

template <int kCount, class Body>
void sum_each(int64_t count, int64_t* totals, const Body& body) {
  launch(sum_each_kernel<kCount, Body>, {blocks_for(count, kLoopThreads, 8), kLoopThreads}, count,
         totals, body);
}

template <class Body>
void max_each(int64_t count, int64_t* most, const Body& body) {
  launch(max_each_kernel<Body>, {blocks_for(count, kLoopThreads, 8), kLoopThreads}, count, most,
         body);
}

}  // namespace treemill
