// The losses of one score and one label. To add one, write its struct and list it in PointLosses:
// both devices' gradients, the metric and the binding follow from that.
//
//   kName         what Python calls it
//   kUnitHessian  whether every hessian is 1, so that none need be stored
//   derivatives   for training; free of branches, so that the CPU's loops vectorise
//   value         for the metric
#pragma once
#include "common/link.hpp"

namespace treemill {

struct Loss {
  // Besides the positions in PointLosses, the kinds that need all of a row's scores.
  static constexpr int32_t kSoftmax = -1, kClassError = -2, kClassBrier = -3;

  int32_t kind;
  Link link;         // The model's. A loss that can judge any model measures through it.
  double parameter;  // The setting that the loss reads, if it has one.

  TREEMILL_INLINE double error(float score, double label) const {
    return linked(link, score) - label;
  }
  TREEMILL_INLINE double distance(float score, double label) const {
    const double signed_error = error(score, label);
    return signed_error < 0 ? -signed_error : signed_error;
  }
};

struct Derivatives {
  float gradient, hessian;
};

struct SquaredLoss {
  static constexpr const char* kName = "l2";
  static constexpr bool kUnitHessian = true;

  TREEMILL_INLINE static Derivatives derivatives(const Loss&, float score, float label) {
    return {score - label, 1};
  }
  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    const double error = loss.error(score, label);
    return error * error;
  }
};

struct AbsoluteLoss {
  static constexpr const char* kName = "l1";
  static constexpr bool kUnitHessian = true;

  TREEMILL_INLINE static Derivatives derivatives(const Loss&, float score, float label) {
    const float error = score - label;
    return {error > 0 ? 1.f : error < 0 ? -1.f : 0.f, 1};
  }
  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    return loss.distance(score, label);
  }
};

// The parameter is the quantile.
struct QuantileLoss {
  static constexpr const char* kName = "quantile";
  static constexpr bool kUnitHessian = true;

  TREEMILL_INLINE static Derivatives derivatives(const Loss& loss, float score, float label) {
    // A tie takes neither side. If it did, labels that mostly sit on the score would hide the rows
    // on that side of it: all gradients would be equal, and no split would gain.
    const float alpha = float(loss.parameter);
    return {score > label ? 1 - alpha : score < label ? -alpha : 0.f, 1};
  }
  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    const double error = loss.error(score, label);
    return error > 0 ? error * (1 - loss.parameter) : -error * loss.parameter;
  }
};

// The parameter is the error at which the loss turns linear.
struct HuberLoss {
  static constexpr const char* kName = "huber";
  static constexpr bool kUnitHessian = true;

  TREEMILL_INLINE static Derivatives derivatives(const Loss& loss, float score, float label) {
    const float bend = float(loss.parameter);
    return {clamped(score - label, -bend, bend), 1};
  }
  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    const double distance = loss.distance(score, label), bend = loss.parameter;
    return distance <= bend ? distance * distance / 2 : bend * (distance - bend / 2);
  }
};

// The parameter is the log of the factor by which hessians are raised, to damp the steps.
struct PoissonLoss {
  static constexpr const char* kName = "poisson";
  static constexpr bool kUnitHessian = false;

  TREEMILL_INLINE static Derivatives derivatives(const Loss& loss, float score, float label) {
    return {exact_exp(score) - label, exact_exp(score + float(loss.parameter))};
  }
  TREEMILL_INLINE static double value(const Loss&, float score, double label) {
    return exact_exp(score) - label * score;
  }
};

struct GammaLoss {
  static constexpr const char* kName = "gamma";
  static constexpr bool kUnitHessian = false;

  TREEMILL_INLINE static Derivatives derivatives(const Loss&, float score, float label) {
    // Without a floor, rows far below their score could never weigh enough to get a leaf.
    const float ratio = label * exact_exp(-score);
    return {1 - ratio, greater(ratio, 1e-4f)};
  }
  TREEMILL_INLINE static double value(const Loss&, float score, double label) {
    return label * exact_exp(-score) + score;
  }
};

// The parameter is the variance power.
struct TweedieLoss {
  static constexpr const char* kName = "tweedie";
  static constexpr bool kUnitHessian = false;

  TREEMILL_INLINE static Derivatives derivatives(const Loss& loss, float score, float label) {
    const float low = float(1 - loss.parameter), high = float(2 - loss.parameter);
    const float falling = label * exact_exp(low * score), rising = exact_exp(high * score);
    return {rising - falling, high * rising - low * falling};
  }
  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    const double low = 1 - loss.parameter, high = 2 - loss.parameter;
    const double falling = low == 0 ? score : exact_exp(float(low * score)) / low;
    return exact_exp(float(high * score)) / high - label * falling;
  }
};

// The parameter multiplies the positive rows' weights, in training only.
struct LogisticLoss {
  static constexpr const char* kName = "binary_logloss";
  static constexpr bool kUnitHessian = false;

  TREEMILL_INLINE static Derivatives derivatives(const Loss& loss, float score, float label) {
    // The chance of each class is computed apart: 1 - p would lose a confident row's digits.
    const bool positive = label > 0;
    const float odds = exact_exp(positive ? score : -score), wrong = 1 / (1 + odds);
    const float weight = positive ? float(loss.parameter) : 1.f;
    return {(positive ? -wrong : wrong) * weight, odds * wrong * wrong * weight};
  }
  TREEMILL_INLINE static double value(const Loss&, float score, double label) {
    const float against = label > 0 ? -score : score;
    return greater(against, 0.f) + exact_log(1. + exact_exp(lesser(against, -against)));
  }
};

// The logistic loss of labels anywhere from 0 to 1.
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  static constexpr bool kUnitHessian = false;

  TREEMILL_INLINE static Derivatives derivatives(const Loss&, float score, float label) {
    const float odds = exact_exp(score), against = 1 / (1 + odds), chance = odds * against;
    return {chance * (1 - label) - against * label, chance * against};
  }
  TREEMILL_INLINE static double value(const Loss&, float score, double label) {
    return (score > 0 ? 1 - label : -label) * score + exact_log(1. + exact_exp(-magnitude(score)));
  }
};

// A metric only, so it has no derivatives.
struct BinaryError {
  static constexpr const char* kName = "binary_error";

  TREEMILL_INLINE static double value(const Loss&, float score, double label) {
    return (score > 0) != (label > 0);
  }
};

// Likewise. The floor under a label's size is scikit-learn's.
struct PercentageError {
  static constexpr const char* kName = "mape";

  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    return loss.distance(score, label) / greater(label < 0 ? -label : label, 0x1p-52);
  }
};

template <class... Kinds>
struct LossList {
  static constexpr const char* kNames[] = {Kinds::kName...};

  TREEMILL_INLINE static double value(const Loss& loss, float score, double label) {
    double result = 0;
    int32_t kind = 0;
    (void)((loss.kind == kind++ && (result = Kinds::value(loss, score, label), true)) || ...);
    return result;
  }
};

using PointLosses =
    LossList<SquaredLoss, AbsoluteLoss, QuantileLoss, HuberLoss, PoissonLoss, GammaLoss,
             TweedieLoss, LogisticLoss, CrossEntropy, BinaryError, PercentageError>;

}  // namespace treemill
