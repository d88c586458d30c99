// What stays fixed while a model is trained, in a form that kernels can read.
#pragma once
#include "common/backend.hpp"
#include "common/learner/grower.hpp"
#include "common/limits.hpp"
#include "common/random.hpp"

namespace treemill {

struct FeatureInfo {
  FeatureView view;
  int8_t monotone;
  bool categorical;
};

// One column of gradients or of hessians.
struct GradientSource {
  const float* values;
  bool hessian;
};

// A tree's "planes" are its gradient columns, each followed by its hessians unless those are 1.
struct PlaneSet {
  Gradients arrays;
  int32_t columns;  // For one tree.

  TREEMILL_INLINE bool unit() const { return arrays.unit_hessian; }
  TREEMILL_INLINE int32_t size() const { return unit() ? columns : 2 * columns; }
  TREEMILL_INLINE int32_t gradient_plane(int32_t column) const {
    return unit() ? column : 2 * column;
  }
  TREEMILL_INLINE GradientSource source(int32_t output, int32_t plane, int64_t rows) const {
    const bool hessian = !unit() && plane % 2;
    const int32_t column = output + (unit() ? plane : plane / 2);
    return {(hessian ? arrays.hessian : arrays.gradient).data + column * rows, hessian};
  }
};

// Which tree is being grown. A tree with vector leaves has output 0.
struct TreeId {
  int32_t round, output;
};

// The rows that one round samples.
struct Bag {
  uint64_t key, limit;
  const int32_t* query_of_row;
  const uint8_t* chosen;  // If the caller has sampled them, with a `limit` of 0.
  uint32_t first_row;

  TREEMILL_INLINE bool is_everything() const { return limit >> 32; }
  TREEMILL_INLINE bool holds(uint32_t row) const {
    if (is_everything()) return true;
    if (chosen) return chosen[row];
    return draw32(key, query_of_row ? query_of_row[row] : first_row + row) < limit;
  }
};

struct Setup {
  GrowthRules rules;  // With num_leaves and max_depth lowered to what the data allows.
  PlaneSet splits, values;
  int32_t
      first_value_source;  // 0 if `values` are `splits`; otherwise they are measured after them.
  int32_t rows, first_row, total_rows;
  int32_t trees_per_round;
  int32_t refitted_leaves;  // The length of each output's line of Refit::values.
  int32_t features, tree_features, node_features;
  int32_t category_limit;  // The most categories that a split sends left; 0 with no such feature.
  int32_t group_words;     // The length of each feature's bit set of interaction groups.
  bool any_monotone;
  const FeatureInfo* info;
  const uint32_t* groups;
  const int32_t* query_of_row;
  const uint8_t* chosen_rows;

  TREEMILL_INLINE int32_t sources() const { return first_value_source + values.size(); }
  TREEMILL_INLINE GradientSource source(TreeId tree, int32_t index) const {
    return index < splits.size() ? splits.source(tree.output, index, rows)
                                 : values.source(tree.output, index - first_value_source, rows);
  }
  TREEMILL_INLINE uint64_t key(Purpose purpose, TreeId tree) const {
    return draw(stream_key(rules.seed, purpose, tree.round), tree.output);
  }
  TREEMILL_INLINE Bag bag(TreeId tree) const {
    return {key(Purpose::kBagging, {tree.round, 0}), uint64_t(rules.bagging_fraction * 0x1p32),
            query_of_row, chosen_rows, uint32_t(first_row)};
  }

  // The tree may use the features whose places are below `tree_features`.
  TREEMILL_INLINE int32_t feature_place(TreeId tree, int32_t feature) const {
    if (tree_features == features) return feature;
    return shuffled(key(Purpose::kTreeFeatures, tree), feature, features);
  }

  // With several columns of gradients, path_smooth shapes only the leaves.
  TREEMILL_INLINE bool smooths_gains() const {
    return rules.path_smooth > 0 && splits.columns == 1;
  }

  // A hessian sum is raised to this before it divides, since rounding may have left it at zero.
  TREEMILL_INLINE double least_hessian() const {
    return clamped(rules.min_sum_hessian_in_leaf, 1e-15, 1e-3);
  }
};

// Checks the input's shapes, and owns the tables that its Setup points to.
class OwnedSetup : public Setup {
 public:
  explicit OwnedSetup(const GrowerInput& input);

 private:
  Buffer<FeatureInfo> info_;
  Buffer<uint32_t> groups_;
};

[[noreturn]] void throw_bad_gradients(int32_t round);

}  // namespace treemill
