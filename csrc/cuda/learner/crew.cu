// Queues the kernels of several growers' trees, in squads. One process replays each squad's as a
// graph. With several workers or too little memory, the host steps through one tree at a time.
#include <algorithm>
#include <bit>
#include <map>

#include "cuda/learner/grower.cuh"

namespace treemill {
namespace {

constexpr size_t kMostStreams = 8;
static_assert(kMostLanes <= std::size(Flags{}.each));

void build_histograms(const Step& step, const Band& band = {}) {
  sum_slots(step, band);
  sum_two_byte_features(step, band);
}

void choose_splits(const Step& step) {
  scan_thresholds(step);
  search_features(step);
  search_lists(step);
  plan_expansions(step);
  find_turns(step);
  route_rows(step);
}

// A tree limited by its depth takes that many steps. Any other takes at least those that double
// its leaves, and loops for the rest. Programmatic dependent launch would save a microsecond a
// kernel, but with it graphs on several streams fault or hang once in a few hundred rounds.
void queue_trees(const Squad& squad, cudaStream_t stream) {
  const int32_t jobs = squad.most(&Capacities::jobs);
  const int32_t steps = squad.most([](const Workspace& work) {
    const GrowthRules& rules = work.setup.rules;
    return work.most.by_depth() ? rules.max_depth
                                : int32_t(std::bit_width(uint32_t(rules.num_leaves - 1)));
  });
  const auto queue_step = [](const Step& step) { build_histograms(step), choose_splits(step); };
  find_magnitudes(squad, stream);
  start_trees(squad, stream);
  for (int32_t depth = 0; depth < steps; ++depth) {
    queue_step({squad, stream, depth == 0, clamped((1 << depth) / 2, 1, jobs)});
  }
  if (squad.most([](const Workspace& work) { return !work.most.by_depth(); })) {
    Flags finished{{}, int32_t(squad.size())};
    for (unsigned i = 0; i < squad.size(); ++i) {
      finished.each[i] = &squad.lanes().each[i].control->finished;
    }
    capture_loop(stream, finished,
                 [&](cudaStream_t inner) { queue_step({squad, inner, false, jobs}); });
  }
  sum_leaves(squad, stream);
  if (!squad.first().refitted) apply_leaves(squad, stream);
}

void grow_by_steps(const Squad& squad, CudaGrower& grower) {
  const Workspace& work = squad.first();
  const Setup& setup = work.setup;
  const AllReduce all_reduce = work.distributed ? grower.input().all_reduce : [](auto...) {};
  find_magnitudes(squad, nullptr);
  all_reduce(Combine::kMax, work.magnitudes, setup.sources(), sizeof(int32_t));
  if (work.distributed && !setup.rules.gradient_bits) {
    take_census(squad, nullptr);
    all_reduce(Combine::kSum, work.census, 2 * setup.splits.size(), sizeof(int32_t));
  }
  start_trees(squad, nullptr);
  Control control;
  for (bool is_root = true;; is_root = false) {
    backend::download(&control, work.control, sizeof control);
    if (control.finished) break;
    const Step step{squad, nullptr, is_root, greater(control.jobs, 1), true};
    if (control.jobs) {
      grower.rows().for_each_band([&](const Band& band) {
        if (!grower.rows().holds_whole_rows()) {
          backend::zero(&work.control->next_task, sizeof control.next_task);
          backend::zero(&work.control->next_run, sizeof control.next_run);
        }
        build_histograms(step, band);
      });
    }
    if (work.distributed) grower.exchange().sum(work, control, all_reduce);
    choose_splits(step);
  }
  sum_leaves(squad, nullptr);
  const int64_t sums = int64_t{control.contenders + 1} * (setup.values.size() + 1);
  all_reduce(Combine::kSum, work.leaf_sums, sums, sizeof(int64_t));
  if (!work.refitted) apply_leaves(squad, nullptr);
}

// One of a round's trees.
struct Member {
  CudaGrower* grower;
  int32_t output;

