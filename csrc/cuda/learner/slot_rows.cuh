// A layout on the GPU, with every row's slots side by side.
//
// Where whole rows do not fit, the card keeps their first bytes and one tile more. The other tiles
// take turns in that one's place, and are copied from the columns each time.
#pragma once
#include <functional>

#include "cuda/learner/workspace.cuh"

namespace treemill {

class SlotRows {
 public:
  // The bytes that it takes with rows of `width`.
  static int64_t bytes(const LayoutCounts& most, int64_t rows, int32_t width);
  // The widest rows that fit in `room`, but no less than one group.
  static int32_t width_within(const LayoutCounts& most, int64_t rows, int64_t room);

  SlotRows() = default;
  SlotRows(const LayoutCounts& most, int64_t rows, int32_t width);

  const DeviceLayout& view() const { return view_; }  // Its addresses never change.
  bool holds_whole_rows() const { return is_whole_; }
  void fill(Layout layout);

  // Visits bands that cover the rows, each while the card holds it.
  void for_each_band(const std::function<void(const Band&)>& visit);

 private:
  void copy(const Band& band, int64_t offset, int32_t row_bytes) const;
  Band moving_band(int32_t index) const;

  int64_t rows_ = 0;
  int32_t width_ = 0;
  bool is_whole_ = true;
  int32_t used_ = 0, two_byte_from_ = 0;  // Of the current layout.
  int32_t kept_ = 0, moving_ = 0, loaded_ = 0;
  Buffer<uint8_t> tables_, slot_rows_;
  DeviceLayout view_{};
};

}  // namespace treemill
