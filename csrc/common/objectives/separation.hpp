// How well one output's scores part the positive rows from the negative: AUC, average precision
// and KS. One class's scores are collected from all workers and sorted as one query, the highest
// first. Each row of the other class then looks up its place among them.
#pragma once
#include "common/objectives/ranking.hpp"

namespace treemill {

struct SortedClass {
  LabelledRows rows;
  int32_t output;
  bool is_positive;
  Span<const int32_t> own_rows;  // This worker's, which go to `scores` from `first` on.
  int64_t first;
  Span<float> scores;  // Collecting writes zeros for the other workers' rows.
  Queries sorted;
  Span<const int64_t> weights;          // Empty if all are 1.
  Span<int64_t> sorted_weights;         // Sorting fills these,
  Span<const int64_t> running_weights;  // and the caller accumulates them into these.

  TREEMILL_INLINE int64_t weight_before(int32_t rank) const {
    return rank && !weights.empty() ? running_weights[rank - 1] : rank;
  }
  TREEMILL_INLINE bool is_of_other_class(int64_t row) const {
    const float label = rows.labels[output * rows.rows + row];
    return label == label && (label > 0) != is_positive;
  }
  TREEMILL_INLINE Tie place_of_row(int64_t row) const {
    return tie_of(sorted.order.data, sorted.longest, rows.scores[output * rows.rows + row]);
  }
  TREEMILL_INLINE Tie place_of_rank(int64_t rank) const {
    return tie_of(sorted.order.data, sorted.longest, score_of(sorted.order[rank]));
  }
};

void collect_class_scores(const SortedClass& task);
void sort_class_scores(const SortedClass& task);

// Adds the weight of the pairs in which the sorted class has the higher score, and half of ties.
void sum_outscoring(const SortedClass& task, const Ledger& ledger, int64_t slot);

// `others` has two lines of zeros, each one longer than the sorted class. Once it is summed over
// the workers and accumulated, they hold for each rank the other class's weight that scores at
// least as high, and higher.
void place_other_class(const SortedClass& task, Span<int64_t> others);

// These take the accumulated `others`, and are for one worker to call. The first adds each sorted
// row's weight times the precision at its score. The second adds the widest gap between the
// classes' distributions, and needs a zero to work in.
void sum_precisions(const SortedClass& task, Span<const int64_t> others, const Ledger& ledger,
                    int64_t slot);
void add_widest_gap(const SortedClass& task, Span<const int64_t> others, Span<int64_t> scratch,
                    const Ledger& ledger, int64_t slot);

}  // namespace treemill
