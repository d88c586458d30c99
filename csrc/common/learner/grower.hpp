// The interface of the tree learner. Each backend implements it, and both give the same trees.
#pragma once
#include <functional>
#include <memory>
#include <vector>

#include "common/binning/bin_matrix.hpp"

namespace treemill {

// Train's parameters of the same names; Python has validated them.
struct GrowthRules {
  int32_t num_leaves = 31;
  int32_t max_depth = -1;  // No limit unless positive.
  int32_t min_data_in_leaf = 20;
  int32_t min_data_per_group = 100;
  int32_t max_cat_threshold = 32;
  int32_t max_cat_to_onehot = 4;
  int32_t gradient_bits = 0;  // 4, 8, 16 or 32; 0 is auto.
  bool float32_gain = false;
  bool extra_trees = false;
  bool vector_leaves = false;  // Otherwise each output gets its own tree.
  double learning_rate = 0.1;
  double min_sum_hessian_in_leaf = 1e-3;
  double lambda_l1 = 0;
  double lambda_l2 = 0;
  double min_gain_to_split = 0;
  double max_delta_step = 0;  // No limit unless positive.
  double largest_leaf = 0;    // Likewise, after the learning rate. The split search ignores it.
  double path_smooth = 0;
  double cat_smooth = 10;
  double cat_l2 = 10;
  double feature_fraction = 1;
  double feature_fraction_bynode = 1;
  double bagging_fraction = 1;
  uint64_t seed = 0;
};

struct FeatureRules {
  std::vector<bool> categorical;
  std::vector<int8_t> monotone;  // -1, 0 or 1 for each feature, or empty. Scalar leaves only.
  std::vector<std::vector<int32_t>> interactions;  // Groups of features, or empty.
};

// Both arrays are shaped (columns, rows), and the caller refills them before each round.
struct Gradients {
  int32_t columns = 0;
  bool unit_hessian = false;  // Every hessian is 1, and `hessian` is not read.
  Span<const float> gradient, hessian;
};

// Rows whose scores, shaped (outputs, rows), follow the trees as they are grown.
struct ScoredRows {
  BinMatrix bins;
  Span<float> scores;
};

// Leaves that the objective sets itself.
struct Refit {
  // (trees of a round, rows). A tree's line is filled before `compute`; -1 is outside the bag.
  Span<int32_t> leaf_of_row;
  // (outputs, at least the leaves), before the learning rate. NaN leaves a leaf its Newton step.
  Span<double> values;
  // Fills the lines of one tree's outputs. Some of the leaves may have no rows.
  std::function<void(int32_t tree, int32_t leaves)> compute;
};

enum class Combine { kSum, kMax };

// Combines `count` integers of `bytes` each, in the backend's memory, over all workers.
using AllReduce = std::function<void(Combine, void* data, int64_t count, int bytes)>;

struct GrowerInput {
  GrowthRules rules;
  FeatureRules features;
  ScoredRows train;
  std::vector<ScoredRows> valid;
  Gradients values;  // One column for each output. These set the leaves.
  Gradients splits;  // These choose the structure. Only vector leaves may differ from `values`.
  bool splits_are_values = true;
  Span<const int32_t> query_of_row;  // Numbered across workers. If given, bags hold whole queries.
  // The caller's own bag, which it refills before each round. `bagging_fraction` must then be 0.
  Span<const uint8_t> chosen_rows;
  int64_t first_row = 0, total_rows = 0;
  AllReduce all_reduce;  // Empty for one process.
  Refit refit;
  int64_t room = INT64_MAX;    // The bytes that a GPU's grower should keep to. It has a minimum.
  std::function<void()> poll;  // Cheap, and throws to abandon a long round, as for Ctrl-C.
};

// The arrays of train/model/forest.py, with bins in place of thresholds: bins up to `bin` go left.
struct GrownTrees {
  std::vector<int64_t> tree_starts{0}, category_starts{0}, count;
  std::vector<int32_t> feature, right, bin, categories;
  std::vector<uint8_t> missing_left;
  std::vector<float> value;
  std::vector<double> hessian, gain;
};

// One model's trees. A Crew makes it grow them.
class Grower {
 public:
  virtual ~Grower() = default;

  // Waits, and hands over the trees grown since the last call. A gradient that is not finite, or
  // a negative hessian, is a DataError here or in `Crew::grow`.
  virtual GrownTrees take() = 0;
};

// Growers that work side by side. Each gets the trees that it would get alone.
class Crew {
 public:
  virtual ~Crew() = default;

  // Grows one round's trees and adds them to all scores. The GPU may finish after this returns.
  virtual void grow(int32_t round) = 0;
};

std::unique_ptr<Grower> make_grower(GrowerInput input);
std::unique_ptr<Crew> make_crew(const std::vector<Grower*>& growers);  // They must outlive it.

}  // namespace treemill
