// Randomness as a pure function of the seed, the purpose and a position.
#pragma once
#include "common/base.hpp"

namespace treemill {

// The numbers are part of every fingerprint.
enum class Purpose : uint64_t {
  kBinSample = 1,
  kValidSplit = 2,
  kRounding = 3,
  kBagging = 4,
  kTreeFeatures = 5,
  kNodeFeatures = 6,
  kCensus = 7,
  kProjection = 8,
  kInnerFolds = 9,
  kGradientProbes = 10,
  kGradientSample = 11,
};

// A bijection with SplitMix64's constants.
TREEMILL_INLINE constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// 64 random bits for `position`, which also serve as the key of a further stream.
TREEMILL_INLINE constexpr uint64_t draw(uint64_t key, uint64_t position) {
  return mix64(key + (position + 1) * 0x9e3779b97f4a7c15);
}

TREEMILL_INLINE constexpr uint64_t stream_key(uint64_t seed, Purpose purpose, uint64_t round = 0) {
  return draw(draw(mix64(seed), uint64_t(purpose)), round);
}

// 32 random bits from 32-bit multiplies alone, for the loops that draw once a row.
TREEMILL_INLINE constexpr uint32_t draw32(uint64_t key, uint32_t position) {
  uint32_t x = position + uint32_t(key);
  x = (x ^ (x >> 16)) * 0x7feb352d;
  x = (x ^ (x >> 15) ^ uint32_t(key >> 32)) * 0x846ca68b;
  return x ^ (x >> 16);
}

constexpr int kShufflePasses = 16;

// One pass of a swap-or-not shuffle.
TREEMILL_INLINE constexpr uint32_t swapped_or_not(uint64_t key, uint32_t item, uint32_t count) {
  const uint32_t pivot = ((key >> 32) * count) >> 32;
  const uint32_t partner = pivot >= item ? pivot - item : pivot + count - item;
  return draw32(key, greater(item, partner)) & 1 ? partner : item;
}

// Where `item` lands in a random order of `count` items.
TREEMILL_INLINE constexpr uint32_t shuffled(uint64_t key, uint32_t item, uint32_t count) {
  for (int pass = 0; pass < kShufflePasses; ++pass)
    item = swapped_or_not(draw(key, pass), item, count);
  return item;
}

}  // namespace treemill
