// A growing tree's nodes, and the order in which best-first growth takes them.
#pragma once
#include "common/learner/setup.hpp"

namespace treemill {

constexpr double kUnbounded = __builtin_huge_val();

struct alignas(16) Split {
  double gain = 0;  // Zero if there is no split.
  int32_t feature = INT32_MAX;
  uint16_t bin = 0;  // Bins up to this go left. For a category, how many are listed as going left.
  bool missing_left = false;
  int32_t left_count = 0, right_count = 0;
  double left_value = 0, right_value = 0;  // Set only if the Judge clips, for one column.

  TREEMILL_INLINE bool exists() const { return gain > 0; }
  TREEMILL_INLINE bool beats(const Split& other) const {
    return (gain > other.gain) | ((gain == other.gain) & (feature < other.feature));
  }
};

struct Node {
  Split split;
  double low = -kUnbounded, high = kUnbounded;  // Bounds on the values of its leaves.
  double value = 0;                             // What its parent's search expected of it.
  uint64_t path = 0;                            // A random key that depends only on the way here.
  int32_t parent = -1;
  int32_t left = 0;  // Zero until it is expanded. The right child is the next node.
  int32_t depth = 0;
  int32_t count = 0;  // The root's includes rows outside the bag.
};

TREEMILL_INLINE Node root_node(const Setup& setup, TreeId tree) {
  Node root;
  root.path = setup.key(Purpose::kNodeFeatures, tree);
  root.count = setup.total_rows;
  return root;
}

TREEMILL_INLINE Node child_node(const Setup& setup, const Node& parent, int32_t parent_index,
                                bool right) {
  Node child;
  child.low = parent.low, child.high = parent.high;
  if (const int monotone = setup.any_monotone ? setup.info[parent.split.feature].monotone : 0) {
    const double middle = (parent.split.left_value + parent.split.right_value) / 2;
    (right == (monotone > 0) ? child.low : child.high) = clamped(middle, parent.low, parent.high);
  }
  child.value = right ? parent.split.right_value : parent.split.left_value;
  child.path = draw(parent.path, right);
  child.parent = parent_index;
  child.depth = parent.depth + 1;
  child.count = right ? parent.split.right_count : parent.split.left_count;
  return child;
}

TREEMILL_INLINE bool can_split(const Setup& setup, int32_t depth, int32_t count) {
  return depth < setup.rules.max_depth && count / 2 >= setup.rules.min_data_in_leaf;
}

// Whether either child of a node that has a split could be split in turn.
TREEMILL_INLINE bool children_can_split(const Setup& setup, const Node& node) {
  return can_split(setup, node.depth + 1, greater(node.split.left_count, node.split.right_count));
}

// A node may use the tree's features that this key shuffles to places below `node_features`.
TREEMILL_INLINE uint64_t node_feature_key(const Node& node) { return mix64(node.path); }

TREEMILL_INLINE bool fits_interactions(const Setup& setup, const Node* nodes, const Node& node,
                                       int32_t feature) {
  for (int32_t word = 0; word < setup.group_words; ++word) {
    uint32_t open = setup.groups[int64_t{feature} * setup.group_words + word];
    for (int32_t above = node.parent; above >= 0 && open; above = nodes[above].parent) {
      open &= setup.groups[int64_t{nodes[above].split.feature} * setup.group_words + word];
    }
    if (open) return true;
  }
  return setup.group_words == 0;
}

// Applies feature_fraction_bynode and the interaction constraints to one of the tree's features.
TREEMILL_INLINE bool may_use(const Setup& setup, const Node* nodes, const Node& node,
                             int32_t feature, int32_t place) {
  return (setup.node_features == setup.tree_features ||
          int32_t(shuffled(node_feature_key(node), place, setup.tree_features)) <
              setup.node_features) &&
         fits_interactions(setup, nodes, node, feature);
}

// For extra_trees: one of `count` choices, by the node's path and the feature.
TREEMILL_INLINE int32_t drawn_choice(const Node& node, int32_t feature, int32_t count) {
  return (draw(node.path, int64_t{feature} + 2) >> 32) * uint32_t(count) >> 32;
}

// The only threshold that extra_trees weighs, or -1. `first` and `last` are the node's lowest and
// highest bins of present values; `last` is 0 if it has none.
TREEMILL_INLINE int32_t drawn_threshold(const Node& node, int32_t feature, int32_t first,
                                        int32_t last, bool any_missing) {
  const int32_t count = last ? last - first + any_missing : 0;
  if (!count) return -1;
  const int32_t bin = first + drawn_choice(node, feature, count);
  return bin == last ? 0 : bin;
}

// For two nodes of which neither is above the other.
TREEMILL_INLINE bool lies_left_of(const Node* nodes, int32_t a, int32_t b) {
  while (nodes[a].parent != nodes[b].parent) {
    int32_t& deeper = nodes[a].depth >= nodes[b].depth ? a : b;
    deeper = nodes[deeper].parent;
  }
  return a < b;
}

// Best-first growth always splits the leaf of the highest gain, and the leftmost of equals. Below
// their common ancestor, it therefore reaches first the node whose path has the higher least gain.
TREEMILL_INLINE bool splits_before(const Node* nodes, int32_t a, int32_t b) {
  double least_a = kUnbounded, least_b = kUnbounded;
  int32_t top_a = -1, top_b = -1;
  while (a != b) {
    if (nodes[a].depth >= nodes[b].depth) {
      least_a = lesser(least_a, nodes[a].split.gain), top_a = a, a = nodes[a].parent;
    } else {
      least_b = lesser(least_b, nodes[b].split.gain), top_b = b, b = nodes[b].parent;
    }
  }
  return top_a < 0 || top_b < 0 || least_a == least_b ? top_a < top_b : least_a > least_b;
}

}  // namespace treemill
