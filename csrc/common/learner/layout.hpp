// How a tree's features lie in the rows that histograms are built from, and in the histograms.
//
// Bins are stored by column, but a histogram wants a row's bins side by side. So the grower copies
// the columns into rows of one-byte slots. Few-valued columns share a slot as the digits of one
// number, so that one addition serves them all. Counts by slot and code are then folded into
// cells, one for each feature and bin. None of this changes a sum.
#pragma once
#include <vector>

#include "common/learner/setup.hpp"

namespace treemill {

constexpr int32_t kSlotGroup = 16;  // Rows hold a multiple of this many slots.
constexpr int32_t kCellGroup = 8;   // Each feature's cells are padded to a multiple of this.

// Rows of more than one group start on a 32-byte sector.
TREEMILL_INLINE int32_t row_bytes_for(int32_t slots) {
  return slots <= kSlotGroup ? kSlotGroup : round_up(slots, 2 * kSlotGroup);
}

// One stored column within a slot.
struct Digit {
  const uint8_t* column;
  int32_t bits, weight;
};

struct Slot {
  int32_t first_digit, digits;
  int32_t first_cell, cells;
  int32_t first_recipe;  // -1 if the slot's codes are its cells.
};

// A cell sums `repeats` runs of codes, `period` apart; or all the other codes.
struct alignas(8) Recipe {
  uint8_t first, repeats;
  uint16_t run, period;
  bool complement;

  template <class Visit>
  TREEMILL_INLINE void for_each_code(const Visit& visit) const {
    for (int32_t repeat = 0, start = first; repeat < repeats; ++repeat, start += period) {
      for (int32_t code = start; code < start + run; ++code) visit(code);
    }
  }
};

struct alignas(16) LaidFeature {
  int32_t feature, first_cell, bins, monotone;
};

// Features come in three runs, by how they are searched: `scans` that ThresholdScan handles, then
// `short_scans` of at most kCellGroup bins, then the rest.
struct LayoutCounts {
  int32_t slots, row_bytes, cells;
  int32_t features, scans, short_scans;
  int32_t two_byte;  // Features of more than 256 bins, which come last of all.
};

struct Layout {
  LayoutCounts counts{};
  std::vector<Digit> digits;
  std::vector<Slot> slots;
  std::vector<Recipe> recipes;
  std::vector<LaidFeature> features;
  std::vector<const uint8_t*> two_byte_columns;
};

// Lays out all features once, or each tree's sample if that at least halves the rows. Rows of up
// to `settled_bytes` are laid out once in any case.
class LayoutPlanner {
 public:
  LayoutPlanner(const Setup& setup, const GrowerInput& input, int32_t settled_bytes = 0);

  bool varies_by_tree() const { return varies_; }
  const LayoutCounts& most() const { return most_; }  // No tree's layout exceeds these.
  int32_t most_bins() const { return most_bins_; }
  Layout layout(TreeId tree) const;

 private:
  Layout lay_out(const std::vector<int32_t>& features) const;
  std::vector<int32_t> slot_starts(const std::vector<int32_t>& columns) const;
  void sort_by_codes(std::vector<int32_t>& columns) const;

  const Setup& setup_;
  const GrowerInput& input_;
  const std::vector<int32_t> packed_;  // Features with lists have no place in a layout.
  bool varies_ = false;
  LayoutCounts most_;
  int32_t most_bins_ = 0;
};

// Four codes of `bits` each, from the low end of `packed`, as four bytes.
TREEMILL_INLINE uint32_t spread_codes(uint32_t packed, int32_t bits) {
  if (bits == 4) {
    packed = ((packed & 0xff) | (packed & 0xff00) << 8);
    return (packed | packed << 4) & 0x0f0f0f0f;
  }
  packed &= 0xff;
  packed = (packed | packed << 12) & 0x000f000f;
  return (packed | packed << 6) & 0x03030303;
}

}  // namespace treemill
