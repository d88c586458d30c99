// What the parts of the CPU grower share while they grow one tree.
#pragma once
#include <vector>

#include "common/learner/layout.hpp"
#include "common/learner/node.hpp"
#include "common/learner/quantize.hpp"

namespace treemill {

constexpr size_t kMostSummedCells = 8 << 20;  // In one exchange between workers.

// One line of cells for each plane, then one of counts.
using Histogram = std::vector<int64_t>;

struct TreeState {
  const Setup& setup;
  const GrowerInput& input;
  TreeId id{};
  Layout layout;
  std::vector<int32_t> places;  // Setup::feature_place of each feature.
  std::vector<Plane> planes;
  std::vector<Pass> passes;
  std::vector<ValuePlane> value_planes;
  std::vector<Node> nodes;

  template <class T>
  void all_reduce(Combine how, T* values, int64_t count) const {
    if (input.all_reduce) input.all_reduce(how, values, count, sizeof(T));
  }
};

// Sets `planes`, `passes` and `value_planes` from the gradients of all workers.
void choose_gradient_scales(TreeState& tree);

}  // namespace treemill