  const Workspace* lane() const { return &grower->lanes()[output % grower->lanes().size()]; }
};

// A squad with its launches, which serve whatever trees its lanes are given.
struct Formation {
  Squad squad;
  Graph graph;  // Null if the host leads it.
};

struct Shift {
  std::vector<Member> members;
  const Formation* formation;
};

class CudaCrew : public Crew {
 public:
  explicit CudaCrew(const std::vector<Grower*>& growers) {
    for (Grower* grower : growers) growers_.push_back(static_cast<CudaGrower*>(grower));
    // A grower with fewer lanes than trees takes several waves.
    std::vector<std::vector<Member>> waves;
    for (CudaGrower* grower : growers_) {
      for (int32_t output = 0; output < grower->trees_per_round(); ++output) {
        const size_t wave = output / grower->lanes().size();
        waves.resize(greater(waves.size(), wave + 1));
        waves[wave].push_back({grower, output});
      }
    }
    for (std::vector<Member>& members : waves) waves_.push_back(form_squads(members));
  }

  void grow(int32_t round) override {
    for (CudaGrower* grower : growers_) grower->open_round(round);
    for (const std::vector<Shift>& shifts : waves_) {
      // Work on the default stream would hold the other streams up, so it comes first or last.
      std::vector<std::vector<TreeOrder>> orders(shifts.size());
      for (size_t i = 0; i < shifts.size(); ++i) {
        for (const auto [grower, output] : shifts[i].members)
          orders[i].push_back(grower->prepare(output));
      }
      for (size_t i = 0; i < shifts.size(); ++i) {
        const auto& [squad, graph] = *shifts[i].formation;
        const cudaStream_t stream = graph && shifts.size() > 1 ? stream_for(i) : nullptr;
        order_trees(orders[i], stream);
        graph ? check(cudaGraphLaunch(graph.get(), stream))
              : grow_by_steps(squad, *shifts[i].members[0].grower);
      }
      for (const Shift& shift : shifts) refit(shift);
    }
  }

 private:
  // Trees of like size go together, since a squad takes as many steps as its deepest.
  std::vector<Shift> form_squads(std::vector<Member>& members) {
    std::ranges::stable_sort(members, std::greater(), [](const Member& member) {
      return member.lane()->setup.rules.num_leaves;
    });
    std::map<TreeKind, std::vector<Member>> kinds;
    std::vector<Shift> shifts;
    for (const Member& member : members) {
      if (member.grower->needs_host()) {
        shifts.push_back({{member}, formation_of({member})});
      } else {
        kinds[kind_of(*member.lane())].push_back(member);
      }
    }
    for (const auto& [kind, alike] : kinds) {
      const int64_t count = alike.size();
      const int64_t squads = ceil_div(count, kMostLanes);
      for (int64_t i = 0; i < squads; ++i) {
        const std::vector own(alike.begin() + count * i / squads,
                              alike.begin() + count * (i + 1) / squads);
        shifts.push_back({own, formation_of(own)});
      }
    }
    return shifts;
  }

  const Formation* formation_of(const std::vector<Member>& members) {
    std::vector<const Workspace*> lanes;
    for (const Member& member : members) lanes.push_back(member.lane());
    std::unique_ptr<Formation>& known = formations_[lanes];
    if (!known) {
      known.reset(new Formation{Squad(lanes)});
      if (!members[0].grower->needs_host()) {
        known->graph = capture([&](cudaStream_t stream) { queue_trees(known->squad, stream); });
      }
    }
    return known.get();
  }

  cudaStream_t stream_for(size_t shift) {
    while (streams_.size() <= shift % kMostStreams) streams_.push_back(make_stream(true));
    return streams_[shift % kMostStreams].get();
  }

  // Leaves that a tree does not have are empty, so the host need not wait to count them.
  static void refit(const Shift& shift) {
    const Squad& squad = shift.formation->squad;
    if (!squad.first().refitted) return;
    name_leaves(squad, nullptr);
    for (const Member& member : shift.members) {
      member.grower->input().refit.compute(member.output, member.lane()->setup.rules.num_leaves);
    }
    apply_leaves(squad, nullptr);
  }

  std::vector<CudaGrower*> growers_;
  std::map<std::vector<const Workspace*>, std::unique_ptr<Formation>> formations_;
  std::vector<std::vector<Shift>> waves_;
  std::vector<Stream> streams_;
};

}  // namespace

std::unique_ptr<Crew> make_crew(const std::vector<Grower*>& growers) {
  return std::make_unique<CudaCrew>(growers);
}

}  // namespace treemill
