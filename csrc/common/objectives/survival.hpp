// The objectives whose label is a time that may be censored. Their rows have two lines of labels.
#pragma once
#include "common/objectives/lifetimes.hpp"
#include "common/objectives/objectives.hpp"

namespace treemill {

// The labels are a lower and an upper bound.
void fill_lifetime_gradients(const Lifetimes& model, const LabelledRows& rows,
                             const GradientArrays& out);
void sum_lifetime_losses(const Lifetimes& model, const LabelledRows& rows, const Ledger& ledger,
                         int64_t slot);

// Cox's partial likelihood, with Breslow's rule for ties. The labels are a time and an event.
// A row's risk is its weight times exp(score), as an integer, so that sums over workers are exact.
//
// Each round: `find_highest_score`, its maximum over the workers, `sum_risks`, their sum over the
// workers, and their running total into `at_risk`. Then the gradients or the loss.
struct RiskSets {
  static constexpr int64_t kChunk = 256;

  LabelledRows rows;
  Span<const int32_t> time_of_row;  // Among all workers' distinct times, the latest first.
  Span<const double> events;        // The weight of the events at each time.
  double scale;                     // A power of two under which the risks sum to 62 bits.
  Span<int64_t> highest;            // One word: the highest score's `sortable_bits`.
  Span<int64_t> risks;              // For each time.
  Span<const int64_t> at_risk;
  Span<double> hazards;  // Scratch: two for each time, and two for each chunk of times.

  TREEMILL_INLINE double below_highest(int64_t row) const {
    return double{from_sortable_bits(uint32_t(highest[0]))} - rows.scores[row];
  }
  // It is rounded up, so that no event finds nothing at risk.
  TREEMILL_INLINE int64_t risk(int64_t row) const {
    const float weight = rows.weight(row);
    return int64_t(weight * scale * precise_exp(-below_highest(row))) + (weight > 0);
  }
  TREEMILL_INLINE double event(int64_t row) const {
    return double{rows.labels[rows.rows + row]} * rows.weight(row);
  }
};

void find_highest_score(const RiskSets& task);
void sum_risks(const RiskSets& task);
void fill_cox_gradients(const RiskSets& task, const GradientArrays& out);
void sum_cox_losses(const RiskSets& task, const Ledger& ledger, int64_t slot);

}  // namespace treemill
