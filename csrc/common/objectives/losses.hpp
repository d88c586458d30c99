// Each loss at one score: its derivatives for training, and its value for a metric.
#pragma once
#include "common/math.hpp"

namespace treemill {

enum class LossKind {
  kSquared,
  kAbsolute,
  kQuantile,
  kHuber,
  kPoisson,
  kGamma,
  kTweedie,
  kLogistic,
  kSoftmax,
  kBinaryError,  // The two errors are metrics only.
  kClassError,
};

enum class ScoreLink { kIdentity, kSigmoid, kExp };

struct Loss {
  LossKind kind;
  ScoreLink link;  // From a score to the prediction that the first four kinds measure, as metrics.
  double alpha, variance_power, poisson_max_delta_step, positive_weight;
};

struct Derivatives {
  float gradient, hessian;
};

constexpr bool has_unit_hessian(LossKind kind) { return kind <= LossKind::kHuber; }

// Free of branches, so that the CPU's loops vectorise.
template <LossKind kKind>
TREEMILL_INLINE Derivatives derivatives(const Loss& loss, float score, float label) {
  const float error = score - label, alpha = float(loss.alpha);
  if constexpr (kKind == LossKind::kSquared) {
    return {error, 1};
  } else if constexpr (kKind == LossKind::kAbsolute) {
    return {error > 0 ? 1.f : error < 0 ? -1.f : 0.f, 1};
  } else if constexpr (kKind == LossKind::kQuantile) {
    return {error >= 0 ? 1 - alpha : -alpha, 1};
  } else if constexpr (kKind == LossKind::kHuber) {
    return {clamped(error, -alpha, alpha), 1};
  } else if constexpr (kKind == LossKind::kPoisson) {
    return {exact_exp(score) - label, exact_exp(score + float(loss.poisson_max_delta_step))};
  } else if constexpr (kKind == LossKind::kGamma) {
    const float ratio = label * exact_exp(-score);
    return {1 - ratio, ratio};
  } else if constexpr (kKind == LossKind::kTweedie) {
    const float low = float(1 - loss.variance_power), high = float(2 - loss.variance_power);
    const float falling = label * exact_exp(low * score), rising = exact_exp(high * score);
    return {rising - falling, high * rising - low * falling};
  } else {
    static_assert(kKind == LossKind::kLogistic);
    // The chance of each class is computed apart: 1 - p would lose a confident row's digits.
    const bool positive = label > 0;
    const float odds = exact_exp(positive ? score : -score), wrong = 1 / (1 + odds);
    const float weight = positive ? float(loss.positive_weight) : 1.f;
    return {(positive ? -wrong : wrong) * weight, odds * wrong * wrong * weight};
  }
}

// For every kind but the two that need all of a row's scores.
TREEMILL_INLINE double loss_value(const Loss& loss, float score, double label) {
  const float prediction = loss.link == ScoreLink::kIdentity  ? score
                           : loss.link == ScoreLink::kSigmoid ? sigmoid(score)
                                                              : exact_exp(score);
  const double error = prediction - label, distance = error < 0 ? -error : error;
  switch (loss.kind) {
    case LossKind::kSquared:
      return error * error;
    case LossKind::kAbsolute:
      return distance;
    case LossKind::kQuantile:
      return distance * (error > 0 ? 1 - loss.alpha : loss.alpha);
    case LossKind::kHuber:
      return distance <= loss.alpha ? error * error / 2 : loss.alpha * (distance - loss.alpha / 2);
    case LossKind::kPoisson:
      return exact_exp(score) - label * score;
    case LossKind::kGamma:
      return label * exact_exp(-score) + score;
    case LossKind::kTweedie: {
      const double low = 1 - loss.variance_power, high = 2 - loss.variance_power;
      const double falling = low == 0 ? score : exact_exp(float(low * score)) / low;
      return exact_exp(float(high * score)) / high - label * falling;
    }
    case LossKind::kLogistic: {
      const float against = label > 0 ? -score : score;
      return greater(against, 0.f) + exact_log(1. + exact_exp(lesser(against, -against)));
    }
    default:
      return (score > 0) != (label > 0);
  }
}

}  // namespace treemill
