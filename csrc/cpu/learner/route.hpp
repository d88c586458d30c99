#pragma once
#include <span>

#include "cpu/learner/tree_state.hpp"

namespace treemill {

// Keeps each node's rows together. A node's children lie in its range of the other buffer.
class RowPartition {
 public:
  explicit RowPartition(const TreeState& tree);

  // Gives the root the rows in the bag, with their words of pass 0.
  void start();
  void split(int32_t node, const uint16_t* categories);

  std::span<const Entry> entries(int32_t node) const;
  std::span<const Entry> outside_bag() const;

 private:
  struct Range {
    int64_t begin, end;
  };

  const TreeState& tree_;
  Buffer<Entry> buffers_[2];
  std::vector<Range> ranges_;
  std::vector<uint8_t> goes_left_;  // By stored code.
  std::vector<uint8_t> departs_;    // By row: from the side of a list's default bin. Else zeros.
};

}  // namespace treemill
