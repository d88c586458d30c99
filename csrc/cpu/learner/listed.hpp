// The split search among listed features, at the cost of their entries.
//
// A node's histogram has only the cells that its rows fill, and none for a default bin, which is
// the node's total less the rest. One side of any split lacks the default bin, so a feature with
// fewer than min_data_in_leaf entries in a node is dropped there, and thereby from all below it.
// A child is summed into its parent's cells, which all workers agree on.
#pragma once
#include <span>

#include "cpu/learner/tree_state.hpp"

namespace treemill {

class ListedFinder {
 public:
  explicit ListedFinder(TreeState& tree);

  // Each gives nodes their best split on a listed feature, if that beats the one that they have.
  // The larger child must have been handed its parent's histogram.
  void find_root(std::span<const Entry> entries);
  void find(int32_t smaller, std::span<const Entry> entries, int32_t larger);

  void hand_down(int32_t parent, int32_t child);
  void release(int32_t node);

 private:
  // A feature that could be split. Its bins are its shard's cells from `first_cell` on.
  struct Member {
    int32_t feature;
    uint32_t first_cell;
    int32_t bins, default_bin;
  };

  // One node's histogram of one shard.
  struct Table {
    struct Run {
      int32_t member, cells;
    };
    std::vector<Run> runs;
    std::vector<uint32_t> cells;
    std::vector<int64_t> sums;  // Lines of the planes and the count: the total, then each cell's.
  };

  // Some of the features, which one thread takes through all steps.
  struct alignas(64) Shard {
    std::vector<Member> members;
    std::vector<uint32_t> row_starts, row_cells;
    std::vector<uint32_t> line_of_cell;  // In the table being summed. All zeros between builds.
    std::vector<Table> tables;           // By node.
    Table spare;
    std::span<int64_t>
        built;  // In `built_`: a line for cells that the table lacks, then as `sums`.
    std::vector<int64_t> scratch;
    Split best[2];
  };

  void make_shards();
  void fill_rows(Shard& shard) const;
  void list_root(Shard& shard) const;
  void build(std::span<const Entry> entries, int32_t node);
  template <int kLines>
  void add_rows(Shard& shard, std::span<const Entry> entries) const;
  void divide(Shard& shard, int32_t built_node, int32_t rest_node) const;
  void search(Shard& shard, int side, int32_t node) const;
  template <class Real>
  Split search(Shard& shard, const Node& node, const Member& member, const int64_t* total,
               std::span<const uint32_t> cells, const int64_t* sums) const;
  void take_best(int side, int32_t node);

  TreeState& tree_;
  const int32_t lines_;
  bool has_shards_;  // They are made with the first tree, when all workers can meet.
  std::vector<Shard> shards_;
  std::vector<int64_t> built_;
};

}  // namespace treemill
