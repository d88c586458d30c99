// Sums a step's new histograms over all workers.
#pragma once
#include "cuda/learner/workspace.cuh"

namespace treemill {

class HistogramExchange {
 public:
  static int64_t bytes(const Workspace& work);

  explicit HistogramExchange(const Workspace& work);

  void sum(const Workspace& work, const Control& control, const AllReduce& all_reduce) const;

 private:
  int32_t batch_;
  Buffer<int64_t> staged_;
};

}  // namespace treemill
