// LambdaRank's sums over pairs: a task takes a chunk, and vector instructions take its lanes.
#include "common/objectives/ranking.hpp"
#include "cpu/loops.hpp"

namespace treemill {
namespace {

constexpr int32_t kLanes = LambdaRank::kLanes, kChunk = LambdaRank::kChunk;

// The same additions, in the same order, as a warp's sum.
template <int kHalf = kLanes / 2>
TREEMILL_INLINE float fold(float* lanes) {
  for (int lane = 0; lane < kHalf; ++lane) lanes[lane] += lanes[lane + kHalf];
  if constexpr (kHalf > 1) return fold<kHalf / 2>(lanes);
  return lanes[0];
}

TREEMILL_VECTORIZED void sum_chunk(const LambdaRank& task, int64_t chunk) {
  const RankedQuery query(task, task.chunk_query[chunk]);
  const int32_t first = task.chunk_rank[chunk], size = lesser(query.size - first, kChunk);
  const int32_t leaders = lesser(query.leaders, first + size);

  float scores[kChunk], gains[kChunk], discounts[kChunk];
  for (int32_t place = 0; place < round_up(size, kLanes); ++place) {
    const RankedRow row = query.at(task.graded, first + place);
    scores[place] = row.score, gains[place] = row.gain, discounts[place] = row.discount;
  }

  float gradients[kChunk] = {}, hessians[kChunk] = {}, pull[kLanes] = {};
  for (int32_t rank = 0; rank < leaders; ++rank) {
    const RankedRow leader = query.at(task.graded, rank);
    float leading_gradient[kLanes] = {}, leading_hessian[kLanes] = {};
    for (int32_t base = 0; base < size; base += kLanes) {
      for (int32_t lane = 0; lane < kLanes; ++lane) {
        const int32_t place = base + lane;
        const Derivatives pair = query.pair(leader, {scores[place], gains[place], discounts[place]},
                                            (place < size) & (first + place > rank));
        leading_gradient[lane] += pair.gradient, leading_hessian[lane] += pair.hessian;
        gradients[place] -= pair.gradient, hessians[place] += pair.hessian;
        pull[lane] += magnitude(pair.gradient);
      }
    }
    int64_t* const sums = query.sums + 1 + 2 * int64_t{rank};
    atomic_add(sums, int64_t(fold(leading_gradient) * query.sum_scale));
    atomic_add(sums + 1, int64_t(fold(leading_hessian) * query.sum_scale));
  }
  atomic_add(query.sums, int64_t(fold(pull) * query.sum_scale));

  for (int32_t place = 0; place < size; ++place) {
    const uint32_t row = row_of(query.keys[first + place]);
    task.out.gradient[row] = gradients[place], task.out.hessian[row] = hessians[place];
  }
}

}  // namespace

void sum_pairs(const LambdaRank& task) {
  parallel_ranges(task.chunk_query.size, 4, [&](int64_t begin, int64_t end, int) {
    for (int64_t chunk = begin; chunk < end; ++chunk) sum_chunk(task, chunk);
  });
}

}  // namespace treemill
