#include "common/learner/layout.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace treemill {
namespace {

constexpr int32_t kSlotCodes = 256;
constexpr int32_t kMostDigitCodes = 16;

std::vector<int32_t> first_numbers(size_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::vector<int32_t> packed_features(const BinMatrix& bins) {
  std::vector<int32_t> features = first_numbers(bins.features.size());
  std::erase_if(features, [&](int32_t feature) { return bins.features[feature].listed(); });
  return features;
}

// `weight` is that of the feature's digit, which has `radix` of the slot's `codes`.
void add_recipes(std::vector<Recipe>& recipes, const FeatureCoding& coding, int32_t weight,
                 int32_t radix, int32_t codes) {
  const auto recipe = [&](int32_t first, int32_t count, bool complement) {
    return Recipe{uint8_t(first * weight), uint8_t(codes / (weight * radix)),
                  uint16_t(count * weight), uint16_t(weight * radix), complement};
  };
  for (int32_t bin = 0; bin < round_up(coding.bins, kCellGroup); ++bin) {
    if (bin >= coding.bins) {
      recipes.push_back({});
    } else if (!coding.merged()) {
      recipes.push_back(recipe(bin, 1, false));
    } else if (bin == coding.default_bin) {
      recipes.push_back(recipe(coding.first_code, coding.bins - 1, true));
    } else {
      recipes.push_back(recipe(coding.first_code + bin - (bin > coding.default_bin), 1, false));
    }
  }
}

}  // namespace

LayoutPlanner::LayoutPlanner(const Setup& setup, const GrowerInput& input, int32_t settled_bytes)
    : setup_(setup),
      input_(input),
      packed_(packed_features(input.train.bins)),
      most_(lay_out(packed_).counts) {
  const BinMatrix& bins = input.train.bins;
  std::vector<int32_t> cells, columns;
  for (const int32_t feature : packed_) {
    cells.push_back(round_up(bins.features[feature].bins, kCellGroup));
    most_bins_ = greater(most_bins_, bins.features[feature].bins);
  }
  for (size_t column = 0; column < bins.columns.size(); ++column) {
    if (bins.columns[column].bits <= 8) columns.push_back(column);
  }
  // No sample needs more slots than the columns with the most codes do.
  const int32_t sampled = lesser<int32_t>(setup.tree_features, packed_.size());
  sort_by_codes(columns);
  columns.resize(lesser<size_t>(columns.size(), sampled));
  const int32_t slots = round_up(slot_starts(columns).size() - 1, kSlotGroup);
  varies_ = 2 * row_bytes_for(slots) <= most_.row_bytes && most_.row_bytes > settled_bytes;
  if (!varies_) return;
  std::sort(cells.begin(), cells.end(), std::greater());
  // A layout joins digits only to save a group, so it may take more slots within the last one.
  most_ = {slots,
           row_bytes_for(slots),
           std::reduce(cells.begin(), cells.begin() + sampled),
           sampled,
           lesser(most_.scans, sampled),
           lesser(most_.short_scans, sampled),
           lesser(most_.two_byte, sampled)};
}

Layout LayoutPlanner::layout(TreeId tree) const {
  std::vector<int32_t> features = packed_;
  if (varies_) {
    std::erase_if(features, [&](int32_t feature) {
      return setup_.feature_place(tree, feature) >= setup_.tree_features;
    });
  }
  return lay_out(features);
}

void LayoutPlanner::sort_by_codes(std::vector<int32_t>& columns) const {
  const auto& stored = input_.train.bins.columns;
  std::sort(columns.begin(), columns.end(), [&](int32_t a, int32_t b) {
    return std::pair(stored[b].codes, a) < std::pair(stored[a].codes, b);
  });
}

// Where in the sorted `columns` each slot starts, then their number.
std::vector<int32_t> LayoutPlanner::slot_starts(const std::vector<int32_t>& columns) const {
  std::vector<int32_t> starts;
  int32_t codes = kSlotCodes;
  for (size_t i = 0; i < columns.size(); ++i) {
    const int32_t own = input_.train.bins.columns[columns[i]].codes;
    const int32_t radix = own > kMostDigitCodes ? kSlotCodes : greater(own, 2);
    if (codes * radix > kSlotCodes) starts.push_back(i), codes = 1;
    codes *= radix;
  }
  // Folding a joint slot costs time, which only a shorter row pays back.
  if (ceil_div(starts.size(), kSlotGroup) == ceil_div(columns.size(), kSlotGroup)) {
    return first_numbers(columns.size() + 1);
  }
  starts.push_back(columns.size());
  return starts;
}

Layout LayoutPlanner::lay_out(const std::vector<int32_t>& features) const {
  const BinMatrix& bins = input_.train.bins;
  std::vector<std::vector<int32_t>> members(bins.columns.size());
  std::vector<int32_t> columns, two_byte;
  for (const int32_t feature : features) {
    const int32_t column = bins.features[feature].column;
    if (bins.columns[column].bits > 8) {
      two_byte.push_back(feature);
      continue;
    }
    if (members[column].empty()) columns.push_back(column);
    members[column].push_back(feature);
  }
  sort_by_codes(columns);

  Layout layout;
  int64_t cells = 0;
  const auto place = [&](int32_t feature) {
    const auto& monotone = input_.features.monotone;
    const int32_t count = bins.features[feature].bins;
    layout.features.push_back(
        {feature, int32_t(cells), count, monotone.empty() ? 0 : monotone[feature]});
    cells += round_up(count, kCellGroup);
  };
  const std::vector<int32_t> starts = slot_starts(columns);
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const int32_t digits = starts[i + 1] - starts[i];
    const bool direct = digits == 1 && !bins.features[members[columns[starts[i]]][0]].merged();
    Slot slot{starts[i], digits, int32_t(cells), 0, direct ? -1 : int32_t(layout.recipes.size())};
    int32_t codes = 1, weight = 1;
    for (int32_t j = starts[i]; j < starts[i + 1]; ++j) codes *= bins.columns[columns[j]].codes;
    for (int32_t j = starts[i]; j < starts[i + 1]; ++j) {
      const auto& [offset, bits, radix] = bins.columns[columns[j]];
      layout.digits.push_back({bins.data.data + offset, bits, weight});
      for (const int32_t feature : members[columns[j]]) {
        place(feature);
        if (!direct) add_recipes(layout.recipes, bins.features[feature], weight, radix, codes);
      }
      weight *= radix;
    }
    slot.cells = cells - slot.first_cell;
    layout.slots.push_back(slot);
  }

  const auto scanned = [&](const LaidFeature& laid) {
    return setup_.splits.columns == 1 && !input_.features.categorical[laid.feature];
  };
  const auto first = layout.features.begin();
  const auto rest = std::stable_partition(first, layout.features.end(), scanned);
  const auto shorts =
      std::stable_partition(first, rest, [](const auto& laid) { return laid.bins > kCellGroup; });
  LayoutCounts& counts = layout.counts;
  counts.scans = shorts - first, counts.short_scans = rest - shorts;
  for (const int32_t feature : two_byte) {
    place(feature);
    layout.two_byte_columns.push_back(bins.data.data +
                                      bins.columns[bins.features[feature].column].offset);
  }
  if (cells > INT32_MAX / 2) {
    throw ConfigError("The features have over a billion bins in all. Lower max_bin.");
  }
  counts.slots = layout.slots.size(), counts.row_bytes = row_bytes_for(counts.slots);
  counts.cells = cells, counts.features = features.size(), counts.two_byte = two_byte.size();
  return layout;
}

}  // namespace treemill
