// The split search for any feature and any number of gradient columns.
//
// Bins are put in an order (their own, or by score for categories) and summed into prefixes, so
// that every candidate's left side is a difference of two prefixes. A Team shares the work: one
// thread on the CPU, a block on the GPU. It has `rank`, `size`, `sync()`, `best(choice)`,
// `sort(order, count, before)` and `prefixes(prefix, lines, length, term)`.
#pragma once
#include "common/learner/gain.hpp"
#include "common/learner/quantize.hpp"

namespace treemill {

struct SearchScratch {
  int64_t* prefix;  // (planes + 1, bins + 1); the last line counts rows.
  double* keys;
  int32_t* order;

  TREEMILL_INLINE static int64_t words(int32_t planes, int32_t bins) {
    return int64_t{planes + 1} * (bins + 1) + bins + 1 + (bins + 1) / 2;
  }
  TREEMILL_INLINE SearchScratch(int64_t* memory, int32_t planes, int32_t bins)
      : prefix(memory),
        keys(reinterpret_cast<double*>(prefix + int64_t{planes + 1} * (bins + 1))),
        order(reinterpret_cast<int32_t*>(keys + bins + 1)) {}
};

// `histogram(line, bin)` gives a plane's sum, or the count for the line after the last plane.
template <class Real, class Team, class Histogram>
class FeatureSearch {
 public:
  TREEMILL_INLINE FeatureSearch(const Setup& setup, const Plane* planes, const Node& node,
                                int32_t feature, Team team, Histogram histogram, int64_t* scratch)
      : setup_(setup),
        planes_(planes),
        node_(node),
        judge_(setup, node.low, node.high, setup.info[feature].monotone),
        feature_(feature),
        bins_(setup.info[feature].view.coding.bins),
        counts_(setup.splits.size()),
        team_(team),
        histogram_(histogram),
        scratch_(scratch, counts_, bins_) {}

  // Every member gets the split. A categorical one lists its left bins in `categories`.
  TREEMILL_INLINE Split run(uint16_t* categories) {
    const bool categorical = setup_.info[feature_].categorical;
    const Mode mode = !categorical                                  ? kThreshold
                      : bins_ - 1 <= setup_.rules.max_cat_to_onehot ? kOneVersusRest
                                                                    : kManyVersusMany;
    if (mode == kManyVersusMany) sort_categories();
    return search(mode, categories);
  }

  // For a feature that is known to be numeric. It uses no scratch but the prefixes.
  TREEMILL_INLINE Split run_numeric() { return search(kThreshold, nullptr); }

 private:
  enum Mode { kThreshold, kOneVersusRest, kManyVersusMany };

  TREEMILL_INLINE Split search(Mode mode, uint16_t* categories) {
    team_.prefixes(scratch_.prefix, counts_ + 1, bins_, [&](int32_t line, int32_t place) {
      return histogram_(line, mode == kManyVersusMany ? scratch_.order[place] : place);
    });
    judge_.smooth_towards(setup_, node_, inside(0, {0, bins_}));
    Judge<Real> children = judge_;
    if (mode == kManyVersusMany) {
      children.l2 += Real(setup_.rules.cat_l2);
      mark_groups();
    }
    Choice<Real> best;
    const int32_t candidates = mode == kThreshold       ? 2 * (bins_ - 1)
                               : mode == kOneVersusRest ? bins_
                                                        : 2 * longest_;
    const int32_t drawn = setup_.rules.extra_trees ? draw_candidate(mode) : 0;
    // Even orders first: most nodes have no missing values, and so no odd ones.
    for (int32_t parity = 0; parity < 2; ++parity) {
      for (int32_t order = 2 * team_.rank + parity; order < candidates; order += 2 * team_.size) {
        if (!is_candidate(mode, order, drawn)) continue;
        const Choice<Real> choice{worth(children, range(mode, order)), order};
        if (choice.beats(best)) best = choice;
      }
    }
    best = team_.best(best);
    return best.exists() ? finish(mode, best, categories) : Split{};
  }

