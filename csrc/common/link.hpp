// What turns a raw score into a prediction.
#pragma once
#include "common/math.hpp"

namespace treemill {

enum class Link { kIdentity, kSigmoid, kSoftmax, kExp, kSort };
constexpr const char* kLinkNames[] = {"identity", "sigmoid", "softmax", "exp", "sort"};

// For every link but softmax and sort, which need all of a row's scores.
TREEMILL_INLINE float linked(Link link, float score) {
  return link == Link::kSigmoid ? sigmoid(score) : link == Link::kExp ? exact_exp(score) : score;
}

}  // namespace treemill
