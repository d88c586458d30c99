// Trees that grow in the same launches. A small tree cannot fill the card, and waits on each of
// its many kernels; so every kernel serves a whole squad, and blockIdx.z chooses the tree.
//
// The trees may be a round's classes, or belong to different models, with other rows and rules.
// A launch is sized for the most demanding, and the blocks that another does not need return.
#pragma once
#include <array>
#include <span>

#include "cuda/learner/workspace.cuh"

namespace treemill {

constexpr int kMostLanes = 32;

// It is a kernel's argument, and so lies in constant memory, where reading it takes no registers.
struct Lanes {
  Workspace each[kMostLanes];

  __device__ const Workspace& own() const { return each[blockIdx.z]; }
};
static_assert(sizeof(Lanes) <= 32000, "CUDA limits a kernel's arguments to 32,764 bytes.");

// Kernels take the lanes like this, so that references into them need no copy.
#define TREEMILL_LANES const __grid_constant__ Lanes

// What decides which kernels a tree needs, and their grids' shapes. A squad's trees agree in it.
using TreeKind = std::array<int32_t, 9>;
TreeKind kind_of(const Workspace& work);

class Squad {
 public:
  // Divides the card among the trees, which are of one kind.
  explicit Squad(std::span<const Workspace* const> trees);

  const Lanes& lanes() const { return lanes_; }
  unsigned size() const { return size_; }
  const Workspace& first() const { return lanes_.each[0]; }
  int64_t multiprocessors() const { return first().most.multiprocessors; }  // For each tree.

  template <class Measure>
  int64_t most(const Measure& measure) const {
    int64_t most = measure(first());
    for (unsigned i = 1; i < size_; ++i) most = greater<int64_t>(most, measure(lanes_.each[i]));
    return most;
  }
  int64_t most(int32_t Capacities::* capacity) const {
    return most([=](const Workspace& work) { return work.most.*capacity; });
  }
  int64_t most_rows() const {
    return most([](const Workspace& work) { return work.setup.rows; });
  }
  int64_t most_leaves() const {
    return most([](const Workspace& work) { return work.setup.rules.num_leaves; });
  }

  // A grid of so many blocks for each tree.
  dim3 blocks(int64_t count, int64_t lines = 1) const { return dim3(count, lines, size_); }

  // Enough blocks of `each` items for `count`, but no more than `waves` to a multiprocessor.
  dim3 blocks_for(int64_t count, int64_t each, int waves) const {
    return blocks(lesser(ceil_div(count, each), multiprocessors() * waves));
  }

 private:
  Lanes lanes_{};
  unsigned size_;
};

}  // namespace treemill
