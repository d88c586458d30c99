// Gradient-based one-side sampling. A row's size is |gradient * hessian|, summed over the outputs.
// The largest rows are all kept. The others are drawn by chance, and weigh more to make up for it,
// so that every sum keeps its expected value.
//
// How large is large enough comes from a few random probe rows. Each round: `probe_sizes`, the sum
// of `sizes` over the workers, `sample_by_size`.
#pragma once
#include "common/objectives/ranking.hpp"

namespace treemill {

struct GradientSample {
  int64_t rows, first_row, total_rows;
  uint64_t seed;
  double top_rate, other_rate;  // Shares of all rows.
  GradientArrays gradients;     // With hessians.
  Span<float> sizes;            // The probes'. If they are as many as the rows, they are the rows.
  Queries sorted;               // One query of as many.
  Span<uint8_t> chosen;
  Span<const float> weights;    // The rows' own. Empty if all are 1.
  Span<float> sampled_weights;  // With what chance adds, for leaves that are refitted.

  TREEMILL_INLINE float size(int64_t row) const {
    float total = 0;
    for (int64_t i = row; i < gradients.gradient.size; i += rows) {
      total += magnitude(gradients.gradient[i] * gradients.hessian[i]);
    }
    return total;
  }
};

// Writes zeros for the other workers' rows.
void probe_sizes(const GradientSample& task, int32_t round);

// Fills `chosen`, and multiplies the gradients and hessians of the rows that chance chose.
void sample_by_size(const GradientSample& task, int32_t round);

}  // namespace treemill
