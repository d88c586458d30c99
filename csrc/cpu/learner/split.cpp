#include "cpu/learner/split.hpp"

#include <algorithm>

#include "common/learner/search.hpp"
#include "common/threads.hpp"

namespace treemill {
namespace {

struct Alone {
  static constexpr int32_t rank = 0, size = 1;

  void sync() const {}

  template <class Real>
  Choice<Real> best(Choice<Real> choice) const {
    return choice;
  }

  template <class Before>
  void sort(int32_t* order, int32_t count, Before before) const {
    std::sort(order, order + count, before);
  }

  template <class Term>
  void prefixes(int64_t* prefix, int32_t lines, int32_t length, const Term& term) const {
    for (int32_t line = 0; line < lines; ++line) {
      int64_t sum = *prefix++ = 0;
      for (int32_t place = 0; place < length; ++place) *prefix++ = sum += term(line, place);
    }
  }
};

template <class Real>
Split scan_thresholds(const TreeState& tree, const Node& node, const LaidFeature& laid,
                      const int64_t* gradients) {
  const bool unit = tree.setup.splits.unit();
  const int64_t* hessians = gradients + tree.layout.counts.cells;  // The counts, if `unit`.
  const int64_t* counts = unit ? hessians : hessians + tree.layout.counts.cells;
  const auto cell = [&](int32_t bin) {
    return Sums{gradients[bin], hessians[bin], int32_t(counts[bin])};
  };
  Sums total{}, prefix{};
  for (int32_t bin = 0; bin < laid.bins; ++bin) total = total + cell(bin);
  ThresholdScan<Real> scan(tree.setup, node, {tree.setup, node.low, node.high, laid.monotone},
                           tree.planes[0].step, unit ? 1 : tree.planes[1].step, total, cell(0));
  if (tree.setup.rules.extra_trees) {
    int32_t first = 1, last = laid.bins - 1;
    while (last && !counts[last]) --last;
    while (first < last && !counts[first]) ++first;
    const int32_t drawn = drawn_threshold(node, laid.feature, first, last, counts[0] > 0);
    for (int32_t bin = 0; bin <= drawn; ++bin) prefix = prefix + cell(bin);
    if (drawn >= 0) scan.weigh_bin(drawn, prefix);
    return scan.result(tree.setup, laid.feature);
  }
  for (int32_t bin = 0; bin + 1 < laid.bins; ++bin) {
    if (!counts[bin]) continue;
    prefix = prefix + cell(bin);
    scan.weigh_bin(bin, prefix);
  }
  return scan.result(tree.setup, laid.feature);
}

TREEMILL_VECTORIZED void subtract(int64_t* __restrict parent, const int64_t* __restrict child,
                                  int64_t lines, int64_t stride, int32_t bins) {
  for (int64_t at = 0; at < lines * stride; at += stride) {
    for (int32_t bin = 0; bin < bins; ++bin) parent[at + bin] -= child[at + bin];
  }
}

}  // namespace

template <class Real>
Split SplitFinder::search(const Search& wanted, int32_t laid_index, Worker& worker) const {
  const LayoutCounts& counts = tree_.layout.counts;
  const LaidFeature& laid = tree_.layout.features[laid_index];
  const Node& node = tree_.nodes[wanted.node];
  const int64_t* sums = wanted.histogram->data() + laid.first_cell;
  if (laid_index < counts.scans + counts.short_scans) {
    return scan_thresholds<Real>(tree_, node, laid, sums);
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
  for (Worker& worker : workers_) worker.best[0] = worker.best[1] = {};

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
            !may_use(setup, tree_.nodes.data(), node, laid.feature, place)) {
          continue;
        }
        const Split split = setup.rules.float32_gain ? search<float>(both[side], index, worker)
                                                     : search<double>(both[side], index, worker);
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