  struct Range {
    int32_t from, to;
  };

  TREEMILL_INLINE int64_t sum(int32_t line, Range range) const {
    const int64_t* prefix = scratch_.prefix + int64_t{line} * (bins_ + 1);
    return prefix[range.to] - prefix[range.from];
  }

  TREEMILL_INLINE int32_t count(Range range) const { return sum(counts_, range); }

  // `sum_of(line)` gives the integer sums.
  template <class Number, class SumOf>
  TREEMILL_INLINE Moments<Number> moments(int32_t column, const SumOf& sum_of) const {
    const int32_t plane = setup_.splits.gradient_plane(column);
    return {Number(sum_of(plane)) * Number(planes_[plane].step),
            setup_.splits.unit() ? Number(sum_of(counts_))
                                 : Number(sum_of(plane + 1)) * Number(planes_[plane + 1].step),
            int32_t(sum_of(counts_))};
  }

  TREEMILL_INLINE Moments<Real> inside(int32_t column, Range range) const {
    return moments<Real>(column, [&](int32_t line) { return sum(line, range); });
  }

  TREEMILL_INLINE Moments<Real> outside(int32_t column, Range range) const {
    return moments<Real>(column,
                         [&](int32_t line) { return sum(line, {0, bins_}) - sum(line, range); });
  }

  // Many-versus-many candidates take 1 to `longest_` categories from the front, then the back.
  TREEMILL_INLINE Range range(Mode mode, int32_t order) const {
    if (mode == kThreshold) return {order % 2, order / 2 + 1};
    if (mode == kOneVersusRest) return {order, order + 1};
    return order < longest_ ? Range{0, order + 1}
                            : Range{common_ - (order - longest_ + 1), common_};
  }

  // For extra_trees: a threshold's bin, a category's, or how many more than one to take.
  TREEMILL_INLINE int32_t draw_candidate(Mode mode) const {
    if (mode == kOneVersusRest) return 1 + drawn_choice(node_, feature_, bins_ - 1);
    if (mode == kManyVersusMany) return drawn_choice(node_, feature_, longest_);
    int32_t first = 1, last = 0;
    for (int32_t step = 1 << 15; step; step /= 2) {
      if (first + step < bins_ && !count({1, first + step})) first += step;
      if (last + step < bins_ && count({last + step, bins_})) last += step;
    }
    return drawn_threshold(node_, feature_, first, last, count({0, 1}) > 0);
  }

  TREEMILL_INLINE bool is_candidate(Mode mode, int32_t order, int32_t drawn) const {
    const bool any = !setup_.rules.extra_trees;
    if (mode == kThreshold) {
      return (any ? count({order / 2, order / 2 + 1}) > 0 : order / 2 == drawn) &&
             (order % 2 == 0 || count({0, 1}) > 0);
    }
    if (mode == kOneVersusRest) return any ? order > 0 : order == drawn;
    return scratch_.keys[order] != 0 && (any || order == drawn || order == longest_ + drawn);
  }

  TREEMILL_INLINE Real worth(const Judge<Real>& judge, Range left) const {
    const int32_t smaller = lesser(count(left), count({0, bins_}) - count(left));
    if (smaller < setup_.rules.min_data_in_leaf) return -Real(kUnbounded);
    Real total = 0, left_hessian = 0, right_hessian = 0;
    for (int32_t column = 0; column < setup_.splits.columns; ++column) {
      const Moments<Real> a = inside(column, left), b = outside(column, left);
      total += judge.worth(a, b);
      left_hessian += a.hessian, right_hessian += b.hessian;
    }
    const Real least = Real(setup_.rules.min_sum_hessian_in_leaf) * Real(setup_.splits.columns);
    return lesser(left_hessian, right_hessian) < least ? -Real(kUnbounded) : total;
  }

  // Missing values and rare categories always go right.
  TREEMILL_INLINE bool is_common(int32_t bin) const {
    return bin > 0 && double(histogram_(counts_, bin)) >= greater(setup_.rules.cat_smooth, 1.);
  }

