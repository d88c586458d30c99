// The accelerated failure time model: log(time) = score + scale * z, where z has a standard
// distribution, and a row's time is known only to lie between two bounds.
#pragma once
#include <limits>

#include "common/math.hpp"

namespace treemill {

enum class Noise { kNormal, kLogistic, kExtreme };
constexpr const char* kNoiseNames[] = {"normal", "logistic", "extreme"};

// The negative log-likelihood of a row, and its derivatives by the score.
struct Likelihood {
  double value, gradient, hessian;
};

struct Lifetimes {
  Noise noise;
  double scale;

  // A lower bound of 0 or NaN is open, as is an upper bound of infinity or NaN.
  TREEMILL_INLINE Likelihood of(float score, float lower, float upper) const {
    const bool has_low = lower > 0, has_high = upper < std::numeric_limits<float>::infinity();
    const double low = has_low ? standard(lower, score) : 0;
    const double high = has_high ? standard(upper, score) : 0;
    if (!has_low && !has_high) return {0, 0, 0};
    if (has_low && has_high && high - low < 1e-4) {  // The difference would lose its digits.
      const double z = (low + high) / 2, width = high > low ? high - low : 1 / (scale * lower);
      return {-log_density(z) - exact_log(width), -slope(z) / scale, bend(z) / (scale * scale)};
    }
    const double log_chance = !has_low         ? log_below(high)
                              : !has_high      ? log_above(low)
                              : low + high > 0 ? log_difference(log_above(low), log_above(high))
                                               : log_difference(log_below(high), log_below(low));
    const double at_low = has_low ? precise_exp(log_density(low) - log_chance) : 0;
    const double at_high = has_high ? precise_exp(log_density(high) - log_chance) : 0;
    const double pull = at_high - at_low;
    return {-log_chance, pull / scale,
            (pull * pull + slope(high) * at_high - slope(low) * at_low) / (scale * scale)};
  }

 private:
  TREEMILL_INLINE double standard(float time, float score) const {
    return (exact_log(time) - score) / scale;
  }

  // exp(z), continued along its tangent, so that a far outlier cannot overflow a gradient.
  static constexpr double kSteepest = 12;
  TREEMILL_INLINE static double hazard(double z) { return precise_exp(lesser(z, kSteepest)); }
  TREEMILL_INLINE static double summed_hazard(double z) {
    return hazard(z) * (1 + greater(z - kSteepest, 0.));
  }

  TREEMILL_INLINE static double softplus(double z) {
    return greater(z, 0.) + exact_log(1 + precise_exp(lesser(z, -z)));
  }
  TREEMILL_INLINE static double log_difference(double large, double small) {
    return large + exact_log(greater(1 - precise_exp(small - large), 1e-300));
  }

  TREEMILL_INLINE double log_density(double z) const {
    if (noise == Noise::kNormal) return -z * z / 2 - 0.9189385332046727;
    if (noise == Noise::kLogistic) return z - 2 * softplus(z);
    return lesser(z, kSteepest) - summed_hazard(z);
  }

  // The first two derivatives of -log_density.
  TREEMILL_INLINE double slope(double z) const {
    if (noise == Noise::kNormal) return z;
    if (noise == Noise::kLogistic) return 1 - 2 / (1 + precise_exp(z));
    return hazard(z) - (z < kSteepest);
  }
  TREEMILL_INLINE double bend(double z) const {
    if (noise == Noise::kNormal) return 1;
    return noise == Noise::kLogistic ? 2 * precise_exp(log_density(z)) : hazard(z);
  }

  TREEMILL_INLINE double log_above(double z) const {
    if (noise != Noise::kNormal)
      return noise == Noise::kLogistic ? -softplus(z) : -summed_hazard(z);
    const double size = greater(z, -z);
    double term = 0;
    if (size < 3) {  // The power series of the area from 0, over the density.
      for (int odd = 61; odd > 1; odd -= 2) term = (1 + term) * z * z / odd;
      return exact_log(0.5 - precise_exp(log_density(z)) * z * (1 + term));
    }
    for (int n = 30; n > 0; --n) term = n / (size + term);  // Laplace's continued fraction
    const double log_tail = log_density(size) - exact_log(size + term);
    return z > 0 ? log_tail : log_difference(0, log_tail);
  }

  TREEMILL_INLINE double log_below(double z) const {
    if (noise != Noise::kExtreme) return log_above(-z);
    return z < -kSteepest ? z - hazard(z) / 2 : log_difference(0, log_above(z));
  }
};

}  // namespace treemill
