// The scales and the width of one tree's integer gradients.
#include <algorithm>
#include <mutex>

#include "common/threads.hpp"
#include "cpu/learner/tree_state.hpp"

namespace treemill {
namespace {

TREEMILL_VECTORIZED int32_t largest_magnitude(GradientSource source, int64_t begin, int64_t end) {
  int32_t most = 0;
  for (int64_t row = begin; row < end; ++row) {
    most = greater(most, magnitude(source.values[row], source.hessian));
  }
  return most;
}

std::vector<int32_t> magnitudes(const TreeState& tree) {
  std::vector<int32_t> most(tree.setup.sources());
  std::mutex mutex;
  parallel_ranges(tree.setup.rows, 8192, [&](int64_t begin, int64_t end, int) {
    for (size_t index = 0; index < most.size(); ++index) {
      const int32_t found = largest_magnitude(tree.setup.source(tree.id, index), begin, end);
      const std::lock_guard lock(mutex);
      most[index] = greater(most[index], found);
    }
  });
  tree.all_reduce(Combine::kMax, most.data(), most.size());
  if (!std::ranges::all_of(most, is_usable)) throw_bad_gradients(tree.id.round);
  return most;
}

int32_t choose_bits(const TreeState& tree, const std::vector<int32_t>& most) {
  const Setup& setup = tree.setup;
  if (setup.rules.gradient_bits) return setup.rules.gradient_bits;
  std::vector<int32_t> sample;
  for (int32_t index = 0; index < Census::kSample; ++index) {
    if (const int32_t row = Census::row(setup, tree.id, index); row >= 0) sample.push_back(row);
  }
  std::vector<Census> census(setup.splits.size());
  for (size_t index = 0; index < census.size(); ++index) {
    const Plane plane(setup.source(tree.id, index), most[index], 16);
    for (const int32_t row : sample) {
      const float value = plane.values[row];
      census[index].nonzero += value != 0;
      census[index].drowned += value != 0 && plane.is_below_one_step(value);
    }
  }
  tree.all_reduce(Combine::kSum, &census[0].nonzero, 2 * census.size());
  return std::ranges::any_of(census, &Census::wants_32_bits) ? 32 : 16;
}

}  // namespace

void choose_gradient_scales(TreeState& tree) {
  const Setup& setup = tree.setup;
  const std::vector<int32_t> most = magnitudes(tree);
  const int32_t bits = choose_bits(tree, most);
  tree.planes.clear(), tree.passes.clear(), tree.value_planes.clear();
  for (int32_t index = 0; index < setup.splits.size(); ++index) {
    tree.planes.emplace_back(setup.source(tree.id, index), most[index], bits);
  }
  for (int32_t index = 0; index < Pass::count(setup.splits.size(), bits); ++index) {
    tree.passes.emplace_back(setup, tree.id, tree.planes.data(), bits, index);
  }
  for (int32_t index = setup.first_value_source; index < setup.sources(); ++index) {
    tree.value_planes.emplace_back(setup.source(tree.id, index), most[index], setup.total_rows);
  }
}

}  // namespace treemill
