#include "common/predict/predictor.hpp"
#include "common/threads.hpp"

namespace treemill {
namespace {

constexpr int kLanes = 8;
constexpr int64_t kBlockBytes = 256 << 10;  // Rows that stay in L2 while all the trees pass by.
constexpr int64_t kTaskWalks = 2048;        // Fewer are not worth waking a thread for.

TREEMILL_INLINE void add_leaves(const PackedForest& forest, const uint32_t* at, int lanes,
                                int32_t output, float* __restrict scores) {
  if (forest.outputs == 1) {
    for (int lane = 0; lane < lanes; ++lane) *scores += forest.values[at[lane]];
  } else if (forest.width == 1) {
    for (int lane = 0; lane < lanes; ++lane) {
      scores[output] += forest.values[at[lane]];
      if (++output == forest.outputs) output = 0;
    }
  } else {
    for (int lane = 0; lane < lanes; ++lane) {
      const float* values = forest.values + int64_t{at[lane]} * forest.width;
      for (int32_t k = 0; k < forest.width; ++k) scores[k] += values[k];
    }
  }
}

template <bool kCategorical>
void predict_block(const PackedForest forest, const PredictionJob job, int64_t begin, int64_t end) {
  for (int64_t row = begin; job.scores && row < end; ++row) {
    for (int32_t k = 0; k < forest.outputs; ++k) {
      job.scores[row * forest.outputs + k] = first_score(forest, job, k);
    }
  }
  for (int32_t tree = job.first_tree; tree < job.last_tree; tree += kLanes) {
    const int lanes = lesser(kLanes, job.last_tree - tree);
    const int32_t output = tree % forest.outputs;
    for (int64_t row = begin; row < end; ++row) {
      uint32_t at[kLanes];
      const float* values = job.matrix + row * forest.features;
      find_leaves<kCategorical>(forest, tree, job.last_tree, values, 1, at);
      if (job.scores) {
        add_leaves(forest, at, lanes, output, job.scores + row * forest.outputs);
        continue;
      }
      int32_t* leaves = job.leaves + row * (job.last_tree - job.first_tree) + tree - job.first_tree;
      for (int lane = 0; lane < lanes; ++lane) leaves[lane] = forest.nodes[at[lane]].operand;
    }
  }
}

}  // namespace

void run_prediction(const PackedForest& forest, const PredictionJob& job) {
  const int64_t row_bytes = sizeof(float) * (int64_t{forest.features} + forest.outputs);
  const int64_t block = clamped<int64_t>(kBlockBytes / row_bytes, 32, 2048);
  const auto predict = forest.categorical ? predict_block<true> : predict_block<false>;
  const int64_t grain = ceil_div(kTaskWalks, greater(1, job.last_tree - job.first_tree));
  parallel_ranges(job.rows, grain, [&](int64_t begin, int64_t end, int) {
    for (; begin < end; begin += block) predict(forest, job, begin, lesser(end, begin + block));
  });
}

}  // namespace treemill