  TREEMILL_INLINE Moments<double> smoothed(int32_t column, int32_t bin) const {
    const auto sums = moments<double>(column, [&](int32_t line) { return histogram_(line, bin); });
    return {sums.gradient, greater(sums.hessian + setup_.rules.cat_smooth, 1e-15)};
  }

  // Of several columns, the one that the categories tell most about gives their order.
  TREEMILL_INLINE int32_t leading_column() {
    const int32_t columns = setup_.splits.columns;
    if (columns == 1) return 0;
    Choice<double> best;
    for (int32_t column = team_.rank; column < columns; column += team_.size) {
      double apart = 0, gradient = 0, hessian = 1e-15;
      for (int32_t bin = 1; bin < bins_; ++bin) {
        if (!is_common(bin)) continue;
        const Moments<double> sums = smoothed(column, bin);
        apart += sums.gradient * sums.gradient / sums.hessian;
        gradient += sums.gradient, hessian += sums.hessian;
      }
      const Choice<double> choice{apart - gradient * gradient / hessian, column};
      if (choice.beats(best)) best = choice;
    }
    return lesser(team_.best(best).order, columns - 1);
  }

  TREEMILL_INLINE void sort_categories() {
    const int32_t column = leading_column();
    double* const keys = scratch_.keys;
    for (int32_t bin = team_.rank; bin < bins_; bin += team_.size) {
      const Moments<double> sums = smoothed(column, bin);
      keys[bin] = is_common(bin) ? sums.gradient / sums.hessian : kUnbounded;
      scratch_.order[bin] = bin;
    }
    team_.sort(scratch_.order, bins_, [keys](int32_t a, int32_t b) {
      return keys[a] < keys[b] || (keys[a] == keys[b] && a < b);
    });
    for (int32_t step = 1 << 16; step; step /= 2) {
      if (common_ + step <= bins_ && keys[scratch_.order[common_ + step - 1]] < kUnbounded) {
        common_ += step;
      }
    }
    longest_ = lesser(setup_.category_limit, (common_ + 1) / 2);
  }

  // Each candidate adds min_data_per_group rows to the last. The marks take the keys' place.
  TREEMILL_INLINE void mark_groups() {
    const GrowthRules& rules = setup_.rules;
    for (int32_t end = team_.rank; end < 2; end += team_.size) {
      for (int32_t taken = 0, order = end * longest_; order < (end + 1) * longest_; ++order) {
        const int32_t left = count(range(kManyVersusMany, order));
        const bool marked = left >= rules.min_data_in_leaf &&
                            left - taken >= rules.min_data_per_group &&
                            count({0, bins_}) - left >= rules.min_data_per_group;
        scratch_.keys[order] = marked;
        if (marked) taken = left;
      }
    }
    team_.sync();
  }

  TREEMILL_INLINE Split finish(Mode mode, Choice<Real> best, uint16_t* categories) const {
    const Range left = range(mode, best.order), all{0, bins_};
    Real unsplit = 0;
    for (int32_t column = 0; column < setup_.splits.columns; ++column) {
      unsplit += judge_.worth(inside(column, all));
    }
    Split split = make_split(setup_, feature_, best.worth - unsplit, count(left), count(all));
    if (judge_.clips) {
      split.left_value = judge_.value(inside(0, left));
      split.right_value = judge_.value(outside(0, left));
    }
    if (mode == kThreshold) {
      set_threshold(split, best.order, count({0, 1}));
      return split;
    }
    split.bin = left.to - left.from;
    for (int32_t i = team_.rank; i < split.bin; i += team_.size) {
      categories[i] = mode == kOneVersusRest ? left.from : scratch_.order[left.from + i];
    }
    return split;
  }

  const Setup& setup_;
  const Plane* planes_;
  const Node& node_;
  Judge<Real> judge_;
  int32_t feature_, bins_, counts_;
  int32_t common_ = 0, longest_ = 0;
  Team team_;
  Histogram histogram_;
  SearchScratch scratch_;
};

}  // namespace treemill
