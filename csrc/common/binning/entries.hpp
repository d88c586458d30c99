// Binning a sparse matrix's columns from their stored entries, as their dense form would be binned.
#pragma once
#include <memory>

#include "common/binning/bin_matrix.hpp"
#include "common/binning/columns.hpp"

namespace treemill {

// A sample with fewer values than this, besides zeros, cannot show a column's quantiles.
constexpr int32_t kFewestSampled = 16;

// Compressed columns on the host. Within a column the rows rise.
struct StoredEntries {
  ColumnView values;
  Span<const int32_t> rows;
  Span<const int64_t> starts;
  Span<const int64_t> chosen;  // The columns to work on.
};

enum class RowUse : uint8_t { kNone, kTrained, kSampled };  // A sampled row is trained on too.

struct EntryCuts {
  std::vector<float> cuts;  // End to end.
  std::vector<int32_t> counts;
  std::vector<uint8_t> merges;  // Whether the column lost bins by rounding to float32.
};

EntryCuts cuts_from_entries(const StoredEntries& entries, Span<const RowUse> uses, int32_t max_bin);

// The cuts of a column of many values whose sample has too few: either side of zero, and evenly
// spaced among the distinct `values`.
std::vector<float> rare_cuts(Span<const float> values, int32_t max_bin);

struct Lists {
  std::vector<int64_t> starts;
  std::unique_ptr<ListEntry[]> entries;
};

// `places` gives each of the matrix's rows its rising position in the set, or -1. The chosen
// columns' cuts lie end to end.
Lists list_bins(const StoredEntries& entries, Span<const int32_t> places, Span<const float> cuts,
                Span<const int64_t> cut_starts);

// Does for a matrix's lists what `take_rows` does for its packed columns.
Lists take_listed_rows(const BinMatrix& from, Span<const int64_t> order);

// Writes each listed feature of `from` to the column that the same feature owns in `to`.
void pack_lists(const BinMatrix& from, const BinMatrix& to);

}  // namespace treemill
