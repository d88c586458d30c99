// The parts of a FeatureSearch's team that one warp does.
#pragma once
#include "common/learner/gain.hpp"
#include "cuda/runtime.cuh"

namespace treemill {

template <class Real>
__device__ Choice<Real> warp_best(Choice<Real> choice) {
  for (int step = kWarp / 2; step; step /= 2) {
    const Choice<Real> other{__shfl_xor_sync(kAllLanes, choice.worth, step),
                             __shfl_xor_sync(kAllLanes, choice.order, step)};
    if (other.beats(choice)) choice = other;
  }
  return choice;
}

// Adds to each of the sums all those before it.
__device__ inline void accumulate(int64_t* sums, int32_t length) {
  int64_t carried = 0;
  for (int32_t first = 0; first < length; first += kWarp) {
    const int32_t place = first + threadIdx.x % kWarp;
    const int64_t sum = carried + warp_prefix(place < length ? sums[place] : 0);
    if (place < length) sums[place] = sum;
    carried = __shfl_sync(kAllLanes, sum, kWarp - 1);
  }
}

}  // namespace treemill
