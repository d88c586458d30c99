// Reading packed bins back, reordering their rows, and merging exclusive features.
#pragma once
#include "common/binning/bin_matrix.hpp"

namespace treemill {

// Shaped (features, rows).
std::vector<uint16_t> read_bins(const BinMatrix& matrix, const std::vector<int64_t>& features,
                                const std::vector<int64_t>& rows);

// Adds 1 to `counts` for each feature's bin in each of `rows`. Features' bins lie end to end.
void count_bins(const BinMatrix& matrix, Span<const int64_t> rows, Span<int64_t> counts);

// Row i of `to`, which has the same columns, becomes row order[i] of `from`.
void take_rows(const BinMatrix& from, Span<const int64_t> order, const BinMatrix& to);

struct MergePlan {
  std::vector<int64_t> leader;       // The first feature of each one's column; itself if alone.
  std::vector<int64_t> default_bin;  // -1 for a feature that is too dense to share.
};

// Groups the features that never leave their default bins in the same row of `sample`,
// which is shaped (features, rows).
MergePlan propose_merges(const uint16_t* sample, int64_t rows, const std::vector<int64_t>& bins);

// For each feature, the first row in which it and an earlier member of its column in `layout` are
// both away from their defaults; -1 if there is none. No feature of `from` is merged.
std::vector<int64_t> find_conflicts(const BinMatrix& from,
                                    const std::vector<FeatureCoding>& layout);

// Fills `to`, which holds zeros and has no conflicts.
void write_merged(const BinMatrix& from, const BinMatrix& to);

}  // namespace treemill
