#include "cuda/learner/grower.cuh"

namespace treemill {
namespace {

// A round's trees grow side by side within these limits.
constexpr int64_t kLaneRows = 8 << 20, kLaneBytes = 512 << 20;

// Copying each tree's own columns takes launches that no other tree can share. Few rows of up to
// this many bytes do not pay that back.
constexpr int32_t kFewRows = 1 << 18, kShortRowBytes = 128;

int32_t settled_bytes(const GrowerInput& input) {
  if (!input.train.bins.lists.empty()) return INT32_MAX;  // A sample might hold no column at all.
  return input.total_rows <= kFewRows ? kShortRowBytes : 0;
}

// Workers take their steps together, and so must have the same number of places.
int32_t least_of_all(int32_t own, const AllReduce& all_reduce) {
  const Buffer<int32_t> negated(std::vector{-own});
  all_reduce(Combine::kMax, negated.data(), 1, sizeof(int32_t));
  return -negated.download(1)[0];
}

}  // namespace

CudaGrower::CudaGrower(GrowerInput input)
    : input_(std::move(input)), planner_(setup_, input_, settled_bytes(input_)) {
  prepare_histograms();
  prepare_two_byte_histograms();
  Workspace work = shared_workspace();
  const int64_t lanes = share_room(work);
  if (!planner_.varies_by_tree()) rows_.fill(planner_.layout({}));
  open_lanes(work, lanes);
  if (input_.all_reduce) exchange_.emplace(lanes_[0]);
}

bool CudaGrower::needs_host() const {
  return lanes_[0].distributed || lanes_[0].most.rebuilds || !rows_.holds_whole_rows();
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
  const BinMatrix& bins = input_.train.bins;
  return {setup_,
          capacities_for(setup_, input_, planner_),
          {},
          bins.data.data,
          valid_sets_.data(),
          int32_t(sets.size()),
          int32_t(most_rows),
          input_.train.scores.data,
          input_.refit.leaf_of_row.data,
          input_.refit.values.data,
          bool(input_.all_reduce),
          backend::is_spilled(bins.data.data) || !bins.lists.empty()};
}

// The room goes first to the histograms, then to the rows of slots, to spilled columns, and last to
// further lanes, whose number this returns.
int64_t CudaGrower::share_room(Workspace& work) {
  const LayoutCounts& most = planner_.most();
  const BinMatrix& bins = input_.train.bins;
  const bool spilled = backend::is_spilled(bins.data.data);
  // The tables of features are made a second time for kept columns.
  const int64_t tables =
      setup_.features * (input_.valid.size() * sizeof(FeatureView) +
                         (1 + spilled) * (sizeof(FeatureInfo) + 4 * setup_.group_words));
  int64_t room = input_.room - tables - ring_.bytes();
  if (!bins.lists.empty()) room -= lists_.open(work, bins);
  if (work.distributed) room -= HistogramExchange::bytes(work);
  fit_histograms(work, room - SlotRows::bytes(most, setup_.rows, kSlotGroup));
  if (work.distributed) set_places(work, least_of_all(work.most.places, input_.all_reduce));
  const int64_t bytes = place_arrays(work, nullptr);
  const int32_t width = SlotRows::width_within(most, setup_.rows, room -= bytes);
  rows_ = SlotRows(most, setup_.rows, width);
  work.layout = rows_.view();
  room -= SlotRows::bytes(most, setup_.rows, width);
  if (spilled) keep_columns(room), work.setup = setup_;
  if (work.distributed || work.needs_turns || planner_.varies_by_tree()) return 1;
  const int64_t lanes =
      lesser(kLaneRows / greater(setup_.rows, 1), lesser(kLaneBytes / bytes, 1 + room / bytes));
  return clamped<int64_t>(lanes, 1, lesser<int64_t>(kMostLanes, setup_.trees_per_round));
}

// Copies the first of the spilled bytes to the card, and points the columns among them there.
void CudaGrower::keep_columns(int64_t room) {
  BinMatrix& bins = input_.train.bins;
  if (room <= 0) return;
  kept_columns_ = Buffer<uint8_t>(lesser(room, bins.data.size));
  check(cudaMemcpyAsync(kept_columns_.data(), bins.data.data, kept_columns_.size(),
                        cudaMemcpyDefault, nullptr));
  const int64_t shift = intptr_t(kept_columns_.data()) - intptr_t(bins.data.data);
  for (StoredColumn& column : bins.columns) {
    const int64_t end = column.offset + round_up(bins.rows, kRowPadding) * column.bits / 8;
    if (end <= kept_columns_.size()) column.offset += shift;
  }
  setup_ = OwnedSetup(input_);
}

void CudaGrower::open_lanes(Workspace work, int64_t lanes) {
  const int64_t bytes = place_arrays(work, nullptr);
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
