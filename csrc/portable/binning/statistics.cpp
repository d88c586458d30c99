#include "common/binning/statistics.hpp"

#include "common/binning/columns.hpp"
#include "portable/loops.hpp"

namespace treemill {

void read_codes(const BinMatrix& bins, int32_t feature, Span<float> codes) {
  const FeatureView view = bins.views().at(feature);
  for_each(bins.rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const int32_t bin = view.bin(row);
    codes[row] = bin ? float(bin - 1) : kMissing;
  });
}

void write_pair_keys(Span<const float> first, Span<const float> second, Span<int64_t> keys) {
  for_each(keys.size, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    keys[row] = pair_key(first[row], second[row]);
  });
}

void sum_by_line(const KeyedRows& rows, const LabelTally& tally, Span<int64_t> sums) {
  const int64_t count = rows.first.size;
  for_each(count, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    int64_t* const line = sums.data + rows.line(row) * tally.width();
    const double weight = tally.weights.empty() ? 1 : tally.weights[row];
    const int64_t units = int64_t(weight * tally.weight_scale);
    atomic_add(line, 1);
    if (tally.classes) return atomic_add(line + 1 + int32_t(tally.labels[row]), units);
    for (int32_t target = 0; target < tally.targets; ++target) {
      const float label = tally.labels[target * count + row];
      if (label != label) continue;
      atomic_add(line + 1 + 2 * target, units);
      atomic_add(line + 2 + 2 * target, int64_t(weight * label * tally.label_scale));
    }
  });
}

void write_line_bins(const KeyedRows& rows, Span<const uint8_t> table, int32_t columns,
                     Span<uint8_t> bins) {
  const int64_t stride = bins.size / columns;
  for_each(rows.first.size, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const uint8_t* const line = table.data + rows.line(row) * columns;
    for (int32_t column = 0; column < columns; ++column) bins[column * stride + row] = line[column];
  });
}

void append_statistics(Span<const StatisticPlan> plans, Span<const int64_t> keys,
                       Span<const float> values, int64_t rows, Span<const float> encoded,
                       Span<float> wider) {
  if (!rows) return;
  const int64_t features = encoded.size / rows, width = wider.size / rows;
  for_each(rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const float* const from = encoded.data + row * features;
    float* const to = wider.data + row * width;
    for (int64_t i = 0; i < features; ++i) to[i] = from[i];
    for (int64_t i = 0; i < plans.size; ++i) {
      const StatisticPlan plan = plans[i];
      const int64_t entry = plan.second < 0 ? category_number(from[plan.first])
                                            : pair_entry({keys.data + plan.keys, plan.entries - 1},
                                                         from[plan.first], from[plan.second]);
      const float* const line = values.data + plan.values + entry * plan.columns;
      for (int64_t k = 0; k < plan.columns; ++k) to[plan.first_column + k] = line[k];
    }
  });
}

}  // namespace treemill
