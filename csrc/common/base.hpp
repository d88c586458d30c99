// What every header shared by host and device needs.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define TREEMILL_HOST_DEVICE __host__ __device__
#define TREEMILL_INLINE __host__ __device__ __forceinline__
#else
#define TREEMILL_HOST_DEVICE
#define TREEMILL_INLINE inline __attribute__((always_inline))
#endif

namespace treemill {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t;
using std::size_t, std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

// Contiguous elements in the backend's memory. An absent array is an empty span.
template <class T>
struct Span {
  T* data = nullptr;
  int64_t size = 0;

  TREEMILL_INLINE T& operator[](int64_t index) const { return data[index]; }
  TREEMILL_INLINE bool empty() const { return size == 0; }
  TREEMILL_INLINE operator Span<const T>() const { return {data, size}; }
};

template <class To, class From>
TREEMILL_INLINE To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(static_cast<void*>(&result), &value, sizeof(To));
  return result;
}

// Unlike fmin and fmax, these pick the same zero and the same NaN on both devices.
template <class T>
TREEMILL_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TREEMILL_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
TREEMILL_INLINE constexpr T clamped(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

TREEMILL_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
TREEMILL_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace treemill
