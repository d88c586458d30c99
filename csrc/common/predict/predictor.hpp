// Trees packed for prediction, and the one traversal that both backends call.
#pragma once
#include "common/backend.hpp"
#include "common/link.hpp"

namespace treemill {

// Every test is written so that a missing value fails it, and a row moves to `first + passed`.
//
//                 test                       bound       operand            feature
//   numeric       (x ^ operand) >= bound                 the sign bit or 0  f
//   categorical   x is in the set            codes < it  the set's word     ~f
//   leaf          fails; `first` is itself   NaN         the leaf's number  0
struct alignas(16) PackedNode {
  float bound;
  uint32_t operand;
  int32_t feature;
  uint32_t first;
};

struct PackedTree {
  uint32_t root;
  int32_t depth;
};

struct PackedForest {
  const PackedTree* trees;
  const PackedNode* nodes;  // Each tree breadth first, so that siblings are neighbours.
  const float* values;      // `width` for each node.
  const uint32_t* sets;     // Bitsets of categories. Word 0 is empty.
  const float* base_scores;
  int32_t features, outputs, width;
  bool categorical;
};

// What to do with a row-major matrix. Exactly one of `scores` and `leaves` is given.
struct PredictionJob {
  const float* matrix;
  int64_t rows;
  int32_t first_tree, last_tree;  // The last is excluded.
  float* scores;                  // (rows, outputs); from the base scores if `first_tree` is 0.
  int32_t* leaves;                // (rows, trees)
};

template <bool kCategorical>
TREEMILL_INLINE uint32_t next_node(const PackedForest& forest, uint32_t at, const float* row,
                                   int32_t stride) {
  const PackedNode node = forest.nodes[at];
  const int32_t is_set = kCategorical ? node.feature >> 31 : 0;  // A mask: a branch mispredicts.
  const float x = row[(node.feature ^ is_set) * stride];
  const uint32_t above = bit_cast<float>(bit_cast<uint32_t>(x) ^ node.operand) >= node.bound;
  if constexpr (!kCategorical) return node.first + above;
  const uint32_t listed = is_set & -uint32_t((x >= 0) & (x < node.bound));
  const uint32_t code = int32_t(bit_cast<float>(bit_cast<uint32_t>(x) & listed));
  const uint32_t member = forest.sets[(node.operand & listed) + code / 32] >> code % 32 & 1;
  return node.first + (member | (above & ~is_set));
}

// Finds a row's leaves in kLanes trees from `tree` at once, so that their loads overlap.
// Lanes at or past `last_tree` repeat the tree before it.
template <bool kCategorical, int kLanes>
TREEMILL_INLINE void find_leaves(const PackedForest& forest, int32_t tree, int32_t last_tree,
                                 const float* row, int32_t stride, uint32_t (&at)[kLanes]) {
  int32_t depth = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const PackedTree start = forest.trees[lesser(tree + lane, last_tree - 1)];
    at[lane] = start.root;
    depth = greater(depth, start.depth);
  }
  // A row only moves to higher nodes, so an unchanged sum means that every lane has arrived.
  for (uint32_t sum = 0; depth > 0; --depth) {
    const uint32_t before = sum;
    sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      sum += at[lane] = next_node<kCategorical>(forest, at[lane], row, stride);
    }
    if (sum == before) break;
  }
}

TREEMILL_INLINE float first_score(const PackedForest& forest, const PredictionJob& job,
                                  int32_t output) {
  return job.first_tree == 0 ? forest.base_scores[output] : 0.f;
}

// Each backend has its own loop around `find_leaves`.
void run_prediction(const PackedForest& forest, const PredictionJob& job);

// Turns raw scores, shaped (rows, outputs), into predictions.
void apply_link(Link link, Span<float> scores, int32_t outputs);

// The arrays of train/model/forest.py, on the host and validated there.
struct ForestArrays {
  std::vector<int64_t> tree_starts;
  const int32_t *feature, *right, *categories;
  const int64_t *category_starts, *count;
  const float *threshold, *value;
  const bool* missing_left;
  int32_t width;
};

// Owns a packed forest in the backend's memory. It never changes, so threads may share it.
class Predictor {
 public:
  Predictor(const ForestArrays& forest, const std::vector<float>& base_scores, int32_t features);

  void score(Span<const float> matrix, int32_t first_tree, int32_t last_tree,
             Span<float> scores) const;
  void locate(Span<const float> matrix, int32_t first_tree, int32_t last_tree,
              Span<int32_t> leaves) const;

 private:
  PredictionJob checked_job(Span<const float> matrix, int32_t first_tree, int32_t last_tree,
                            int64_t results, int64_t results_per_row) const;

  Buffer<PackedTree> trees_;
  Buffer<PackedNode> nodes_;
  Buffer<float> values_, base_scores_;
  Buffer<uint32_t> sets_;
  PackedForest view_;
};

}  // namespace treemill
