// Cuts at the quantiles of one column's sample.
#pragma once
#include "common/binning/survey.hpp"

namespace treemill {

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

}  // namespace treemill
