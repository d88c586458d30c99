// The sums behind the metrics that are a mean over rows.
#include "common/objectives/objectives.hpp"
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
  const auto odds = [&](int64_t i) { return exact_exp(rows.scores[i] - rows.scores[best]); };
  double total = 0;
  for (int64_t i = row; i < end; i += rows.rows) total += odds(i);
  if (kind == Loss::kClassBrier) {
    double squares = 0;
    for (int64_t i = row; i < end; i += rows.rows) {
      const double error = odds(i) / total - (i == own);
      squares += error * error;
    }
    return end == 2 * rows.rows ? squares / 2 : squares;  // Two classes score as one chance does.
  }
  return exact_log(total) + (double{rows.scores[best]} - rows.scores[own]);
}

struct AddLoss {
  Loss loss;
  LabelledRows rows;

  TREEMILL_INLINE void operator()(int64_t row, int64_t* limbs) const {
    const bool classes = loss.kind < 0;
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

}  // namespace treemill
