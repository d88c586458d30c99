#include "common/objectives/separation.hpp"

#include "portable/loops.hpp"

namespace treemill {

void collect_class_scores(const SortedClass& task) {
  const float* const scores = task.rows.scores.data + task.output * task.rows.rows;
  for_each(task.scores.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const int64_t own = index - task.first;
    task.scores[index] = own >= 0 && own < task.own_rows.size ? scores[task.own_rows[own]] : 0;
  });
}

void sort_class_scores(const SortedClass& task) {
  sort_queries(task.sorted, task.scores);
  for_each(task.weights.size, [=] TREEMILL_HOST_DEVICE(int64_t rank) {
    task.sorted_weights[rank] = task.weights[row_of(task.sorted.order[rank])];
  });
}

void sum_outscoring(const SortedClass& task, const Ledger& ledger, int64_t slot) {
  sum_each<kLimbs>(task.rows.rows, ledger.slot(slot),
                   [=] TREEMILL_HOST_DEVICE(int64_t row, int64_t* limbs) {
                     if (!task.is_of_other_class(row)) return;
                     const Tie tie = task.place_of_row(row);
                     const double above =
                         double(task.weight_before(tie.begin) + task.weight_before(tie.end)) / 2;
                     add_exactly(above * double(task.rows.integer_weight(row)), limbs);
                   });
}

void place_other_class(const SortedClass& task, Span<int64_t> others) {
  for_each(task.rows.rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    if (!task.is_of_other_class(row)) return;
    const Tie tie = task.place_of_row(row);
    atomic_add(others.data + tie.begin, task.rows.integer_weight(row));
    atomic_add(others.data + others.size / 2 + tie.end, task.rows.integer_weight(row));
  });
}

void sum_precisions(const SortedClass& task, Span<const int64_t> others, const Ledger& ledger,
                    int64_t slot) {
  sum_each<kLimbs>(
      task.scores.size, ledger.slot(slot), [=] TREEMILL_HOST_DEVICE(int64_t rank, int64_t* limbs) {
        const int64_t own = task.weight_before(rank + 1) - task.weight_before(rank);
        const int64_t found = task.weight_before(task.place_of_rank(rank).end);
        if (own) add_exactly(double(own) * (double(found) / double(found + others[rank])), limbs);
      });
}

void add_widest_gap(const SortedClass& task, Span<const int64_t> others, Span<int64_t> scratch,
                    const Ledger& ledger, int64_t slot) {
  // The sorted class leads most just after one of its scores, and trails most just before one.
  // Doubles from zero up have the order of their bits, and negative ones have negative bits.
  const int32_t count = task.sorted.longest;
  max_each(count, scratch.data, [=] TREEMILL_HOST_DEVICE(int64_t rank) {
    const double own = double(task.weight_before(count)), other = double(others[count]);
    const Tie tie = task.place_of_rank(rank);
    const double lead = double(task.weight_before(tie.end)) / own - double(others[rank]) / other;
    const double lag =
        double(others[count + 1 + rank]) / other - double(task.weight_before(tie.begin)) / own;
    return bit_cast<int64_t>(greater(lead, lag));
  });
  sum_each<kLimbs>(1, ledger.slot(slot), [=] TREEMILL_HOST_DEVICE(int64_t, int64_t* limbs) {
    add_exactly(bit_cast<double>(scratch[0]), limbs);
  });
}

}  // namespace treemill
