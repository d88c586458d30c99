// What the boosting loop does to every row, apart from growing trees. Python owns all the arrays,
// and nothing that runs each round waits for the GPU.
#pragma once
#include "common/binning/bin_matrix.hpp"
#include "common/objectives/exact_sum.hpp"
#include "common/objectives/losses.hpp"

namespace treemill {

struct LabelledRows {
  int64_t rows;
  int32_t outputs;
  Span<const float> scores;   // (outputs, rows)
  Span<const float> labels;   // (outputs, rows) with NaN for missing, or one class for each row.
  Span<const float> weights;  // Empty if all are 1.
  double weight_scale;        // A power of two under which all workers' weights sum to 62 bits.

  TREEMILL_INLINE float weight(int64_t row) const { return weights.empty() ? 1.f : weights[row]; }

  TREEMILL_INLINE int64_t integer_weight(int64_t row) const {
    return weights.empty() ? 1 : int64_t(weights[row] * weight_scale + 0.5);
  }
};

// Both are shaped (columns, rows). Without `hessian`, every hessian is 1.
struct GradientArrays {
  int32_t columns;
  Span<float> gradient, hessian;
};

// ---- portable/objectives/labels.cpp

// Turns four zeros into the greatest `sortable_bits`, the greatest of their complements, the
// number of missing values, and the number with a fraction.
void survey_values(Span<const float> values, Span<int64_t> found);

// These two take whole numbers from `lowest` up, and a table with an entry for each.
void mark_values(Span<const float> values, int32_t lowest, Span<int32_t> present);
void recode_values(Span<const float> values, int32_t lowest, Span<const float> table,
                   Span<float> recoded);

// For each of `count` targets, or classes, adds the weighted labels to slot 2k and the weights to
// slot 2k + 1. A class's label is 1 in its own rows and 0 in the others.
void sum_labels(const LabelledRows& rows, int32_t count, bool classes, const Ledger& ledger);

// ---- portable/objectives/gradients.cpp

struct GradientTask {
  Loss loss;
  LabelledRows rows;
  GradientArrays out;
};

// The tasks of several models share launches. Their losses must be of one kind.
void fill_gradients(const std::vector<const GradientTask*>& tasks);

// Multiplies both arrays by a power of two.
void scale_gradients(const GradientArrays& arrays, float factor);

// Mixes gradients into fewer columns by random signs, and gives each column the mean hessian.
struct Projection {
  static constexpr int32_t kBlock = 8;

  int64_t rows;
  uint64_t seed;
  GradientArrays full, reduced;
  Span<float> matrix;  // Scratch: full.columns * round_up(reduced.columns, kBlock).
};

void project_gradients(const Projection& task, int32_t round);

// ---- portable/objectives/quantiles.cpp

// Finds each leaf's weighted quantile of label - score, a byte at a time from the top. For each
// byte: `count_digits`, the sum of the first copy of `counts` over the workers, `choose_digits`.
struct QuantileSelection {
  static constexpr int32_t kDigits = 256;

  LabelledRows rows;
  double alpha;
  double least;                     // A quantile nearer to zero than this is given as NaN.
  Span<const int32_t> leaf_of_row;  // Empty puts every row in leaf 0.
  int32_t copies;           // Rows are spread over copies of the counts, against contention.
  Span<int64_t> counts;     // Zeros at first: (copies, leaves, kDigits).
  Span<uint32_t> prefixes;  // Scratch for each leaf: the bytes found so far.
  Span<int64_t> wanted;     // Scratch for each leaf: the weight still to pass.
  Span<double> values;      // After the last byte, each leaf's quantile.
};

void count_digits(const QuantileSelection& task, int32_t byte, int32_t leaves);
void choose_digits(const QuantileSelection& task, int32_t byte, int32_t leaves);

// ---- portable/objectives/metrics.cpp

struct LossTask {
  Loss loss;
  LabelledRows rows;
  Ledger ledger;
};

// Adds each task's weighted losses to its slot, in shared launches.
void sum_losses(const std::vector<const LossTask*>& tasks, const std::vector<int64_t>& slots);

// Adds the values to a slot.
void sum_values(Span<const float> values, const Ledger& ledger, int64_t slot);

// ---- portable/objectives/scores.cpp

// `offsets` is empty, or has a row for all outputs or for each.
void start_scores(Span<const float> base_scores, Span<const float> offsets, Span<float> scores);

// The arrays of train/model/forest.py, and the cuts of all features end to end.
struct StoredTrees {
  Span<const int64_t> tree_starts, category_starts;
  Span<const int32_t> feature, right, categories;
  Span<const uint8_t> missing_left;
  Span<const float> threshold, value, cuts;
  Span<const int64_t> cut_starts;
  int32_t outputs, leaf_width;
};

// Adds the leaves of trees [first, last) to the scores, in order, as growing them did.
void add_trees(const StoredTrees& trees, int64_t first, int64_t last, const BinMatrix& bins,
               Span<float> scores);

}  // namespace treemill
