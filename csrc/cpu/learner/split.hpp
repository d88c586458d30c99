#pragma once
#include <optional>

#include "common/learner/gain.hpp"
#include "cpu/learner/tree_state.hpp"

namespace treemill {

class SplitFinder {
 public:
  struct Search {
    int32_t node;
    Histogram* histogram;
  };

  explicit SplitFinder(TreeState& tree) : tree_(tree) {}

  // Sets the splits of two siblings, or of the root alone. `larger` comes with its parent's
  // histogram, from which `smaller`'s is subtracted.
  void find(Search smaller, Search larger = {-1, nullptr});

  // The bins that a node's categorical split sends left.
  const uint16_t* categories(int32_t node) const { return categories_[node].data(); }

 private:
  struct alignas(64) Worker {
    Split best[2];
    std::optional<Sums> totals[2];
    std::vector<uint16_t> best_categories[2], categories;
    std::vector<int64_t> scratch;
  };

  template <class Real>
  Split search(const Search& wanted, int side, int32_t laid_index, Worker& worker) const;

  TreeState& tree_;
  std::vector<Worker> workers_;
  std::vector<uint32_t>
      node_places_[2];  // By a feature's place in the tree; empty if all are used.
  std::vector<std::vector<uint16_t>> categories_;
};

}  // namespace treemill
