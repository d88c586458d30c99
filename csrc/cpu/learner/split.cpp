#include "cpu/learner/split.hpp"

#include <algorithm>
#include <numeric>

#include "common/learner/search.hpp"
#include "common/threads.hpp"
#include "cpu/learner/alone.hpp"

namespace treemill {
namespace {

// One feature's cells, for one column of gradients.
struct Cells {
  const int64_t *gradients, *hessians, *counts;  // With unit hessians the last two are the same.

  Cells(const TreeState& tree, const int64_t* first)
      : gradients(first),
        hessians(first + tree.layout.counts.cells),
        counts(hessians + (tree.setup.splits.unit() ? 0 : tree.layout.counts.cells)) {}

  Sums operator[](int32_t bin) const {
    return {gradients[bin], hessians[bin], int32_t(counts[bin])};
  }
};

TREEMILL_VECTORIZED Sums sum_of(const Cells cells, int32_t bins) {
  int64_t gradient = 0, hessian = 0, count = 0;
  for (int32_t bin = 0; bin < bins; ++bin) {
    gradient += cells.gradients[bin], hessian += cells.hessians[bin], count += cells.counts[bin];
  }
  return {gradient, hessian, int32_t(count)};
}

template <class Real>
Split scan_thresholds(const TreeState& tree, const Node& node, const LaidFeature& laid,
                      const Cells cells, const Sums& total) {
  const Setup& setup = tree.setup;
  ThresholdScan<Real> scan(setup, node, {setup, node.low, node.high, laid.monotone},
                           tree.planes[0].step, setup.splits.unit() ? 1 : tree.planes[1].step,
                           total, cells[0]);
  if (setup.rules.extra_trees) {
    int32_t first = 1, last = laid.bins - 1;
    while (last && !cells.counts[last]) --last;
    while (first < last && !cells.counts[first]) ++first;
    const int32_t drawn = drawn_threshold(node, laid.feature, first, last, cells.counts[0] > 0);
    if (drawn >= 0) scan.weigh_bin(drawn, sum_of(cells, drawn + 1));
    return scan.result(setup, laid.feature);
  }
  // In a small node no branch predictor could guess which bins are empty, so they are listed first.
  uint8_t filled[256];
  int32_t count = 0;
  for (int32_t bin = 0; bin + 1 < laid.bins; ++bin)
    filled[count] = bin, count += cells.counts[bin] != 0;
  Sums prefix{};
  for (int32_t i = 0; i < count; ++i) {
    prefix = prefix + cells[filled[i]];
    scan.weigh_bin(filled[i], prefix);
  }
  return scan.result(setup, laid.feature);
}

// Gives each item the place that `shuffled` does. A pass at a time, the loop vectorises.
TREEMILL_VECTORIZED void shuffle_all(uint64_t key, std::vector<uint32_t>& places) {
  const uint32_t count = places.size();
  std::iota(places.begin(), places.end(), 0);
  for (int pass = 0; pass < kShufflePasses; ++pass) {
    const uint64_t pass_key = draw(key, pass);
    for (uint32_t& place : places) place = swapped_or_not(pass_key, place, count);
  }
}

TREEMILL_VECTORIZED void subtract(int64_t* __restrict parent, const int64_t* __restrict child,
                                  int64_t lines, int64_t stride, int32_t bins) {
  for (int64_t at = 0; at < lines * stride; at += stride) {
    for (int32_t bin = 0; bin < bins; ++bin) parent[at + bin] -= child[at + bin];
  }
}

}  // namespace

template <class Real>
Split SplitFinder::search(const Search& wanted, int side, int32_t laid_index,
                          Worker& worker) const {
  const LayoutCounts& counts = tree_.layout.counts;
  const LaidFeature& laid = tree_.layout.features[laid_index];
  const Node& node = tree_.nodes[wanted.node];
  const int64_t* sums = wanted.histogram->data() + laid.first_cell;
  if (laid_index < counts.scans + counts.short_scans) {
    // Every feature has the same total.
    std::optional<Sums>& total = worker.totals[side];
    if (!total) total = sum_of({tree_, sums}, laid.bins);
    return scan_thresholds<Real>(tree_, node, laid, {tree_, sums}, *total);
  }
  const size_t words = SearchScratch::words(tree_.planes.size(), laid.bins);
  worker.scratch.resize(greater(worker.scratch.size(), words));
  worker.categories.resize(tree_.setup.category_limit);
  const auto histogram = [sums, cells = int64_t{counts.cells}](int32_t line, int32_t bin) {
    return sums[line * cells + bin];
  };
  return FeatureSearch<Real, Alone, decltype(histogram)>(tree_.setup, tree_.planes.data(), node,
                                                         laid.feature, {}, histogram,
                                                         worker.scratch.data())
      .run(worker.categories.data());
}

void SplitFinder::find(Search smaller, Search larger) {
  const Setup& setup = tree_.setup;
  const Search both[2] = {smaller, larger};
  const int sides = larger.histogram ? 2 : 1;
  workers_.resize(thread_count());
  for (Worker& worker : workers_) {
    worker.best[0] = worker.best[1] = {};
    worker.totals[0] = worker.totals[1] = std::nullopt;
  }
  for (int side = 0; side < sides && setup.node_features < setup.tree_features; ++side) {
    node_places_[side].resize(setup.tree_features);
    shuffle_all(node_feature_key(tree_.nodes[both[side].node]), node_places_[side]);
  }

  parallel_ranges(tree_.layout.counts.features, 1, [&](int64_t begin, int64_t end, int thread) {
    Worker& worker = workers_[thread];
    for (int64_t index = begin; index < end; ++index) {
      const LaidFeature& laid = tree_.layout.features[index];
      const int32_t place = tree_.places[laid.feature];
      if (place >= setup.tree_features) continue;
      if (larger.histogram) {
        subtract(larger.histogram->data() + laid.first_cell,
                 smaller.histogram->data() + laid.first_cell, tree_.planes.size() + 1,
                 tree_.layout.counts.cells, laid.bins);
      }
      for (int side = 0; side < sides; ++side) {
        const Node& node = tree_.nodes[both[side].node];
        if (!can_split(setup, node.depth, node.count) ||
            (!node_places_[side].empty() &&
             int32_t(node_places_[side][place]) >= setup.node_features) ||
            !fits_interactions(setup, tree_.nodes.data(), node, laid.feature)) {
          continue;
        }
        const Split split = setup.rules.float32_gain
                                ? search<float>(both[side], side, index, worker)
                                : search<double>(both[side], side, index, worker);
        if (!split.beats(worker.best[side])) continue;
        worker.best[side] = split;
        worker.best_categories[side].swap(worker.categories);
      }
    }
  });

  categories_.resize(greater(categories_.size(), tree_.nodes.size()));
  for (int side = 0; side < sides; ++side) {
    Split& best = tree_.nodes[both[side].node].split;
    for (Worker& worker : workers_) {
      if (!worker.best[side].beats(best)) continue;
      best = worker.best[side];
      categories_[both[side].node].swap(worker.best_categories[side]);
    }
  }
}

}  // namespace treemill
