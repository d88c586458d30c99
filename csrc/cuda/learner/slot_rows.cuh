// A layout on the GPU, with the rows woven to it.
#pragma once
#include "cuda/learner/workspace.cuh"

namespace treemill {

class WovenRows {
 public:
  WovenRows(const LayoutCounts& most, int64_t rows);

  const DeviceLayout& view() const { return view_; }  // Its addresses never change.
  void weave(const Layout& layout);

 private:
  int64_t rows_;
  Buffer<uint8_t> tables_, woven_;
  DeviceLayout view_;
};

}  // namespace treemill
