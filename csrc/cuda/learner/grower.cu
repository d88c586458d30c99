#include "cuda/learner/grower.cuh"

namespace treemill {
namespace {

// A round's trees grow side by side within these limits.
constexpr int64_t kLaneRows = 8 << 20, kLaneBytes = 512 << 20;

// Copying each tree's own columns takes launches that no other tree can share. Few rows of up to
// this many bytes do not pay that back.
constexpr int32_t kFewRows = 1 << 18, kShortRowBytes = 128;

}  // namespace

CudaGrower::CudaGrower(GrowerInput input)
    : input_(std::move(input)),
      planner_(setup_, input_, setup_.total_rows <= kFewRows ? kShortRowBytes : 0) {
  prepare_histograms();
  if (!planner_.varies_by_tree()) rows_.fill(planner_.layout({}));
  open_lanes(shared_workspace());
  if (input_.all_reduce) exchange_.emplace(lanes_[0]);
}

void CudaGrower::open_round(int32_t round) { records_ = ring_.open_round(round_ = round); }

TreeOrder CudaGrower::prepare(int32_t output) {
  const TreeId id{round_, output};
  if (planner_.varies_by_tree()) rows_.fill(planner_.layout(id));
  return {lanes_[output % lanes_.size()].control, id,
          records_ + output * TreeRecord::bytes(setup_)};
}

Workspace CudaGrower::shared_workspace() {
  std::vector<ScoredSet> sets;
  int64_t most_rows = 0;
  for (const ScoredRows& valid : input_.valid) {
    const FeatureView* views = valid_views_.emplace_back(valid.bins.views()).data();
    sets.push_back({views, valid.scores.data, valid.bins.rows});
    most_rows = greater(most_rows, valid.bins.rows);
  }
  valid_sets_ = Buffer(sets);
  return {setup_,
          capacities_for(setup_, input_, planner_),
          rows_.view(),
          input_.train.bins.data.data,
          valid_sets_.data(),
          int32_t(sets.size()),
          int32_t(most_rows),
          input_.train.scores.data,
          input_.refit.leaf_of_row.data,
          input_.refit.values.data,
          bool(input_.all_reduce)};
}

void CudaGrower::open_lanes(Workspace work) {
  const int64_t bytes = place_arrays(work, nullptr);
  const int64_t room = lesser(kLaneRows / greater(setup_.rows, 1), kLaneBytes / bytes);
  const int64_t lanes =
      work.distributed || planner_.varies_by_tree()
          ? 1
          : clamped<int64_t>(room, 1, lesser<int64_t>(kMostLanes, setup_.trees_per_round));
  memory_ = Buffer<uint8_t>(lanes * bytes);
  for (int64_t i = 0; i < lanes; ++i) {
    place_arrays(work, memory_.data() + i * bytes);
    backend::zero(work.magnitudes, setup_.sources() * sizeof(int32_t));
    lanes_.push_back(work);
  }
}

std::unique_ptr<Grower> make_grower(GrowerInput input) {
  return std::make_unique<CudaGrower>(std::move(input));
}

}  // namespace treemill
