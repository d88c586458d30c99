// Queues each tree's kernels. One process replays them as a graph; with several, the host steps
// through the tree and calls for the sums.
#include <bit>
#include <optional>

#include "cuda/learner/exchange.cuh"
#include "cuda/learner/records.cuh"
#include "cuda/learner/slot_rows.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

// A small tree cannot fill the card, so a round's trees grow side by side, within these limits.
constexpr int64_t kMostLanes = 8, kLaneRows = 8 << 20, kLaneBytes = 512 << 20;

// All that one tree at a time needs.
struct Lane {
  Workspace work;
  Buffer<uint8_t> memory;
  Stream stream;  // Null for the default stream.
  Graph graph;
};

void build_histograms(const Step& step) {
  sum_slots(step);
  sum_two_byte_features(step);
}

void choose_splits(const Step& step) {
  scan_thresholds(step);
  search_features(step);
  plan_expansions(step);
  route_rows(step);
}

class CudaGrower : public Grower {
 public:
  explicit CudaGrower(GrowerInput input) : input_(std::move(input)) {
    prepare_histograms();
    if (!planner_.varies_by_tree()) rows_.fill(planner_.layout({}));
    open_lanes(shared_workspace());
    if (input_.all_reduce) exchange_.emplace(lanes_[0].work);
  }

  void grow(int32_t round) override {
    uint8_t* const records = ring_.open_round(round);
    for (int32_t output = 0; output < setup_.trees_per_round; ++output) {
      const Lane& lane = lanes_[output % lanes_.size()];
      const TreeId id{round, output};
      uint8_t* const record = records + output * TreeRecord::bytes(setup_);
      if (planner_.varies_by_tree()) rows_.fill(planner_.layout(id));
      find_magnitudes(lane.work, id, record, lane.stream.get());
      if (exchange_) {
        grow_with_workers(lane.work);
      } else {
        check(cudaGraphLaunch(lane.graph.get(), lane.stream.get()));
      }
      if (input_.refit.compute) refit(lane.work);
    }
  }

  GrownTrees take() override { return ring_.take(); }

 private:
  Workspace shared_workspace() {
    std::vector<ScoredSet> sets;
    for (const ScoredRows& valid : input_.valid) {
      const FeatureView* views = valid_views_.emplace_back(valid.bins.views()).data();
      sets.push_back({views, valid.scores.data, valid.bins.rows});
      most_valid_rows_ = greater(most_valid_rows_, valid.bins.rows);
    }
    valid_sets_ = Buffer(sets);
    return {setup_,
            capacities_for(setup_, input_, planner_),
            rows_.view(),
            input_.train.bins.data.data,
            valid_sets_.data(),
            int32_t(sets.size()),
            input_.train.scores.data,
            bool(input_.all_reduce)};
  }

  void open_lanes(Workspace work) {
    const int64_t bytes = place_arrays(work, nullptr);
    const int64_t room = lesser(kLaneRows / greater(setup_.rows, 1), kLaneBytes / bytes);
    const int64_t lanes =
        work.distributed || planner_.varies_by_tree()
            ? 1
            : clamped<int64_t>(room, 1, lesser<int64_t>(kMostLanes, setup_.trees_per_round));
    for (int64_t i = 0; i < lanes; ++i) {
      Lane& lane = lanes_.emplace_back(Lane{work, Buffer<uint8_t>(bytes)});
      place_arrays(lane.work, lane.memory.data());
      backend::zero(lane.work.magnitudes, setup_.sources() * sizeof(int32_t));
      if (lanes > 1) lane.stream = make_stream(true);
      if (work.distributed) continue;
      lane.graph = capture([&](cudaStream_t stream) { queue_tree(lane.work, stream); });
    }
  }

  // A tree limited by its depth takes that many steps. Any other takes at least those that double
  // its leaves, and loops for the rest. Programmatic dependent launch would save a microsecond a
  // kernel, but with it several lanes fault or hang once in a few hundred rounds.
  void queue_tree(const Workspace& work, cudaStream_t stream) const {
    const Capacities& most = work.most;
    const bool by_depth = most.by_depth();
    const int32_t steps =
        by_depth ? setup_.rules.max_depth : std::bit_width(uint32_t(setup_.rules.num_leaves - 1));
    const auto queue_step = [](const Step& step) { build_histograms(step), choose_splits(step); };
    start_tree(work, stream);
    for (int32_t depth = 0; depth < steps; ++depth) {
      queue_step({work, stream, depth == 0, clamped((1 << depth) / 2, 1, most.jobs)});
    }
    if (!by_depth) {
      capture_loop(stream, &work.control->finished,
                   [&](cudaStream_t inner) { queue_step({work, inner, false, most.jobs}); });
    }
    sum_leaves(work, stream);
    if (!input_.refit.compute) apply_leaves(work, nullptr, most_valid_rows_, stream);
  }

  void grow_with_workers(const Workspace& work) const {
    const AllReduce& all_reduce = input_.all_reduce;
    all_reduce(Combine::kMax, work.magnitudes, setup_.sources(), sizeof(int32_t));
    if (!setup_.rules.gradient_bits) {
      take_census(work, nullptr);
      all_reduce(Combine::kSum, work.census, 2 * setup_.splits.size(), sizeof(int32_t));
    }
    start_tree(work, nullptr);
    Control control;
    for (bool is_root = true;; is_root = false) {
      backend::download(&control, work.control, sizeof control);
      if (control.finished) break;
      const Step step{work, nullptr, is_root, greater(control.jobs, 1)};
      build_histograms(step);
      exchange_->sum(work, control, all_reduce);
      choose_splits(step);
    }
    sum_leaves(work, nullptr);
    const int64_t sums = int64_t{control.contenders + 1} * (setup_.values.size() + 1);
    all_reduce(Combine::kSum, work.leaf_sums, sums, sizeof(int64_t));
    if (!input_.refit.compute) apply_leaves(work, nullptr, most_valid_rows_, nullptr);
  }

  // Leaves that the tree does not have are empty, so the host need not wait to count them.
  void refit(const Workspace& work) const {
    name_leaves(work, input_.refit.leaf_of_row.data, nullptr);
    input_.refit.compute(setup_.rules.num_leaves);
    apply_leaves(work, input_.refit.values.data, most_valid_rows_, nullptr);
  }

  const GrowerInput input_;
  const OwnedSetup setup_{input_};
  const LayoutPlanner planner_{setup_, input_};
  SlotRows rows_{planner_.most(), setup_.rows};
  RecordRing ring_{setup_};
  std::vector<Buffer<FeatureView>> valid_views_;
  Buffer<ScoredSet> valid_sets_;
  int64_t most_valid_rows_ = 0;
  std::vector<Lane> lanes_;
  std::optional<HistogramExchange> exchange_;
};

}  // namespace

std::unique_ptr<Grower> make_grower(GrowerInput input) {
  return std::make_unique<CudaGrower>(std::move(input));
}

}  // namespace treemill
