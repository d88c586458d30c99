// CUB's sort of segments. Like the real one, it may leave the result in the other buffer.
#pragma once
#include "cuda_runtime.h"

namespace cub {

template <class T>
struct DoubleBuffer {
  T *current, *other;
  DoubleBuffer(T* current, T* other) : current(current), other(other) {}
  T* Current() const { return current; }
};

struct DeviceSegmentedRadixSort {
  template <class T>
  static cudaError_t SortKeys(void* scratch, size_t& bytes, DoubleBuffer<T>& keys, int64_t,
                              int segments, const int* begins, const int* ends) {
    if (!scratch) return emulator::give(&bytes, 1);
    for (int i = 0; i < segments; ++i) {
      std::copy(keys.current + begins[i], keys.current + ends[i], keys.other + begins[i]);
      std::sort(keys.other + begins[i], keys.other + ends[i]);
    }
    std::swap(keys.current, keys.other);
    return cudaSuccess;
  }
};

}  // namespace cub
