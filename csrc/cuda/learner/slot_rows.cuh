// A layout on the GPU, with every row's slots side by side.
#pragma once
#include "cuda/learner/workspace.cuh"

namespace treemill {

class SlotRows {
 public:
  SlotRows(const LayoutCounts& most, int64_t rows);

  const DeviceLayout& view() const { return view_; }  // Its addresses never change.
  void fill(const Layout& layout);

 private:
  int64_t rows_;
  Buffer<uint8_t> tables_, slot_rows_;
  DeviceLayout view_;
};

}  // namespace treemill
