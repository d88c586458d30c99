// Takes each new node's best split, then chooses the nodes to expand.
//
// Best-first growth splits the first num_leaves - 1 nodes in the order of `splits_before`. The
// first that many of the nodes known so far are the contenders. A step expands all that it has not
// yet, and their children may then push others out. When no contender is left to expand, they are
// the tree.
#include "cuda/learner/chunks.cuh"
#include "cuda/learner/list_space.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kMostThreads = kWarp * kWarp;

__device__ bool needs_code_set(const FeatureInfo& info) {
  return info.categorical || (info.view.coding.merged() && !info.view.coding.listed());
}

// One warp marks the stored codes that go left.
__device__ void fill_code_set(const Workspace& work, int32_t node, const Split& split,
                              const uint16_t* listed) {
  const FeatureInfo info = work.setup.info[split.feature];
  if (!needs_code_set(info)) return;
  const int lane = threadIdx.x % kWarp;
  const int32_t words = work.most.set_words;
  uint32_t* const set = work.code_sets + int64_t{node} * words;
  if (info.view.coding.merged()) {
    const Test test{split.feature, 0, 0, split.bin, split.missing_left, info.categorical};
    for (int32_t word = 0; word < lesser(words, 256 / kWarp); ++word) {
      const int32_t bin = info.view.coding.bin_of(word * kWarp + lane);
      const uint32_t lefts = __ballot_sync(kAllLanes, test.sends_left(bin, listed));
      if (lane == 0) set[word] = lefts;
    }
    return;
  }
  strided(lane, words, kWarp, [&](int32_t word) { set[word] = 0; });
  __syncwarp();
  strided(lane, int32_t{split.bin}, kWarp,
          [&](int32_t i) { atomicOr(set + listed[i] / kWarp, 1u << listed[i] % kWarp); });
}

// One warp replaces the root's count, which includes the rows outside the bag.
__device__ void count_root(const Workspace& work) {
  const LaidFeature laid = work.layout.features[0];
  int32_t count = 0;
  strided(threadIdx.x % kWarp, laid.bins, kWarp,
          [&](int32_t bin) { count += work.pool[laid.first_cell + bin]; });
  count = warp_sum(count);
  if (threadIdx.x % kWarp == 0) work.nodes[0].count = count;
}

// The index of the best of `count` candidates, for all lanes of a warp.
__device__ int32_t best_of(const Split* candidates, int32_t count) {
  constexpr int kEach = 4;
  Split best;
  int32_t index = 0;
  strided(threadIdx.x % kWarp, count, kEach * kWarp, [&](int32_t first) {
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      const int32_t i = lesser(first + turn * kWarp, count - 1);
      const Split other{candidates[i].gain, candidates[i].feature};
      if (other.beats(best)) best = other, index = i;
    }
  });
  // No gain is negative, so their bits order as they do.
  const uint32_t claim = holds_warp_max(bit_cast<uint64_t>(best.gain)) ? ~best.feature : 0;
  return warp_max(claim == warp_max(claim) ? index : 0);
}

// One warp picks a node's split from those of its features.
__device__ void settle(const Workspace& work, int32_t job_index, int32_t side) {
  const Setup& setup = work.setup;
  const LayoutCounts& layout = work.control->layout;
  const NodeJob& job = work.jobs[job_index];
  const int32_t node = job.node[side], lane = threadIdx.x % kWarp;
  if (!work.is_searched(job, side)) return;
  const int64_t line = work.candidate_line(job_index, side);
  const Split* const candidates = work.candidates + line * work.most.layout.features;
  const int32_t index = best_of(candidates, layout.features);
  Split best = candidates[index];
  if (work.lists && work.lists->choices[line].split.beats(best)) [[unlikely]] {
    best = work.lists->choices[line].split;
  }
  if (!best.exists()) return;
  if (lane == 0) {
    work.nodes[node].split = best;
    atomicMin(&work.marks[node].priority, bit_cast<int32_t>(float(best.gain)));
  }
  if (!work.most.set_words) return;
  const uint16_t* listed = nullptr;
  if (setup.info[best.feature].categorical) {
    const int32_t own = index - layout.scans - layout.short_scans;
    listed = work.candidate_categories + (line * work.most.searched + own) * setup.category_limit;
    uint16_t* const kept = work.categories + int64_t{node} * setup.category_limit;
    strided(lane, int32_t{best.bin}, kWarp, [&](int32_t i) { kept[i] = listed[i]; });
  }
  fill_code_set(work, node, best, listed);
}

