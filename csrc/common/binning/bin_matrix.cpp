#include "common/binning/bin_matrix.hpp"

#include "common/backend.hpp"

namespace treemill {

std::vector<FeatureView> BinMatrix::views() const {
  std::vector<FeatureView> result;
  result.reserve(features.size());
  for (const FeatureCoding& feature : features) {
    if (feature.listed()) {
      const int64_t first = lists[~feature.column], length = lists[~feature.column + 1] - first;
      result.push_back({data.data + first * sizeof(ListEntry), int32_t(length), feature});
      continue;
    }
    const StoredColumn& column = columns[feature.column];
    result.push_back({data.data + column.offset, column.bits, feature});
  }
  return result;
}

void BinMatrix::validate() const {
  const auto require = [](bool holds) {
    if (!holds) throw DataError("The layout of the bins is inconsistent. Bin the data again.");
  };
  require(rows >= 0 && rows <= INT64_MAX / 32);
  for (const auto& [offset, bits, codes] : columns) {
    require(bits == 2 || bits == 4 || bits == 8 || bits == 16);
    require(codes >= 1 && codes <= 1 << bits && offset >= 0 && offset % 256 == 0);
    require(offset <= data.size - round_up(rows, kRowPadding) * bits / 8);
  }
  require(lists.empty() || !columns.empty());
  require(lists.empty() || lists[0] >= 0);
  for (int64_t list = 1; list < std::ssize(lists); ++list) {
    require(lists[list - 1] <= lists[list] && lists[list] - lists[list - 1] <= rows);
    require(lists[list] <= data.size / int64_t{sizeof(ListEntry)});
  }
  for (const FeatureCoding& feature : features) {
    if (feature.listed()) {
      require(~feature.column < std::ssize(lists) - 1 && feature.bins <= 1 << 16);
      require(feature.default_bin > 0 && feature.default_bin < feature.bins);
      continue;
    }
    require(size_t(feature.column) < columns.size() && feature.bins >= 1);
    const StoredColumn& column = columns[feature.column];
    if (feature.merged()) {
      require(column.bits <= 8 && feature.default_bin < feature.bins && feature.first_code >= 0);
      require(int64_t{feature.first_code} + feature.bins - 1 <= column.codes);
    } else {
      require(feature.bins == column.codes);
    }
  }
}

}  // namespace treemill
