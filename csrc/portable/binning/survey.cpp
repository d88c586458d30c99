#include "common/binning/survey.hpp"

#include <bit>

#include "common/binning/sorted_keys.hpp"
#include "portable/loops.hpp"

namespace treemill {
namespace {

void write_cuts(const uint32_t* sorted, int32_t slots, Span<const int64_t> columns, int32_t max_bin,
                float* all_cuts) {
  // Divisions take different paths, so each gets a warp to itself, and the CPU gets enough tasks.
  constexpr int64_t kSpacing = 32;
  for_each(columns.size * kSpacing, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    if (index % kSpacing) return;
    const SortedKeys all{sorted + columns[index / kSpacing] * slots, slots};
    const int32_t missing = all.keys[0] ? 0 : all.run_edge(0, 1) + 1;
    const SortedKeys present{all.keys + missing, slots - missing};
    float* const cuts = all_cuts + index / kSpacing * (max_bin - 1);
    const int32_t bins = present.count ? present.divide(max_bin, cuts) : 1;
    for (int32_t cut = bins - 1; cut < max_bin - 1; ++cut) cuts[cut] = kMissing;
  });
}

void list_entries(DistinctSets sets, int64_t slots, uint32_t* count, DistinctValues::Entry* list) {
  for_each(slots, [=] TREEMILL_HOST_DEVICE(int64_t slot) {
    const uint32_t column = slot >> sets.first.capacity_bits;
    const uint64_t held = sets.first.slots[slot];
    if (held == 0 || sets[column].overflowed()) return;
    list[increment(count)] = {column, uint32_t(held >> 32), uint32_t(held)};
  });
}

}  // namespace

DistinctValues::DistinctValues(int64_t width, int32_t limit) : status_(width) {
  const int32_t capacity_bits = std::bit_width(uint32_t(limit)) + 1;
  slots_ = Buffer<uint64_t>(width << capacity_bits);
  slots_.zero();
  status_.zero();
  sets_ = {{slots_.data(), status_.data(), capacity_bits, uint32_t(limit)}};
}

void DistinctValues::add(const Batch& batch) {
  if (batch.width() != status_.size()) throw DataError("The number of columns has changed.");
  find_distinct(batch, sets_);
}

std::vector<DistinctValues::Entry> DistinctValues::entries() const {
  int64_t total = 0;
  for (const SetStatus& set : status()) total += set.size <= sets_.first.limit ? set.size : 0;
  if (total == 0) return {};
  const Buffer<Entry> list(total);
  const Buffer<uint32_t> count(std::vector<uint32_t>{0});
  list_entries(sets_, slots_.size(), count.data(), list.data());
  return list.download(total);
}

std::vector<float> quantile_cuts(Span<uint32_t> keys, int64_t slots,
                                 const std::vector<int64_t>& columns, int32_t max_bin) {
  sort_columns(keys, slots, columns);
  const Buffer<int64_t> chosen(columns);
  const Buffer<float> cuts(chosen.size() * (max_bin - 1));
  write_cuts(keys.data, slots, chosen.span(), max_bin, cuts.data());
  return cuts.download(cuts.size());
}

}  // namespace treemill
