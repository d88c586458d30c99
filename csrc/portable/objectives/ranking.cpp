// NDCG, and all of LambdaRank but its sums over pairs.
#include "common/objectives/ranking.hpp"

#include "portable/loops.hpp"

namespace treemill {

constexpr double kLogTwo = 0.6931471805599453;

void number_rows(Span<const int32_t> starts, int32_t first, Span<int32_t> query_of_row) {
  for_each(query_of_row.size, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    int64_t low = 0, high = starts.size - 1;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (starts[middle] <= row ? low : high) = middle;
    }
    query_of_row[row] = first + int32_t(low);
  });
}

std::vector<double> cumulative_discounts(int32_t ranks) {
  std::vector<double> sums{0};
  for (int32_t rank = 0; rank < ranks; ++rank) {
    sums.push_back(sums.back() + kLogTwo / exact_log(rank + 2.));
  }
  return sums;
}

void invert_ideal_dcg(const GradedRows& graded, int32_t depth, Span<double> inverses) {
  sort_queries(graded.queries, graded.rows.labels);
  for_each(inverses.size, [=] TREEMILL_HOST_DEVICE(int64_t query) {
    const uint64_t* const keys = &graded.queries.order[graded.queries.starts[query]];
    double ideal = 0;
    for (int32_t rank = 0; rank < lesser(depth, graded.queries.size(query)); ++rank) {
      ideal += graded.gain(keys[rank]) * graded.discount(rank);
    }
    inverses[query] = ideal > 0 ? 1 / ideal : 0;
  });
}

void weigh_queries(const Ndcg& task, const Ledger& ledger) {
  sum_each<2 * kLimbs>(task.factors.size, ledger.slot(0),
                       [=] TREEMILL_HOST_DEVICE(int64_t query, int64_t* limbs) {
                         const LabelledRows& rows = task.graded.rows;
                         double weight = 1;
                         if (!rows.weights.empty()) {
                           const int32_t start = task.graded.queries.starts[query];
                           const int32_t size = task.graded.queries.size(query);
                           int64_t total = 0;
                           for (int32_t row = start; row < start + size; ++row)
                             total += rows.integer_weight(row);
                           weight = double(total) / size;
                         }
                         add_exactly(weight, limbs);
                         if (task.factors[query] == 0) add_exactly(weight, limbs + kLimbs);
                         task.factors[query] *= weight;
                       });
}

void sum_ndcg(const Ndcg& task, const Ledger& ledger, int64_t slot) {
  const GradedRows graded = task.graded;
  sum_each<kLimbs>(
      graded.rows.rows, ledger.slot(slot), [=] TREEMILL_HOST_DEVICE(int64_t place, int64_t* limbs) {
        const int32_t query = graded.queries.query(place), size = graded.queries.size(query);
        const int32_t depth = lesser(task.depth, size);
        const uint64_t* const keys = &graded.queries.order[graded.queries.starts[query]];
        const uint64_t key = graded.queries.order[place];
        if (key >> 32 > keys[depth - 1] >> 32) return;
        // Tied rows share the discounts of the ranks that they fill.
        const Tie tie = tie_of(keys, size, score_of(key));
        const double shared =
            graded.discounts[lesser(tie.end, depth)] - graded.discounts[tie.begin];
        add_exactly(task.factors[query] * graded.gain(key) * shared / (tie.end - tie.begin), limbs);
      });
}

void fill_lambdas(const LambdaRank& task) {
  sort_by_score(task.graded);
  backend::zero(task.sums.data, task.sums.size * sizeof(int64_t));
  sum_pairs(task);
  for_each(task.factors.size, [=] TREEMILL_HOST_DEVICE(int64_t query) {
    const double pull = 2 * double(task.sums[task.sum_starts[query]]) / task.sum_scale(query);
    const bool scaled = task.normalise && pull > 0;
    task.factors[query] = scaled ? float(exact_log(1 + pull) / (kLogTwo * pull)) : 1.f;
  });
  for_each(task.graded.rows.rows, [=] TREEMILL_HOST_DEVICE(int64_t place) {
    const Queries& queries = task.graded.queries;
    const int32_t query = queries.query(place);
    const int64_t rank = place - queries.starts[query], row = row_of(queries.order[place]);
    float gradient = task.out.gradient[row], hessian = task.out.hessian[row];
    if (rank < task.truncation) {
      const int64_t* const sums = &task.sums[task.sum_starts[query] + 1 + 2 * rank];
      const float unit = 1 / task.sum_scale(query);
      gradient += float(sums[0]) * unit, hessian += float(sums[1]) * unit;
    }
    const float factor = task.factors[query] * task.graded.rows.weight(row);
    task.out.gradient[row] = gradient * factor, task.out.hessian[row] = hessian * factor;
  });
}

}  // namespace treemill
