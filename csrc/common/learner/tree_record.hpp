// A finished tree in a block of fixed size, with its nodes in any order.
#pragma once
#include "common/learner/gain.hpp"
#include "common/learner/quantize.hpp"

namespace treemill {

// A child is another branch's index, or the complement of a leaf's.
struct alignas(16) Test {
  int32_t feature, left, right;
  uint16_t bin;
  bool missing_left, categorical;

  TREEMILL_INLINE bool sends_left(int32_t row_bin, const uint16_t* listed) const {
    if (!categorical) return row_bin ? row_bin <= bin : missing_left;
    bool found = false;
    for (int32_t i = 0; i < bin; ++i) found |= listed[i] == row_bin;
    return found;
  }
};

// The exact sums over a finished tree's leaves. A line has each value plane's total, then a count.
struct LeafSums {
  const Node* nodes;
  const ValuePlane* planes;
  int64_t* by_leaf;
  int64_t* by_branch;  // By node, and only for path_smooth. Zeros until `add_to_branches`.

  // Calls add(total, term) so that the branches above the leaf come to include it.
  template <class Add>
  TREEMILL_INLINE void add_to_branches(const Setup& setup, int32_t leaf, int32_t node,
                                       const Add& add) const {
    const int64_t line = setup.values.size() + 1;
    for (int32_t above = nodes[node].parent; above >= 0; above = nodes[above].parent) {
      for (int64_t i = 0; i + 1 < line; ++i)
        add(by_branch + above * line + i, by_leaf[leaf * line + i]);
      add(by_branch + (above + 1) * line - 1, int64_t{nodes[node].count});
    }
  }

  TREEMILL_INLINE Moments<double> moments(const Setup& setup, const int64_t* sums,
                                          int32_t column) const {
    const int32_t plane = setup.values.gradient_plane(column), count = sums[setup.values.size()];
    return {planes[plane].real(sums[plane]),
            setup.values.unit() ? double(count) : planes[plane + 1].real(sums[plane + 1]), count};
  }

  // The leaf's Newton step, which path_smooth mixes with those of the branches above it.
  TREEMILL_INLINE double step(const Setup& setup, Moments<double> own, int32_t node,
                              int32_t column) const {
    const Judge<double> judge(setup, -kUnbounded, kUnbounded);
    double mixed = 0, rest = 1;
    while (setup.rules.path_smooth > 0 && (node = nodes[node].parent) >= 0) {
      const double share = rest * own_share(own.count, setup.rules.path_smooth);
      mixed += share * judge.value(own), rest -= share;
      own = moments(setup, by_branch + node * int64_t{setup.values.size() + 1}, column);
    }
    return mixed + rest * judge.value(own);
  }
};

struct TreeRecord {
  int32_t* leaves;
  int32_t* bad_gradients;  // How the GPU reports them, since it cannot throw.
  Test* tests;             // Branch 0 is the root.
  double *gains, *hessians;
  int32_t* counts;
  float* values;         // (leaves, width)
  uint16_t* categories;  // (branches, category_limit)
  int32_t width, category_limit;

  TREEMILL_INLINE static int64_t bytes(const Setup& setup) {
    const int64_t each = sizeof(Test) + 20 + 4 * setup.values.columns + 2 * setup.category_limit;
    return round_up(sizeof(Test) + setup.rules.num_leaves * each, 256);
  }

  TREEMILL_INLINE TreeRecord(const Setup& setup, void* memory)
      : width(setup.values.columns), category_limit(setup.category_limit) {
    const int64_t most = setup.rules.num_leaves;
    leaves = static_cast<int32_t*>(memory);
    bad_gradients = leaves + 1;
    tests = static_cast<Test*>(memory) + 1;
    gains = reinterpret_cast<double*>(tests + most);
    hessians = gains + most;
    counts = reinterpret_cast<int32_t*>(hessians + most);
    values = reinterpret_cast<float*>(counts + most);
    categories = reinterpret_cast<uint16_t*>(values + most * width);
  }

  TREEMILL_INLINE void set_branch(const Setup& setup, int32_t branch, const Split& split,
                                  const uint16_t* listed, int32_t left, int32_t right) const {
    const bool categorical = setup.info[split.feature].categorical;
    tests[branch] = {split.feature, left, right, split.bin, split.missing_left, categorical};
    gains[branch] = split.gain;
    for (int32_t i = 0; categorical && i < split.bin; ++i) {
      categories[int64_t{branch} * category_limit + i] = listed[i];
    }
  }

  TREEMILL_INLINE void set_leaf(const Setup& setup, int32_t leaf, int32_t node,
                                const LeafSums& sums, const double* refitted,
                                int32_t output) const {
    const Judge<double> judge(setup, sums.nodes[node].low, sums.nodes[node].high);
    const int64_t* const line = sums.by_leaf + leaf * int64_t{setup.values.size() + 1};
    double hessian_total = 0;
    for (int32_t column = 0; column < width; ++column) {
      const Moments<double> own = sums.moments(setup, line, column);
      const int64_t at = int64_t{output + column} * setup.refitted_leaves + leaf;
      const bool is_refitted = refitted && refitted[at] == refitted[at];
      const double step =
          judge.bounded(is_refitted ? refitted[at] : sums.step(setup, own, node, column));
      const double largest = setup.rules.largest_leaf, value = step * setup.rules.learning_rate;
      values[int64_t{leaf} * width + column] =
          float(largest > 0 ? clamped(value, -largest, largest) : value) + 0.f;
      hessian_total += own.hessian;
    }
    hessians[leaf] = hessian_total / width;
    counts[leaf] = line[setup.values.size()];
  }

  TREEMILL_INLINE int32_t leaf_of(const FeatureView* features, int64_t row) const {
    int32_t at = *leaves > 1 ? 0 : ~0;
    while (at >= 0) {
      const Test test = tests[at];
      const uint16_t* listed = categories + int64_t{at} * category_limit;
      at = test.sends_left(features[test.feature].bin(row), listed) ? test.left : test.right;
    }
    return ~at;
  }

  // `scores` is shaped (outputs, rows).
  TREEMILL_INLINE void add_leaf(int32_t leaf, float* scores, int64_t rows, int32_t output,
                                int64_t row) const {
    for (int32_t column = 0; column < width; ++column) {
      scores[(output + column) * rows + row] += values[int64_t{leaf} * width + column];
    }
  }
};

// Appends a record in host memory, depth first.
void append_tree(GrownTrees& trees, const TreeRecord& record);

}  // namespace treemill