// The team calls put(item, place) for the items that pick(index) does not give as -1. Places
// follow the indices, so that all workers number their nodes alike. Returns how many there are.
template <class Pick, class Put>
__device__ int32_t compact(Team team, int32_t count, const Pick& pick, const Put& put) {
  __shared__ int32_t by_warp[kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int32_t kept = 0;
  strided(0, count, team.size, [&](int32_t first) {
    const int32_t index = first + threadIdx.x, item = index < count ? pick(index) : -1;
    const uint32_t votes = __ballot_sync(kAllLanes, item >= 0);
    if (lane == 0) by_warp[warp] = __popc(votes);
    const int32_t total = __syncthreads_count(item >= 0);
    const int32_t before = warp_sum(lane < warp ? by_warp[lane] : 0);
    if (item >= 0) put(item, kept + before + __popc(votes & ((1u << lane) - 1)));
    kept += total;
    __syncthreads();
  });
  return kept;
}

__device__ bool comes_before(const Workspace& work, int32_t a, int32_t b) {
  const int32_t first = work.marks[a].priority, second = work.marks[b].priority;
  return first != second ? first > second : splits_before(work.nodes, a, b);
}

// The team finds the node that `rank` others of the list come before, by random pivots.
__device__ int32_t select(const Workspace& work, Team team, const int32_t* list, int32_t count,
                          int32_t rank) {
  constexpr int8_t kRuledOut = 2;
  __shared__ int32_t earlier;
  __shared__ uint32_t lots[2];
  int32_t pivot = list[count - 1], side = 0;
  for (uint32_t turn = 0;; ++turn) {
    if (threadIdx.x == 0) earlier = 0, lots[0] = lots[1] = UINT32_MAX;
    __syncthreads();
    team.each(count, [&](int32_t i) {
      const bool in_play = (turn == 0 || work.sides[i] == side) && list[i] != pivot;
      const int8_t later = work.sides[i] =
          in_play ? !comes_before(work, list[i], pivot) : kRuledOut;
      if (later == 0) atomicAdd(&earlier, 1);
      if (in_play) atomicMin(lots + later, draw32(turn, i) << 16 | i);
    });
    __syncthreads();
    const int32_t found = earlier;
    side = found < rank;
    const uint32_t lot = lots[side];
    __syncthreads();
    if (found == rank) return pivot;
    if (side) rank -= found + 1;
    pivot = list[lot & 0xffff];
  }
}

// The team keeps the first `wanted` nodes of the list, and calls drop(node) for the rest.
template <class Drop>
__device__ void keep_first(const Workspace& work, Team team, int32_t* list, int32_t count,
                           int32_t wanted, const Drop& drop) {
  const int32_t last = select(work, team, list, count, wanted - 1);
  compact(
      team, count,
      [&](int32_t i) { return comes_before(work, last, list[i]) ? drop(list[i]), -1 : list[i]; },
      [&](int32_t node, int32_t place) { list[place] = node; });
}

__device__ void expand(const Workspace& work, int32_t index, int32_t expansion) {
  const Node node = work.nodes[index];
  const Mark mark = work.marks[index];
  const Split& split = node.split;
  const FeatureInfo info = work.setup.info[split.feature];
  const int32_t left = work.nodes[index].left = 2 * expansion + 1;
  for (int right = 0; right < 2; ++right) {
    work.nodes[left + right] = child_node(work.setup, node, index, right);
    work.marks[left + right] = {mark.priority, right ? expansion + 1 : mark.bucket, mark.histogram,
                                kUnnamed};
  }
  const int32_t bits = info.view.coding.listed() ? 16 : info.view.bits;
  const uint32_t unit = 1u << (32 - bits), first = split.missing_left ? 0 : unit;
  Route route;
  route.column = work.turns ? split.feature : (info.view.column - work.bins) / 256;
  route.flags = needs_code_set(info) ? Route::kBySet : 0;
  route.span = route.flags ? index : (split.bin + 1) * unit - 1 - first;
  route.first_left = first >> 16;
  route.right_bucket = expansion + 1;
  route.log_bits = __ffs(bits) - 1;
  work.routes[mark.bucket] = route;
}

__device__ void add_job(const Workspace& work, int32_t index, int32_t job, uint32_t place) {
  const Node& node = work.nodes[index];
  const Mark mark = work.marks[index];
  const int32_t lefts = node.split.left_count, rights = node.split.right_count;
  const bool right = rights < lefts;
  const int32_t rows = lesser(lefts, rights);
  const HistogramId histogram{place, rows > work.control->narrow_rows};
  work.jobs[job] = {{node.left + right, node.left + !right},
                    {histogram, mark.histogram},
                    {rows, greater(lefts, rights)},
                    node.depth + 1,
                    rows};
  work.marks[node.left + right].histogram = histogram;
  work.cursors[job] = 0;
  Route& route = work.routes[mark.bucket];
  route.job = job, route.flags |= right ? Route::kListsRight : Route::kListsLeft;
}

// Where histograms are rebuilt, each child is summed from its own rows, in the place of its job.
__device__ void add_lone_jobs(const Workspace& work, int32_t index, uint32_t first_job) {
  const Node& node = work.nodes[index];
  for (uint32_t job = first_job; job < first_job + 2; ++job) {
    const int32_t right = job - first_job;
    const int32_t rows = right ? node.split.right_count : node.split.left_count;
    const HistogramId histogram{job, rows > work.control->narrow_rows};
    work.jobs[job] = {{node.left + right, -1}, {histogram}, {rows}, node.depth + 1, rows};
    work.cursors[job] = 0;
  }
  Route& route = work.routes[work.marks[index].bucket];
  route.job = first_job, route.flags |= Route::kListsLeft | Route::kListsRight;
}

// The team records the contenders as the tree, and finds the leaf of each bucket.
__device__ void finish(const Workspace& work, Team team, int32_t branches, int32_t expansions) {
  const Setup& setup = work.setup;
  const TreeRecord record = work.record();
  const Node* const nodes = work.nodes;
  Mark* const marks = work.marks;
  team.each(branches, [&](int32_t i) { marks[work.contenders[i]].name = i; });
  __syncthreads();
  const int32_t leaves = compact(
      team, greater(2 * branches, 1),
      [&](int32_t i) {
        const int32_t node = branches ? nodes[work.contenders[i / 2]].left + i % 2 : 0;
        return marks[node].name == kUnnamed ? node : -1;
      },
      [&](int32_t node, int32_t leaf) { marks[node].name = ~leaf, work.leaf_nodes[leaf] = node; });
  if (threadIdx.x == 0) *record.leaves = leaves;
  team.each(branches, [&](int32_t i) {
    const int64_t node = work.contenders[i], left = nodes[node].left;
    record.set_branch(setup, i, nodes[node].split, work.categories + node * setup.category_limit,
                      marks[left].name, marks[left + 1].name);
  });
  team.each(expansions + 1, [&](int32_t bucket) {
    int32_t node = 2 * bucket;
    while (marks[node].name == kUnnamed) node = nodes[node].parent;
    while (marks[node].name >= 0) node = nodes[node].left;
    work.leaf_of_bucket[bucket] = ~marks[node].name;
  });
  team.each(int64_t{leaves} * (setup.values.size() + 1), [&](int64_t i) { work.leaf_sums[i] = 0; });
}

template <bool kRebuilds>
__device__ void plan(const Workspace& work, Team team, int32_t& free_places) {
  Control& control = *work.control;
  const Node* const nodes = work.nodes;
  const int32_t branches = work.setup.rules.num_leaves - 1, expansions = control.expansions;
  const int32_t known = control.contenders, searched = 2 * control.jobs;
  team.each(expansions + 1, [&](int32_t i) { work.routes[i] = {}; });
  const auto release = [&](int32_t node) {
    if (kRebuilds) return;
    work.free_places[atomicAdd(&free_places, 1)] = work.marks[node].histogram.place;
  };

  int32_t contenders =
      known + compact(
                  team, searched,
                  [&](int32_t i) {
                    const int32_t node = work.jobs[i / 2].node[i % 2];
                    if (node < 0 || nodes[node].split.exists()) return node;
                    return release(node), -1;
                  },
                  [&](int32_t node, int32_t place) { work.contenders[known + place] = node; });
  if (contenders > branches) [[unlikely]] {
    keep_first(work, team, work.contenders, contenders, branches, [&](int32_t node) {
      if (!nodes[node].left) release(node);
    });
    contenders = branches;
  }
  const int32_t unexpanded = compact(
      team, contenders,
      [&](int32_t i) { return nodes[work.contenders[i]].left ? -1 : work.contenders[i]; },
      [&](int32_t node, int32_t place) { work.open[place] = node; });
  // The first unexpanded contender is certain to be in the tree, and there is room for all such.
  const int32_t room = lesser(unexpanded, greater(work.most.speculations - expansions, 1));
  const int32_t routed = kRebuilds ? lesser(room, work.most.places / 2) : room;
  if (routed < unexpanded) [[unlikely]] {
    keep_first(work, team, work.open, unexpanded, routed, [](int32_t) {});
  }

  team.each(routed, [&](int32_t i) {
    expand(work, work.open[i], expansions + i);
    if (!children_can_split(work.setup, nodes[work.open[i]])) release(work.open[i]);
  });
  __syncthreads();
  const int32_t parents = compact(
      team, routed,
      [&](int32_t i) {
        return children_can_split(work.setup, nodes[work.open[i]]) ? work.open[i] : -1;
      },
      [&](int32_t node, int32_t job) {
        kRebuilds ? add_lone_jobs(work, node, 2 * job)
                  : add_job(work, node, job, work.free_places[free_places - 1 - job]);
      });
  const int32_t jobs = parents << kRebuilds;

  const bool finished = jobs == 0 && routed == unexpanded;
  if (threadIdx.x == 0) {
    control.expansions = expansions + routed, control.contenders = contenders;
    control.free_places = free_places - jobs;
    control.routed = routed, control.jobs = jobs, control.finished = finished;
    control.chunks = control.cleared = 0;
  }
  if (finished) finish(work, team, contenders, expansions + routed);
  if (jobs && !work.distributed) place_jobs(work, team, jobs);
}

// Whether every other block has been here, and its writes are visible.
__device__ bool is_last_block(int32_t* arrivals) {
  __syncthreads();
  if (gridDim.x == 1) return true;
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicAdd(arrivals, 1) == int32_t(gridDim.x) - 1;
    __threadfence();
    if (last) *arrivals = 0;
  }
  return __syncthreads_or(last);
}

