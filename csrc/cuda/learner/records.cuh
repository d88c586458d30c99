// Finished trees on their way to the host. The GPU fills one half of a ring while the host reads
// the other, so the host runs a few rounds ahead and the GPU never waits for it.
#pragma once
#include "common/learner/tree_record.hpp"
#include "cuda/learner/graph.cuh"

namespace treemill {

class RecordRing {
 public:
  explicit RecordRing(const Setup& setup);

  // Where this round's trees go, TreeRecord::bytes apart. May wait for an earlier round.
  uint8_t* open_round(int32_t round);
  GrownTrees take();
  int64_t bytes() const { return memory_.size(); }

 private:
  struct Half {
    std::vector<int32_t> rounds;
    Event written = make_event();
  };

  void turn();
  uint8_t* memory_of(int half) const { return memory_.data() + half * capacity_ * round_bytes_; }

  const Setup& setup_;
  const int64_t round_bytes_, capacity_;
  Buffer<uint8_t> memory_;
  std::vector<uint8_t> host_;
  Stream copies_ = make_stream(false);
  Half halves_[2];
  int filling_ = 0;
  GrownTrees grown_;
};

}  // namespace treemill
