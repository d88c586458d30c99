// Exact weighted quantiles by radix selection, which workers can share through integer sums.
#include <cmath>

#include "common/objectives/objectives.hpp"
#include "portable/loops.hpp"

namespace treemill {

constexpr int32_t kDigits = QuantileSelection::kDigits;

void count_digits(const QuantileSelection& task, int32_t byte, int32_t leaves) {
  const int64_t cells = int64_t{leaves} * kDigits;
  const int shift = 24 - 8 * byte;
  for_each(task.rows.rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const int32_t leaf = task.leaf_of_row.empty() ? 0 : task.leaf_of_row[row];
    if (leaf < 0) return;
    const uint32_t head = sortable_bits(task.rows.labels[row] - task.rows.scores[row]) >> shift;
    if (byte > 0 && head / kDigits != task.prefixes[leaf]) return;
    const int64_t copy = uint32_t(row / 2048) % uint32_t(task.copies);
    atomic_add(&task.counts[copy * cells + leaf * kDigits + head % kDigits],
               task.rows.integer_weight(row));
  });
  for_each(task.copies > 1 ? cells : 0, [=] TREEMILL_HOST_DEVICE(int64_t cell) {
    int64_t total = 0;
    for (int64_t copy = 0; copy < task.copies; ++copy) total += task.counts[copy * cells + cell];
    task.counts[cell] = total;
  });
}

void choose_digits(const QuantileSelection& task, int32_t byte, int32_t leaves) {
  for_each(leaves, [=] TREEMILL_HOST_DEVICE(int64_t leaf) {
    const int64_t* const counts = &task.counts[leaf * kDigits];
    int64_t wanted = task.wanted[leaf];
    if (byte == 0) {
      int64_t total = 0;
      for (int digit = 0; digit < kDigits; ++digit) total += counts[digit];
      wanted = lesser(total, int64_t(ceil(task.alpha * double(total))));
    }
    uint32_t digit = 0;
    while (counts[digit] < wanted) wanted -= counts[digit++];
    const uint32_t prefix = (byte ? task.prefixes[leaf] * kDigits : 0) + digit;
    task.wanted[leaf] = wanted, task.prefixes[leaf] = prefix;
    if (byte < 3) return;
    const float quantile = wanted ? from_sortable_bits(prefix) : 0;
    task.values[leaf] = greater(quantile, -quantile) < task.least ? NAN : quantile;
  });
  backend::zero(task.counts.data, sizeof(int64_t) * task.copies * leaves * kDigits);
}

}  // namespace treemill