// A warp settles each node. The rest needs few threads, and more would only delay its barriers.
template <bool kRebuilds>
__global__ void __launch_bounds__(kMostThreads) plan_kernel(TREEMILL_LANES lanes, Team team) {
  const Workspace& work = lanes.own();
  __shared__ int32_t free_places;
  Control& control = *work.control;
  if (control.finished) {
    if (blockIdx.x == 0 && threadIdx.x == 0) control.routed = 0;
    return;
  }
  if (threadIdx.x == 0) free_places = control.free_places;
  const uint32_t warps = blockDim.x / kWarp, warp = blockIdx.x * warps + threadIdx.x / kWarp;
  strided(warp, 2 * control.jobs, gridDim.x * warps,
          [&](uint32_t i) { settle(work, i / 2, i % 2); });
  if (work.setup.rules.bagging_fraction < 1 && warp == 0 && control.expansions == 0) {
    count_root(work);
  }
  if (is_last_block(&control.arrivals) && threadIdx.x < team.size)
    plan<kRebuilds>(work, team, free_places);
}

}  // namespace

void plan_expansions(const Step& step) {
  // Where the host steps, a step's jobs are exact, and say nothing of the nodes that earlier ones
  // left.
  const Squad& squad = step.squad;
  const int64_t nodes = 2 * (step.is_exact ? squad.first().most.jobs : step.most_jobs);
  const unsigned threads = lesser<int64_t>(nodes * kWarp, kMostThreads);
  const Team team{lesser<uint32_t>(round_up(4 * nodes, kWarp), threads)};
  launch(squad.first().most.rebuilds ? plan_kernel<true> : plan_kernel<false>,
         {squad.blocks_for(2 * step.most_jobs, kWarp, 1), threads, 0, step.stream}, squad.lanes(),
         team);
}

}  // namespace treemill
