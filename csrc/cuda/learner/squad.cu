#include "cuda/learner/squad.cuh"

namespace treemill {
namespace {

// Trees differ in their work from step to step, so the shares add up to more than the card.
constexpr int64_t kOverbooking = 2;

}  // namespace

TreeKind kind_of(const Workspace& work) {
  const Setup& setup = work.setup;
  return {setup.sources(),
          setup.values.columns,
          setup.values.unit(),
          work.most.tables,
          Judge<double>(setup, 0, 0).clips,
          bool(work.refitted),
          setup.rules.float32_gain,
          bool(work.turns),
          bool(work.lists)};
}

Squad::Squad(std::span<const Workspace* const> trees) : size_(trees.size()) {
  for (unsigned i = 0; i < size_; ++i) {
    Capacities& most = (lanes_.each[i] = *trees[i]).most;
    const int64_t all = most.multiprocessors;
    most.multiprocessors = clamped<int64_t>(kOverbooking * all / size_, 1, all);
    most.histogram_blocks = most.histogram_blocks / all * most.multiprocessors;
  }
}

}  // namespace treemill
