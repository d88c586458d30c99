#pragma once
#include <span>

#include "cpu/learner/tree_state.hpp"

namespace treemill {

class HistogramBuilder {
 public:
  HistogramBuilder(const TreeState& tree, const uint8_t* slot_rows)
      : tree_(tree), slot_rows_(slot_rows) {}

  // Sums this worker's `entries`.
  void build(std::span<const Entry> entries, Histogram& histogram);

  // The sums of the two halves of a pass's words, each made unsigned by a bias.
  struct Tally {
    int64_t high, low, count;
  };

 private:
  void fill(std::span<const Entry> entries, int32_t part, int32_t pass, int32_t first_slot);
  void fold(int32_t pass, int32_t slot, int32_t parts, bool spilled, Histogram& histogram);
  void fill_two_byte(std::span<const Entry> entries, const LaidFeature& laid,
                     Histogram& histogram) const;
  int64_t table_index(int32_t part, int32_t pass, int32_t slot) const;

  const TreeState& tree_;
  const uint8_t* slot_rows_;
  // Both are all zeros between builds.
  std::vector<uint64_t> packed_;  // (parts, passes, slots, 256)
  std::vector<Tally> spills_;     // (passes, slots, 256)
};

}  // namespace treemill
