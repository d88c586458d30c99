// What training learns from the labels before its first round.
#include "common/objectives/objectives.hpp"
#include "portable/loops.hpp"

namespace treemill {

void survey_values(Span<const float> values, Span<int64_t> found) {
  for (int side = 0; side < 2; ++side) {
    const uint32_t flip = side ? UINT32_MAX : 0;
    max_each(values.size, found.data + side, [=] TREEMILL_HOST_DEVICE(int64_t index) {
      const float value = values[index];
      return value == value ? sortable_bits(value) ^ flip : 0;
    });
  }
  sum_each<2>(values.size, found.data + 2, [=] TREEMILL_HOST_DEVICE(int64_t index, int64_t* sums) {
    constexpr float kAllWhole = 1 << 23;  // Adding it to a smaller float rounds off the fraction.
    const float size = magnitude(values[index]);
    sums[0] += size != size;
    sums[1] += size < kAllWhole && (size + kAllWhole) - kAllWhole != size;
  });
}

void mark_values(Span<const float> values, int32_t lowest, Span<int32_t> present) {
  for_each(values.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    int32_t& mark = present[int32_t(values[index]) - lowest];
    if (!mark) mark = 1;  // Writing every time would have the cores fight over one cache line.
  });
}

void recode_values(Span<const float> values, int32_t lowest, Span<const float> table,
                   Span<float> recoded) {
  for_each(values.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    recoded[index] = table[int32_t(values[index]) - lowest];
  });
}

void sum_labels(const LabelledRows& rows, int32_t count, bool classes, const Ledger& ledger) {
  for (int32_t k = 0; k < count; ++k) {
    sum_each<2 * kLimbs>(
        rows.rows, ledger.slot(2 * k), [=] TREEMILL_HOST_DEVICE(int64_t row, int64_t* limbs) {
          const double label = classes ? rows.labels[row] == k : rows.labels[k * rows.rows + row];
          if (label != label) return;
          add_exactly(label * rows.weight(row), limbs);
          add_exactly(rows.weight(row), limbs + kLimbs);
        });
  }
}

}  // namespace treemill
