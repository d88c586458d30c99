// CUB's sort. Like the real one, it may leave the result in the other buffer.
#pragma once
#include "cuda_runtime.h"

namespace cub {

template <class T>
struct DoubleBuffer {
  T *current, *other;
  DoubleBuffer(T* current, T* other) : current(current), other(other) {}
  T* Current() const { return current; }
};

struct DeviceRadixSort {
  template <class T>
  static cudaError_t SortKeys(void* scratch, size_t& bytes, DoubleBuffer<T>& keys, int count,
                              int begin_bit, int end_bit) {
    if (!scratch) return emulator::give(&bytes, 1);
    const auto digits = [=](T key) {
      return key >> begin_bit << (8 * sizeof(T) - end_bit + begin_bit);
    };
    std::copy_n(keys.current, count, keys.other);
    std::ranges::stable_sort(keys.other, keys.other + count, {}, digits);
    std::swap(keys.current, keys.other);
    return cudaSuccess;
  }
};

}  // namespace cub
