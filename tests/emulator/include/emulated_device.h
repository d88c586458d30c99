// Keywords, types and intrinsics of device code.
#pragma once
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define TREEMILL_DYNAMIC_SHARED(type, name) \
  type* const name = reinterpret_cast<type*>(emulator::dynamic_shared)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

#define EMULATED_VECTORS(name, T)                    \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };
EMULATED_VECTORS(uint, unsigned)
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(float, float)
EMULATED_VECTORS(ushort, unsigned short)
EMULATED_VECTORS(uchar, unsigned char)

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

extern unsigned char* dynamic_shared;
void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& kernel);
int barrier(bool vote);                                    // Returns the number of true votes.
const uint64_t* exchange(unsigned lanes, uint64_t value);  // Returns every lane's value.
int lane();

template <class T>
uint64_t to_word(T value) {
  uint64_t word = 0;
  memcpy(&word, &value, sizeof value);
  return word;
}

template <class T>
T read_lane(unsigned lanes, T value, int source) {
  static_assert(std::is_arithmetic_v<T>);
  memcpy(&value, exchange(lanes, to_word(value)) + source, sizeof value);
  return value;
}

template <class T, class Change>
T update(T* target, Change change) {
  const T old = *target;
  *target = change(old);
  return old;
}

}  // namespace emulator

inline void __syncthreads() { emulator::barrier(false); }
inline int __syncthreads_count(int vote) { return emulator::barrier(vote); }
inline int __syncthreads_or(int vote) { return emulator::barrier(vote) > 0; }
inline void __syncwarp(unsigned lanes = ~0u) { emulator::exchange(lanes, 0); }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned lanes, T value, int source, int width = 32) {
  return emulator::read_lane(lanes, value, (emulator::lane() & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int flip, int = 32) {
  return emulator::read_lane(lanes, value, emulator::lane() ^ flip);
}
template <class T>
T __shfl_up_sync(unsigned lanes, T value, int step, int width = 32) {
  const int lane = emulator::lane();
  return emulator::read_lane(lanes, value, lane % width >= step ? lane - step : lane);
}
template <class T>
T __shfl_down_sync(unsigned lanes, T value, int step, int width = 32) {
  const int lane = emulator::lane();
  return emulator::read_lane(lanes, value, lane % width + step < width ? lane + step : lane);
}
inline unsigned __ballot_sync(unsigned lanes, int vote) {
  const uint64_t* votes = emulator::exchange(lanes, vote != 0);
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane) result |= votes[lane] << lane;
  return result;
}
inline int __any_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, vote) != 0; }
inline int __all_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, !vote) == 0; }
template <class T>
unsigned __match_any_sync(unsigned lanes, T value) {
  const uint64_t* values = emulator::exchange(lanes, emulator::to_word(value));
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane)
    result |= (values[lane] == emulator::to_word(value)) << lane;
  return result & lanes;
}

#define EMULATED_ATOMIC(name, result)                               \
  template <class T>                                                \
  T name(T* target, std::type_identity_t<T> value) {                \
    return emulator::update(target, [&](T old) { return result; }); \
  }
EMULATED_ATOMIC(atomicAdd, old + value)
EMULATED_ATOMIC(atomicSub, old - value)
EMULATED_ATOMIC(atomicOr, old | value)
EMULATED_ATOMIC(atomicAnd, old& value)
EMULATED_ATOMIC(atomicMax, std::max(old, value))
EMULATED_ATOMIC(atomicMin, std::min(old, value))
EMULATED_ATOMIC(atomicExch, value)
template <class T>
T atomicCAS(T* target, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return emulator::update(target, [&](T old) { return old == expected ? value : old; });
}

template <class T>
T __ldg(const T* source) {
  return *source;
}
template <class T>
T __ldcg(const T* source) {
  return *source;
}
template <class T>
T __ldcs(const T* source) {
  return *source;
}
inline int __popc(unsigned x) { return std::popcount(x); }
inline int __popcll(uint64_t x) { return std::popcount(x); }
inline int __clz(unsigned x) { return std::countl_zero(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
inline float __fdividef(float a, float b) { return a / b; }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
using std::max, std::min;
