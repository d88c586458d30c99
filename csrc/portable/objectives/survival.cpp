#include "common/objectives/survival.hpp"

#include "portable/loops.hpp"

namespace treemill {

void fill_lifetime_gradients(const Lifetimes& model, const LabelledRows& rows,
                             const GradientArrays& out) {
  for_each(rows.rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const Likelihood at =
        model.of(rows.scores[row], rows.labels[row], rows.labels[rows.rows + row]);
    // Without a floor, rows far out in a flat tail could never weigh enough to get a leaf.
    out.gradient[row] = float(at.gradient) * rows.weight(row);
    out.hessian[row] = greater(float(at.hessian), 1e-4f) * rows.weight(row);
  });
}

void sum_lifetime_losses(const Lifetimes& model, const LabelledRows& rows, const Ledger& ledger,
                         int64_t slot) {
  sum_each<kLimbs>(rows.rows, ledger.slot(slot),
                   [=] TREEMILL_HOST_DEVICE(int64_t row, int64_t* limbs) {
                     const Likelihood at =
                         model.of(rows.scores[row], rows.labels[row], rows.labels[rows.rows + row]);
                     add_exactly(at.value * rows.weight(row), limbs);
                   });
}

void find_highest_score(const RiskSets& task) {
  backend::zero(task.highest.data, sizeof(int64_t));
  max_each(task.rows.rows, task.highest.data, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    return task.rows.weight(row) > 0 ? sortable_bits(task.rows.scores[row]) : 0;
  });
}

void sum_risks(const RiskSets& task) {
  backend::zero(task.risks.data, sizeof(int64_t) * task.risks.size);
  for_each(task.rows.rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    atomic_add(task.risks.data + task.time_of_row[row], task.risk(row));
  });
}

void fill_cox_gradients(const RiskSets& task, const GradientArrays& out) {
  // A row needs the sums of events / at_risk and of events / at_risk^2 over the times up to its
  // own. They are doubles, so they are added in chunks of a fixed size, and then the chunks.
  constexpr int64_t kChunk = RiskSets::kChunk;
  const int64_t times = task.events.size, chunks = ceil_div(times, kChunk);
  double *const within = task.hazards.data, *const before = within + 2 * times;
  for_each(chunks, [=] TREEMILL_HOST_DEVICE(int64_t chunk) {
    double first = 0, second = 0;
    for (int64_t time = lesser(times, (chunk + 1) * kChunk) - 1; time >= chunk * kChunk; --time) {
      const double at_risk = double(greater<int64_t>(task.at_risk[time], 1));
      within[2 * time] = first += task.events[time] / at_risk;
      within[2 * time + 1] = second += task.events[time] / at_risk / at_risk;
    }
  });
  for_each(2, [=] TREEMILL_HOST_DEVICE(int64_t power) {
    double total = 0;
    for (int64_t chunk = chunks - 1; chunk >= 0; --chunk) {
      before[2 * chunk + power] = total;
      total += within[2 * chunk * kChunk + power];
    }
  });
  for_each(task.rows.rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const int64_t time = task.time_of_row[row], chunk = time / kChunk;
    const double risk = double(task.risk(row));
    const double expected = risk * (within[2 * time] + before[2 * chunk]);
    const double square = risk * risk * (within[2 * time + 1] + before[2 * chunk + 1]);
    out.gradient[row] = float(expected - task.event(row));
    out.hessian[row] = float(greater(expected - square, 0.));
  });
}

void sum_cox_losses(const RiskSets& task, const Ledger& ledger, int64_t slot) {
  sum_each<kLimbs>(
      task.rows.rows, ledger.slot(slot), [=] TREEMILL_HOST_DEVICE(int64_t row, int64_t* limbs) {
        if (!(task.event(row) > 0)) return;
        const double at_risk = double(task.at_risk[task.time_of_row[row]]) / task.scale;
        add_exactly(task.event(row) * (exact_log(at_risk) + task.below_highest(row)), limbs);
      });
}

}  // namespace treemill
