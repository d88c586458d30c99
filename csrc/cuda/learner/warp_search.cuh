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

// Adds to each of the sums all those before it. A lane takes an odd number, to spare the banks.
__device__ inline void accumulate(int64_t* sums, int32_t length) {
  const int32_t each = (length + kWarp - 1) / kWarp | 1;
  const int32_t first = threadIdx.x % kWarp * each, end = lesser(first + each, length);
  int64_t own = 0;
  for (int32_t i = first; i < end; ++i) own += sums[i];
  int64_t carried = warp_prefix(own) - own;
  for (int32_t i = first; i < end; ++i) sums[i] = carried += sums[i];
}

}  // namespace treemill
