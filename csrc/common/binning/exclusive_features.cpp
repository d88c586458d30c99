#include "common/binning/exclusive_features.hpp"

#include <algorithm>

namespace treemill {
namespace {

constexpr int64_t kMostCodes = 256;
constexpr int64_t kRowsCounted = 2048;  // Enough to find a default bin.
// One-hot columns come together, so their group is among the latest; this keeps the search linear.
constexpr size_t kColumnsSearched = 256;

using RowSet = std::vector<uint64_t>;

struct MergedColumn {
  int64_t leader, codes;
  RowSet taken;

  bool accepts(int64_t bins, const RowSet& away) const {
    const auto disjoint = [](uint64_t a, uint64_t b) { return (a & b) == 0; };
    return codes + bins - 1 <= kMostCodes && std::ranges::equal(taken, away, disjoint);
  }
};

// The lowest bin that holds 40% of the rows, which is a one-hot column's zero; or -1. Of two
// exclusive features one has half; the margin is for the other, and for the noise of a sample.
int64_t default_of(const uint16_t* column, int64_t rows, int64_t bins) {
  if (bins > kMostCodes - 2) return -1;
  std::vector<int64_t> counts(bins);
  const int64_t step = ceil_div(rows + 1, kRowsCounted), counted = ceil_div(rows, step);
  for (int64_t row = 0; row < rows; row += step) ++counts[column[row]];
  const auto usual = std::ranges::find_if(counts, [&](int64_t n) { return n * 5 >= counted * 2; });
  return usual == counts.end() ? -1 : usual - counts.begin();
}

// The bits of a word are in an order that suits vector instructions, and is the same in every set.
RowSet rows_away(const uint16_t* column, int64_t rows, uint16_t usual) {
  RowSet away(ceil_div(rows, 64));
  for (int64_t first = 0; first < rows; first += 64) {
    uint8_t flags[64] = {};
    const int count = lesser<int64_t>(64, rows - first);
    for (int i = 0; i < count; ++i) flags[i] = column[first + i] != usual;
    uint64_t eights[8], word = 0;
    memcpy(eights, flags, sizeof flags);
    for (int i = 0; i < 8; ++i) word |= eights[i] << i;
    away[first / 64] = word;
  }
  return away;
}

}  // namespace

MergePlan propose_merges(const uint16_t* sample, int64_t rows, const std::vector<int64_t>& bins) {
  MergePlan plan;
  std::vector<MergedColumn> columns;
  for (int64_t feature = 0; feature < int64_t(bins.size()); ++feature) {
    const uint16_t* const column = sample + feature * rows;
    const int64_t usual = default_of(column, rows, bins[feature]);
    plan.leader.push_back(feature);
    plan.default_bin.push_back(usual);
    if (usual < 0) continue;
    RowSet away = rows_away(column, rows, usual);
    const auto oldest = columns.rbegin() + lesser(columns.size(), kColumnsSearched);
    const auto home = std::find_if(columns.rbegin(), oldest, [&](const MergedColumn& candidate) {
      return candidate.accepts(bins[feature], away);
    });
    if (home == oldest) {
      columns.push_back({feature, bins[feature], std::move(away)});
      continue;
    }
    plan.leader.back() = home->leader;
    home->codes += bins[feature] - 1;
    for (size_t word = 0; word < away.size(); ++word) home->taken[word] |= away[word];
  }
  return plan;
}

}  // namespace treemill
