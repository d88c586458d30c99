// A forest made ready for SHAP values, and what turns a row's sums into its results.
#pragma once
#include "common/predict/predictor.hpp"
#include "common/predict/shap.hpp"

namespace treemill {

struct ShapJob {
  const float* matrix;  // (rows, columns)
  int64_t rows;
  int64_t first_pass, last_pass;  // The last is excluded.
  const float* biases;            // For each output.
  float* results;                 // (rows, outputs, features + 1), and again for interactions.
};

// Each backend has its own loop around `walk_pass` and `write_feature`.
void run_explanation(const ShapForest& forest, const ShapJob& job);

// The interaction of two columns, in halves of the unit. With itself it is what its pairs leave.
TREEMILL_INLINE int64_t pair_halves(const ShapForest& forest, const int64_t* sums, int64_t pitch,
                                    int32_t one, int32_t other) {
  if (one != other) return sums[pair_cell(forest.columns, one, other) * pitch];
  int64_t rest = 2 * sums[one * pitch];
  for (int32_t column = 0; column < forest.columns; ++column) {
    if (column != one) rest -= sums[pair_cell(forest.columns, one, column) * pitch];
  }
  return rest;
}

// The interaction of two different features, in eighths of the unit.
TREEMILL_INLINE int64_t pair_eighths(const ShapForest& forest, const int64_t* sums, int64_t pitch,
                                     int32_t one, int32_t other) {
  int64_t total = 0;
  for (int32_t i = forest.credit_starts[one]; i < forest.credit_starts[one + 1]; ++i) {
    for (int32_t j = forest.credit_starts[other]; j < forest.credit_starts[other + 1]; ++j) {
      const Credit a = forest.credits[i], b = forest.credits[j];
      total += a.halves * b.halves * pair_halves(forest, sums, pitch, a.column, b.column);
    }
  }
  return total;
}

// Writes one feature's value, or its line of interactions. The bias follows the last feature.
// `sums` is the row's first, and its cells lie `pitch` apart, one output after another.
TREEMILL_INLINE void write_feature(const ShapForest& forest, const ShapJob& job, int64_t row,
                                   int32_t output, int32_t feature, const int64_t* sums,
                                   int64_t pitch) {
  const int32_t side = forest.features + 1, length = forest.partner_starts ? side : 1;
  float* line = job.results + ((row * forest.outputs + output) * side + feature) * length;
  if (feature == forest.features) {
    for (int32_t i = 0; i < length; ++i) line[i] = i + 1 < length ? 0.f : job.biases[output];
    return;
  }
  sums += int64_t{output} * forest.cells * pitch;
  const double eighth = forest.units[output] / 8;
  int64_t own = 0;
  for (int32_t i = forest.credit_starts[feature]; i < forest.credit_starts[feature + 1]; ++i) {
    own += 4 * forest.credits[i].halves * sums[forest.credits[i].column * pitch];
  }
  for (int32_t other = 0; forest.partner_starts && other < side; ++other) {
    const bool is_pair = other != feature && other != forest.features;
    const int64_t shared = is_pair ? pair_eighths(forest, sums, pitch, feature, other) : 0;
    line[other] = float(double(shared) * eighth);
    own -= shared;
  }
  line[forest.partner_starts ? feature : 0] = float(double(own) * eighth);
}

// Owns the tables in the backend's memory. It never changes, so threads may share it.
class Explainer {
 public:
  // `owners` gives, for each column, the one or two features that it counts towards.
  Explainer(const ForestArrays& forest, const std::vector<float>& base_scores,
            const std::vector<std::vector<int32_t>>& owners, int32_t features, bool interactions);

  void explain(Span<const float> matrix, int32_t first_tree, int32_t last_tree,
               Span<float> results) const;

 private:
  std::vector<float> biases(int32_t first_tree, int32_t last_tree) const;

  std::vector<float> base_scores_;
  std::vector<double> means_;         // [tree][width]
  std::vector<int64_t> pass_starts_;  // For each tree.
  Buffer<ShapPass> passes_;
  Buffer<uint32_t> steps_, sets_;
  Buffer<Fork> forks_;
  Buffer<float> leaves_, slopes_;
  Buffer<PointFactors> factors_;
  Buffer<int64_t> partner_starts_;
  Buffer<Partner> partners_;
  Buffer<int32_t> credit_starts_;
  Buffer<Credit> credits_;
  Buffer<double> units_;
  ShapForest view_;
};

}  // namespace treemill
