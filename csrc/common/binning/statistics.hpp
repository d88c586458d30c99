// Category statistics: tables with an entry for each category, or for each listed pair of them.
#pragma once
#include "common/backend.hpp"
#include "common/binning/bin_matrix.hpp"
#include "common/random.hpp"

namespace treemill {

// An encoded category counted from 1, with 0 for missing.
TREEMILL_INLINE int64_t category_number(float code) { return code >= 0 ? int64_t(code) + 1 : 0; }

TREEMILL_INLINE int64_t pair_key(float first, float second) {
  return category_number(first) << 32 | category_number(second);
}

// Where a pair stands among ascending keys; their number if it is not there.
TREEMILL_INLINE int64_t pair_entry(Span<const int64_t> keys, float first, float second) {
  const int64_t key = pair_key(first, second);
  int64_t at = 0;
  for (int64_t left = keys.size; left > 1; left -= left / 2) {
    at += keys[at + left / 2] <= key ? left / 2 : 0;
  }
  return keys.size && keys[at] == key ? at : keys.size;
}

// Some rows' codes for one table, and the inner fold that each is in.
struct KeyedRows {
  Span<const float> first, second;  // `second` is empty unless the table is of pairs.
  Span<const int64_t> keys;         // The pairs'.
  int32_t inner_folds;              // With 1, all rows are in the same.
  int64_t first_row;
  Span<const int32_t> query_of_row;  // If given, a query's rows share their inner fold.

  // The row's line in a table shaped (entries, inner_folds).
  TREEMILL_INLINE int64_t line(int64_t row) const {
    constexpr uint64_t kKey = stream_key(0, Purpose::kInnerFolds);
    const uint64_t random =
        draw32(kKey, query_of_row.empty() ? first_row + row : query_of_row[row]);
    const int64_t entry =
        second.empty() ? category_number(first[row]) : pair_entry(keys, first[row], second[row]);
    return entry * inner_folds + (random * inner_folds >> 32);
  }
};

// Writes a categorical feature's codes, with NaN for missing.
void read_codes(const BinMatrix& bins, int32_t feature, Span<float> codes);

void write_pair_keys(Span<const float> first, Span<const float> second, Span<int64_t> keys);

// What is summed for each line. Both scales are powers of two that keep all sums within 62 bits.
struct LabelTally {
  Span<const float> labels;  // (targets, rows) with NaN for missing, or one class for each row.
  Span<const float> weights;
  int32_t targets;
  bool classes;
  double weight_scale, label_scale;

  // A line has its rows; then each class's weight, or each target's weight and weighted sum.
  TREEMILL_INLINE int64_t width() const { return 1 + (classes ? targets : 2 * targets); }
};

void sum_by_line(const KeyedRows& rows, const LabelTally& tally, Span<int64_t> sums);

// `table` is shaped (lines, columns). Gives each row its line's bins, in one-byte columns that
// follow one another.
void write_line_bins(const KeyedRows& rows, Span<const uint8_t> table, int32_t columns,
                     Span<uint8_t> bins);

// One table of a model. `keys` and `values` are offsets into those of all its tables.
struct StatisticPlan {
  int64_t first, second;  // Features. The second is -1 unless the table is of pairs.
  int64_t keys, entries, values, columns, first_column;
};

// Copies encoded rows into wider ones, and fills in the tables' columns after theirs.
void append_statistics(Span<const StatisticPlan> plans, Span<const int64_t> keys,
                       Span<const float> values, int64_t rows, Span<const float> encoded,
                       Span<float> wider);

}  // namespace treemill
