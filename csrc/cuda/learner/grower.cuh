// All that one model's trees need on the GPU. crew.cu queues their kernels.
#pragma once
#include <optional>

#include "cuda/learner/exchange.cuh"
#include "cuda/learner/list_space.cuh"
#include "cuda/learner/records.cuh"
#include "cuda/learner/slot_rows.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {

class CudaGrower : public Grower {
 public:
  explicit CudaGrower(GrowerInput input);

  GrownTrees take() override { return ring_.take(); }

  const GrowerInput& input() const { return input_; }
  int32_t trees_per_round() const { return setup_.trees_per_round; }
  const HistogramExchange& exchange() const { return *exchange_; }  // With several workers only.

  // One for each of a round's trees that can grow at once.
  const std::vector<Workspace>& lanes() const { return lanes_; }

  // Whether the host must lead each tree through its steps, so that no graph can replay them.
  bool needs_host() const;
  SlotRows& rows() { return rows_; }

  void open_round(int32_t round);
  TreeOrder prepare(int32_t output);  // A tree of the open round, for lane `output % lanes`.

 private:
  Workspace shared_workspace();
  int64_t share_room(Workspace& work);
  void keep_columns(int64_t room);
  void open_lanes(Workspace work, int64_t lanes);

  GrowerInput input_;
  OwnedSetup setup_{input_};
  const LayoutPlanner planner_;
  SlotRows rows_;
  ListSpace lists_;
  Buffer<uint8_t> kept_columns_;
  RecordRing ring_{setup_};
  std::vector<Buffer<FeatureView>> valid_views_;
  Buffer<ScoredSet> valid_sets_;
  Buffer<uint8_t> memory_;
  std::vector<Workspace> lanes_;
  std::optional<HistogramExchange> exchange_;
  int32_t round_ = 0;
  uint8_t* records_ = nullptr;
};

}  // namespace treemill
