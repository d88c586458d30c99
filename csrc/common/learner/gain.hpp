// What a leaf is worth, and the value that it takes.
#pragma once
#include "common/learner/node.hpp"

namespace treemill {

// One column's gradient and hessian sums over some rows.
template <class Real>
struct Moments {
  Real gradient, hessian;
  int32_t count = 0;  // Only path_smooth reads it.
};

// The share of a node's value that is its own. The rest is its parent's.
template <class Real>
TREEMILL_INLINE Real own_share(int32_t count, Real path_smooth) {
  return Real(count) / (Real(count) + path_smooth);
}

// The regularised loss within one node's bounds, in the precision of the split search.
template <class Real>
struct Judge {
  Real l1, l2, least_hessian, max_step, low, high;
  Real smooth = 0, parent = 0;
  int monotone;
  bool clips;  // Whether a value may be other than the Newton step.

  TREEMILL_INLINE Judge(const Setup& setup, double low, double high, int monotone = 0)
      : l1(setup.rules.lambda_l1),
        l2(setup.rules.lambda_l2),
        least_hessian(setup.least_hessian()),
        max_step(setup.rules.max_delta_step > 0 ? setup.rules.max_delta_step : kUnbounded),
        low(low),
        high(high),
        monotone(monotone),
        clips(setup.rules.max_delta_step > 0 || setup.any_monotone || setup.smooths_gains()) {}

  // Draws values towards that of `node`, whose sums are `total`, if path_smooth asks for it.
  TREEMILL_INLINE void smooth_towards(const Setup& setup, const Node& node, Moments<Real> total) {
    if (!clips || !setup.smooths_gains()) return;
    parent = node.depth ? Real(node.value) : value(total);
    smooth = setup.rules.path_smooth;
  }

  TREEMILL_INLINE Moments<Real> regularised(Moments<Real> sums) const {
    if (l1 > 0) sums.gradient -= clamped(sums.gradient, -l1, l1);
    return {sums.gradient, greater(sums.hessian, least_hessian) + l2, sums.count};
  }

  TREEMILL_INLINE Real bounded(Real value) const {
    return clamped(clamped(value, -max_step, max_step), low, high);
  }

  TREEMILL_INLINE Real value(Moments<Real> sums) const {
    const Moments<Real> own = regularised(sums);
    const Real step = -own.gradient / own.hessian;
    if (smooth == 0) return bounded(step);
    const Real share = own_share(sums.count, smooth);
    return bounded(clamped(step, -max_step, max_step) * share + parent * (1 - share));
  }

  // Twice the fall in the loss when the leaf takes its value.
  TREEMILL_INLINE Real worth(Moments<Real> sums) const {
    const Moments<Real> own = regularised(sums);
    if (!clips) return own.gradient * (own.gradient / own.hessian);
    const Real step = value(sums);
    return -(2 * own.gradient + own.hessian * step) * step;
  }

  // The worth of two children; minus infinity if their order breaks a monotone constraint.
  TREEMILL_INLINE Real worth(Moments<Real> left, Moments<Real> right) const {
    if (sizeof(Real) == 8 && !clips) {  // One division, where the products cannot overflow.
      const Moments<Real> a = regularised(left), b = regularised(right);
      return (a.gradient * a.gradient * b.hessian + b.gradient * b.gradient * a.hessian) /
             (a.hessian * b.hessian);
    }
    if (monotone && (value(right) - value(left)) * monotone < 0) return -Real(kUnbounded);
    return worth(left) + worth(right);
  }
};

// The best candidate so far within one feature. The lowest `order` wins a tie.
template <class Real>
struct Choice {
  Real worth = -Real(kUnbounded);
  int32_t order = INT32_MAX;

  TREEMILL_INLINE bool exists() const { return worth > -Real(kUnbounded); }
  TREEMILL_INLINE bool beats(const Choice& other) const {
    return worth > other.worth || (worth == other.worth && order < other.order);
  }
};

// A numeric candidate sends bins 1 to `bin` left, and the missing values either way.
TREEMILL_INLINE int32_t numeric_order(int32_t bin, bool missing_left) {
  return 2 * bin + !missing_left;
}

// The split for a chosen candidate, or none if it gains too little. The caller sets `bin`.
template <class Real>
TREEMILL_INLINE Split make_split(const Setup& setup, int32_t feature, Real gain, int32_t left_count,
                                 int32_t count) {
  Split split;
  if (!(double(gain) > setup.rules.min_gain_to_split)) return split;
  split.gain = gain, split.feature = feature;
  split.left_count = left_count, split.right_count = count - left_count;
  return split;
}

// Where the node has no missing values, later ones follow the majority.
TREEMILL_INLINE void set_threshold(Split& split, int32_t order, int32_t missing_count) {
  split.bin = order / 2;
  split.missing_left = missing_count ? order % 2 == 0 : split.left_count >= split.right_count;
}

// The integer sums over some rows, when splits are chosen on one column of gradients.
struct Sums {
  int64_t gradient, hessian;
  int32_t count;

  TREEMILL_INLINE Sums operator+(const Sums& b) const {
    return {gradient + b.gradient, hessian + b.hessian, count + b.count};
  }
  TREEMILL_INLINE Sums operator-(const Sums& b) const {
    return {gradient - b.gradient, hessian - b.hessian, count - b.count};
  }
};

// Weighs the thresholds of a numeric feature for one column of gradients: the common case, for
// which each backend has its own loop. It agrees bit for bit with search.hpp.
template <class Real>
struct ThresholdScan {
  Judge<Real> judge;
  Real gradient_step, hessian_step, min_hessian;
  int32_t min_count;
  Sums total, missing;
  Choice<Real> best;
  Sums best_left{};

  TREEMILL_INLINE ThresholdScan(const Setup& setup, const Node& node, const Judge<Real>& judge,
                                double gradient_step, double hessian_step, Sums total, Sums missing)
      : judge(judge),
        gradient_step(gradient_step),
        hessian_step(hessian_step),
        min_hessian(setup.rules.min_sum_hessian_in_leaf),
        min_count(setup.rules.min_data_in_leaf),
        total(total),
        missing(missing) {
    this->judge.smooth_towards(setup, node, moments(total));
  }

  TREEMILL_INLINE Moments<Real> moments(const Sums& sums) const {
    return {Real(sums.gradient) * gradient_step, Real(sums.hessian) * hessian_step, sums.count};
  }

  // Candidates must come in rising order.
  TREEMILL_INLINE void weigh(const Sums& left, int32_t order) {
    if (left.count < min_count || total.count - left.count < min_count) return;
    const Moments<Real> a = moments(left), b = moments(total - left);
    if (a.hessian < min_hessian || b.hessian < min_hessian) return;
    const Real worth = judge.worth(a, b);
    if (worth > best.worth) best = {worth, order}, best_left = left;
  }

  // `prefix` sums bins 0 to `bin`, which is not the feature's last.
  TREEMILL_INLINE void weigh_bin(int32_t bin, const Sums& prefix) {
    weigh(prefix, numeric_order(bin, true));
    if (missing.count) weigh(prefix - missing, numeric_order(bin, false));
  }

  TREEMILL_INLINE Split result(const Setup& setup, int32_t feature) const {
    if (!best.exists()) return {};
    const Real gain = best.worth - judge.worth(moments(total));
    Split split = make_split(setup, feature, gain, best_left.count, total.count);
    set_threshold(split, best.order, missing.count);
    if (judge.clips) {
      split.left_value = judge.value(moments(best_left));
      split.right_value = judge.value(moments(total - best_left));
    }
    return split;
  }
};

}  // namespace treemill
