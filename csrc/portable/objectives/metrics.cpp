// The sums behind every metric but NDCG.
#include "common/objectives/ranking.hpp"
#include "portable/loops.hpp"

namespace treemill {
namespace {

TREEMILL_INLINE double class_loss(int32_t kind, const LabelledRows& rows, int64_t row) {
  const int64_t end = rows.scores.size, own = int64_t(rows.labels[row]) * rows.rows + row;
  int64_t best = row;
  for (int64_t i = row; i < end; i += rows.rows) {
    if (rows.scores[i] > rows.scores[best]) best = i;
  }
  if (kind == Loss::kClassError) return best != own;
  double total = 0;
  for (int64_t i = row; i < end; i += rows.rows) {
    total += exact_exp(rows.scores[i] - rows.scores[best]);
  }
  return exact_log(total) + (double{rows.scores[best]} - rows.scores[own]);
}

struct AddLoss {
  Loss loss;
  LabelledRows rows;

  TREEMILL_INLINE void operator()(int64_t row, int64_t* limbs) const {
    const bool classes = loss.kind == Loss::kSoftmax || loss.kind == Loss::kClassError;
    double total = classes ? class_loss(loss.kind, rows, row) : 0;
    for (int64_t i = row; !classes && i < rows.scores.size; i += rows.rows) {
      const float label = rows.labels[i];
      if (label == label) total += PointLosses::value(loss, rows.scores[i], label);
    }
    add_exactly(total * rows.weight(row), limbs);
  }
};

}  // namespace

void sum_losses(const std::vector<const LossTask*>& tasks, const std::vector<int64_t>& slots) {
  std::vector<Loop<AddLoss>> loops;
  for (const LossTask* task : tasks) {
    const int64_t slot = slots.at(loops.size());
    loops.push_back({task->rows.rows, {task->loss, task->rows}, task->ledger.slot(slot)});
  }
  sum_each<kLimbs>(loops);
}

void sum_values(Span<const float> values, const Ledger& ledger, int64_t slot) {
  sum_each<kLimbs>(values.size, ledger.slot(slot),
                   [=] TREEMILL_HOST_DEVICE(int64_t index, int64_t* limbs) {
                     add_exactly(values[index], limbs);
                   });
}

void collect_rare_scores(const RocArea& task) {
  const float* const scores = task.rows.scores.data + task.output * task.rows.rows;
  for_each(task.rare_scores.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const int64_t own = index - task.first;
    task.rare_scores[index] =
        own >= 0 && own < task.rare_rows.size ? scores[task.rare_rows[own]] : 0;
  });
}

void sort_rare_scores(const RocArea& task) {
  sort_queries(task.rare, task.rare_scores);
  for_each(task.rare_weights.size, [=] TREEMILL_HOST_DEVICE(int64_t rank) {
    task.sorted_weights[rank] = task.rare_weights[row_of(task.rare.order[rank])];
  });
}

void sum_outscoring(const RocArea& task, const Ledger& ledger, int64_t slot) {
  const int64_t first = task.output * task.rows.rows;
  sum_each<kLimbs>(
      task.rows.rows, ledger.slot(slot), [=] TREEMILL_HOST_DEVICE(int64_t row, int64_t* limbs) {
        const float label = task.rows.labels[first + row];
        if (label != label || (label > 0) == task.rare_is_positive) return;
        const auto weight_before = [&](int32_t rank) {
          return rank && !task.rare_weights.empty() ? task.running_weights[rank - 1] : rank;
        };
        const Tie tie =
            tie_of(task.rare.order.data, task.rare.longest, task.rows.scores[first + row]);
        const double above = double(weight_before(tie.begin) + weight_before(tie.end)) / 2;
        add_exactly(above * double(task.rows.integer_weight(row)), limbs);
      });
}

}  // namespace treemill
