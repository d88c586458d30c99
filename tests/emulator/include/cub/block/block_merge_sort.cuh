// CUB's sort within a block. Each thread ends with consecutive keys.
#pragma once
#include "cuda_runtime.h"

namespace cub {

template <class T, int kThreads, int kEach>
class BlockMergeSort {
 public:
  struct TempStorage {
    T keys[kThreads * kEach];
  };

  explicit BlockMergeSort(TempStorage& storage) : all_(storage.keys) {}

  template <class Before>
  void Sort(T (&keys)[kEach], Before before) {
    std::copy_n(keys, kEach, all_ + threadIdx.x * kEach);
    __syncthreads();
    if (threadIdx.x == 0) std::sort(all_, all_ + kThreads * kEach, before);
    __syncthreads();
    std::copy_n(all_ + threadIdx.x * kEach, kEach, keys);
  }

 private:
  T* all_;
};

}  // namespace cub
