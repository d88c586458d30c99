#pragma once
#include "common/learner/tree_record.hpp"
#include "cpu/learner/route.hpp"

namespace treemill {

// Sets a grown tree's leaves, and adds them to all scores.
class LeafFitter {
 public:
  // Some or all of a leaf's rows.
  struct Share {
    std::span<const Entry> entries;
    int32_t leaf;
  };

  explicit LeafFitter(const TreeState& tree);

  // `record` has its branches, and `leaf_nodes` gives the node of each leaf.
  void fit(const TreeRecord& record, const std::vector<int32_t>& leaf_nodes,
           std::vector<Share> shares, std::span<const Entry> outside_bag);

 private:
  std::vector<int64_t> sum(int64_t leaves, const std::vector<Share>& shares);
  void score(const TreeRecord& record, std::span<const Entry> outside);

  const TreeState& tree_;
  Buffer<int32_t> own_leaves_;
  int32_t* leaf_of_row_;  // -1 outside the bag.
  std::vector<FeatureView> train_views_;
  std::vector<std::vector<FeatureView>> valid_views_;
};

}  // namespace treemill
