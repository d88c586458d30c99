// LambdaRank's sums over pairs: a warp takes a chunk, and each lane keeps its ranks in registers.
#include "common/objectives/ranking.hpp"
#include "cuda/loops.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 128, kRanksPerLane = LambdaRank::kChunk / kWarp;
static_assert(LambdaRank::kLanes == kWarp);

__global__ void __launch_bounds__(kThreads) sum_pairs_kernel(LambdaRank task) {
  const int64_t chunk = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  if (chunk >= task.chunk_query.size) return;
  const int32_t lane = threadIdx.x % kWarp, first = task.chunk_rank[chunk];
  const RankedQuery query(task, task.chunk_query[chunk]);
  const int32_t size = lesser(query.size - first, +LambdaRank::kChunk);
  const int32_t leaders = lesser(query.leaders, first + size);

  RankedRow followers[kRanksPerLane];
  Derivatives following[kRanksPerLane] = {};
#pragma unroll
  for (int i = 0; i < kRanksPerLane; ++i) {
    followers[i] = query.at(task.graded, first + i * kWarp + lane);
  }

  // The lanes fetch a leader each, and each keeps its leader's sums, so memory is touched once
  // for every 32 leaders.
  float pull = 0;
  for (int32_t base = 0; base < leaders; base += kWarp) {
    const RankedRow fetched = query.at(task.graded, base + lane);
    Derivatives kept = {};
    for (int32_t turn = 0; turn < lesser(leaders - base, +kWarp); ++turn) {
      const RankedRow leader = {__shfl_sync(kAllLanes, fetched.score, turn),
                                __shfl_sync(kAllLanes, fetched.gain, turn),
                                __shfl_sync(kAllLanes, fetched.discount, turn)};
      Derivatives leading = {};
#pragma unroll
      for (int i = 0; i < kRanksPerLane; ++i) {
        if (i * kWarp >= size) break;
        const int32_t place = i * kWarp + lane;
        const Derivatives pair =
            query.pair(leader, followers[i], place < size && first + place > base + turn);
        leading.gradient += pair.gradient, leading.hessian += pair.hessian;
        following[i].gradient -= pair.gradient, following[i].hessian += pair.hessian;
        pull += magnitude(pair.gradient);
      }
      leading = {warp_sum(leading.gradient), warp_sum(leading.hessian)};
      if (lane == turn) kept = leading;
    }
    if (base + lane < leaders) {
      int64_t* const sums = query.sums + 1 + 2 * int64_t{base + lane};
      atomic_add(sums, int64_t(kept.gradient * query.sum_scale));
      atomic_add(sums + 1, int64_t(kept.hessian * query.sum_scale));
    }
  }
  pull = warp_sum(pull);
  if (lane == 0) atomic_add(query.sums, int64_t(pull * query.sum_scale));

#pragma unroll
  for (int i = 0; i < kRanksPerLane; ++i) {
    if (i * kWarp + lane >= size) break;
    const uint32_t row = row_of(query.keys[first + i * kWarp + lane]);
    task.out.gradient[row] = following[i].gradient, task.out.hessian[row] = following[i].hessian;
  }
}

}  // namespace

void sum_pairs(const LambdaRank& task) {
  launch(sum_pairs_kernel, {unsigned(ceil_div(task.chunk_query.size, kThreads / kWarp)), kThreads},
         task);
}

}  // namespace treemill
