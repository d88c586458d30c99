#include "common/binning/survey.hpp"

#include <bit>

#include "portable/loops.hpp"

namespace treemill {
namespace {

constexpr int64_t kShareUnit = 256;  // A bin's share of the sample is in fractions of a row.

// One column's present values, sorted.
struct SortedKeys {
  const uint32_t* keys;
  int32_t count;

  // The furthest index in `direction` that holds the same key. Most runs are short, so it gallops.
  TREEMILL_INLINE int32_t run_edge(int32_t at, int32_t direction) const {
    const uint32_t key = keys[at];
    int32_t step = 1;
    for (; holds(at + direction * step, key); step *= 2) at += direction * step;
    for (step /= 2; step; step /= 2) at += holds(at + direction * step, key) ? direction * step : 0;
    return at;
  }

  TREEMILL_INLINE bool holds(int32_t at, uint32_t key) const {
    return at >= 0 && at < count && keys[at] == key;
  }

  // Ends each bin at the change of value nearest to its share, but gives a value that fills a
  // share a bin of its own. Returns the number of bins, or more than `max_bin`.
  TREEMILL_HOST_DEVICE int32_t divide(int64_t share, int32_t max_bin, float* cuts) const {
    int32_t start = 0;
    for (int32_t bin = 0; bin < max_bin; ++bin) {
      const int32_t size = (bin + 1) * share / kShareUnit - bin * share / kShareUnit;
      const int32_t goal = lesser(start + size, count);
      const int32_t before = run_edge(goal - 1, -1), after = run_edge(goal - 1, 1) + 1;
      const bool stop_short = after - before >= size || after - goal > goal - before;
      start = before > start && stop_short ? before : after;
      if (start == count) return bin + 1;
      if (bin + 1 < max_bin) cuts[bin] = cut_between(keys[start - 1], keys[start]);
    }
    return max_bin + 1;
  }

  // Repeated values leave bins over, so this bisects for a share that just uses them all.
  TREEMILL_HOST_DEVICE int32_t divide(int32_t max_bin, float* cuts) const {
    int64_t too_small = kShareUnit - 1, enough = count * kShareUnit;
    int64_t share = greater(kShareUnit, ceil_div(enough, max_bin));
    while (enough - too_small > 1 + enough / 1024) {
      const int32_t bins = divide(share, max_bin, cuts);
      if (bins == max_bin) return bins;
      (bins < max_bin ? enough : too_small) = share;
      share = lesser(2 * share, (too_small + enough) / 2);
    }
    return divide(enough, max_bin, cuts);
  }
};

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
