// Relaxed atomics for hash tables that the threads of either device share.
#pragma once
#include "common/base.hpp"

namespace treemill {

// On a GPU the answer may be stale, so use it only to skip work.
template <class T>
TREEMILL_INLINE T peek(const T* word) {
#ifdef __CUDA_ARCH__
  return *word;
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

template <class T>
TREEMILL_INLINE T latest(const T* word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile T*>(word);
#else
  return peek(word);
#endif
}

// Stores `value` if the word is zero. Returns what the word held.
TREEMILL_INLINE uint64_t claim(uint64_t* word, uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(reinterpret_cast<unsigned long long*>(word), 0, value);
#else
  uint64_t held = 0;
  __atomic_compare_exchange_n(word, &held, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return held;
#endif
}

// Returns the count before this call.
TREEMILL_INLINE uint32_t increment(uint32_t* count) {
#ifdef __CUDA_ARCH__
  return atomicAdd(count, 1u);
#else
  return __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
#endif
}

}  // namespace treemill
