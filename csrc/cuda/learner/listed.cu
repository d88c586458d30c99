// The split search among listed features, which keeps no histogram from one step to the next.
//
// A step groups each list's entries by the nodes that it searches. One side of any split lacks the
// default bin, so only a segment of min_data_in_leaf entries can hold one. A warp sums such a
// segment by bin, gives the default bin the rest of the node's total, and searches that.
#include "common/learner/search.hpp"
#include "cuda/learner/list_space.cuh"
#include "cuda/learner/steps.cuh"
#include "cuda/learner/warp_search.cuh"
#include "cuda/loops.cuh"

namespace treemill {
namespace {

constexpr int kThreads = kListWarps * kWarp;
constexpr int kEach = 4;                // Entries that a lane has on their way at once.
constexpr int32_t kGroupedLines = 512;  // One sweep over a list serves so many nodes.
constexpr uint16_t kNoLine = UINT16_MAX;

__device__ int lane_of_warp() { return threadIdx.x % kWarp; }

// Calls body(index) with a whole warp for each.
template <class Body>
__device__ void each_by_warp(int64_t count, const Body& body) {
  const int64_t warps = int64_t{gridDim.x} * kListWarps;
  for (int64_t i = blockIdx.x * kListWarps + threadIdx.x / kWarp; i < count; i += warps) body(i);
}

// A warp calls use(entry, fetch(row)) for each entry.
template <class Fetch, class Use>
__device__ void each_entry(const ListEntry* entries, int32_t count, const Fetch& fetch,
                           const Use& use) {
  strided(lane_of_warp(), count, kEach * kWarp, [&](int32_t first) {
    ListEntry own[kEach];
    uint32_t fetched[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) own[i] = entries[lesser(first + i * kWarp, count - 1)];
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      fetched[i] = first + i * kWarp < count ? fetch(own[i].row()) : 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (first + i * kWarp < count) use(own[i], fetched[i]);
    }
  });
  __syncwarp();
}

__device__ const Node& node_of(const Workspace& work, int32_t line) {
  return work.nodes[work.jobs[line / 2].node[line % 2]];
}

__device__ ListEntry* grouped_range(const Workspace& work, const FeatureView& view) {
  return work.lists->grouped + (view.entries() - work.lists->entries);
}

__global__ void __launch_bounds__(kThreads) open_lines_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  const ListWork& lists = *work.lists;
  constexpr Team kBlock{kThreads};
  const int32_t lines = 2 * work.control->jobs;
  if (threadIdx.x == 0) *lists.segment_count = 0;
  kBlock.each(work.control->expansions + 1, [&](int32_t i) { lists.line_of_bucket[i] = kNoLine; });
  kBlock.each(int64_t{lines} * (work.setup.splits.size() + 1),
              [&](int64_t i) { lists.totals[i] = 0; });
  __syncthreads();
  kBlock.each(lines, [&](int32_t line) {
    const NodeJob& job = work.jobs[line / 2];
    lists.choices[line] = {};
    if (!work.is_searched(job, line % 2)) return;
    lists.line_of_bucket[work.marks[job.node[line % 2]].bucket] = line;
  });
}

// Gives each row its line, and each line its totals.
__global__ void __launch_bounds__(kThreads) line_kernel(TREEMILL_LANES lanes, bool is_root) {
  const Workspace& work = lanes.own();
  const Control& control = *work.control;
  const int32_t planes = work.setup.splits.size(), rows = work.setup.rows;
  each_by_warp(control.jobs ? ceil_div(rows, kWarp) : 0, [&](int64_t group) {
    const int32_t row = lesser<int64_t>(group * kWarp + lane_of_warp(), rows - 1);
    const bool is_row = row == group * kWarp + lane_of_warp();
    const int32_t own = is_row && control.bag.holds(row)
                            ? work.lists->line_of_bucket[is_root ? 0 : work.buckets[row]]
                            : kNoLine;
    if (is_row) work.lists->line_of_row[row] = own;
    for (int32_t index = 0; index < control.passes; ++index) {
      const Pass& pass = work.passes[index];
      const uint32_t word = pass.word(row);
      for (int32_t line = kNoLine; (line = warp_max(own < line ? own : -1)) >= 0;) {
        const int32_t high = warp_sum(own == line ? Pass::high_half(word) : 0);
        const int32_t low = warp_sum(own == line ? pass.low_half(word) : 0);
        const int32_t count = __popc(__ballot_sync(kAllLanes, own == line));
        if (lane_of_warp()) continue;
        int64_t* const totals = work.lists->totals + int64_t{line} * (planes + 1);
        pass.emit(high, low, [&](int32_t plane, int64_t sum) { atomic_add(totals + plane, sum); });
        if (index == 0) atomic_add(totals + planes, count);
      }
    }
  });
}

// A warp makes a list's segments for `count` lines from `first_line` on. `placed` counts the
// entries of its segments so far.
__device__ void group_lines(const Workspace& work, int32_t feature, int32_t place,
                            int32_t first_line, uint32_t count, int32_t* cursors, int32_t& placed) {
  const Setup& setup = work.setup;
  const FeatureView view = setup.info[feature].view;
  const int lane = lane_of_warp();
  const uint16_t* const line_of_row = work.lists->line_of_row;
  const auto own_line = [&](int64_t row) { return line_of_row[row] - first_line; };
  strided(lane, count, kWarp, [&](uint32_t i) { cursors[i] = 0; });
  __syncwarp();
  each_entry(view.entries(), view.bits, own_line, [&](ListEntry, uint32_t line) {
    if (line < count) atomicAdd(cursors + line, 1);
  });
  const int32_t before = placed;
  strided(0, count, kWarp, [&](uint32_t first) {
    const uint32_t i = first + lane;
    const int32_t line = first_line + i, found = i < count ? cursors[i] : 0;
    const bool kept = found >= setup.rules.min_data_in_leaf &&
                      may_use(setup, work.nodes, node_of(work, line), feature, place);
    const int32_t end = placed + warp_prefix(kept ? found : 0);
    const uint32_t votes = __ballot_sync(kAllLanes, kept);
    const uint64_t next = __shfl_sync(
        kAllLanes, votes && !lane ? atomicAdd(work.lists->segment_count, __popc(votes)) : 0, 0);
    if (kept) {
      work.lists->segments[next + __popc(votes & ((1u << lane) - 1))] = {feature, line, end - found,
                                                                         found};
    }
    if (i < count) cursors[i] = kept ? end - found : -1;
    placed = __shfl_sync(kAllLanes, end, kWarp - 1);
  });
  __syncwarp();
  ListEntry* const grouped = grouped_range(work, view);
  each_entry(view.entries(), placed > before ? view.bits : 0, own_line,
             [&](ListEntry entry, uint32_t line) {
               if (line < count && cursors[line] >= 0)
                 grouped[atomicAdd(cursors + line, 1)] = entry;
             });
}

__global__ void __launch_bounds__(kThreads) group_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  __shared__ int32_t cursors[kListWarps][kGroupedLines];
  const Setup& setup = work.setup;
  const int32_t lines = 2 * work.control->jobs;
  each_by_warp(lines ? setup.features : 0, [&](int32_t feature) {
    const FeatureView& view = setup.info[feature].view;
    if (!view.coding.listed() || view.bits < setup.rules.min_data_in_leaf) return;
    const int32_t place = setup.feature_place(work.control->id, feature);
    if (place >= setup.tree_features) return;
    for (int32_t first = 0, placed = 0; first < lines; first += kGroupedLines) {
      group_lines(work, feature, place, first, lesser(lines - first, +kGroupedLines),
                  cursors[threadIdx.x / kWarp], placed);
    }
  });
}

// FeatureSearch's team for a numeric histogram that already lies where its prefixes go.
struct WarpTeam {
  static constexpr int32_t size = kWarp;
  int32_t rank;

  __device__ void sync() const { __syncwarp(); }

  template <class Real>
  __device__ Choice<Real> best(Choice<Real> choice) const {
    return warp_best(choice);
  }

  template <class Term>
  __device__ void prefixes(int64_t* prefix, int32_t lines, int32_t length, const Term&) const {
    for (int32_t line = 0; line < lines; ++line) {
      accumulate(prefix + int64_t{line} * (length + 1) + 1, length);
    }
    sync();
  }
};

// Fills lines of `bins` + 1 sums, of which the first is spare.
__device__ void sum_segment(const Workspace& work, const Segment& segment, int64_t* sums) {
  const FeatureView view = work.setup.info[segment.feature].view;
  const int32_t planes = work.setup.splits.size(), stride = view.coding.bins + 1;
  const auto add = [&](int32_t line, int32_t bin, int64_t term) {
    uint32_t* const words = reinterpret_cast<uint32_t*>(sums + int64_t{line} * stride + 1 + bin);
    add_wide(words, words + 1, term);
  };
  strided(lane_of_warp(), (planes + 1) * stride, kWarp, [&](int32_t i) { sums[i] = 0; });
  __syncwarp();
  for (int32_t index = 0; index < work.control->passes; ++index) {
    const Pass pass = work.passes[index];
    if (pass.kind == Pass::kCountOnly) continue;
    int64_t high = 0, low = 0;
    each_entry(
        grouped_range(work, view) + segment.first, segment.count,
        [&](int64_t row) { return pass.word(row); },
        [&](ListEntry entry, uint32_t word) {
          high += Pass::high_half(word), low += pass.low_half(word);
          pass.emit(Pass::high_half(word), pass.low_half(word),
                    [&](int32_t plane, int64_t sum) { add(plane, entry.bin(), sum); });
          if (index == 0) add(planes, entry.bin(), 1);
        });
    high = warp_sum(high), low = warp_sum(low);
    if (lane_of_warp()) continue;
    const auto add_rest = [&](int32_t line, int64_t listed) {
      const int64_t total = work.lists->totals[int64_t{segment.line} * (planes + 1) + line];
      add(line, view.coding.default_bin, total - listed);
    };
    pass.emit(high, low, add_rest);
    if (index == 0) add_rest(planes, segment.count);
  }
  __syncwarp();
}

// Few splits are as good as the best so far, and only those wait for the lock.
__device__ void offer(ListedChoice& choice, const Split& split) {
  const auto gain = bit_cast<unsigned long long>(split.gain);
  if (gain < __ldcg(&choice.gain) || gain < atomicMax(&choice.gain, gain)) return;
  while (atomicCAS(&choice.lock, 0, 1)) continue;
  __threadfence();
  const Split held{__ldcg(&choice.split.gain), __ldcg(&choice.split.feature)};
  if (split.beats(held)) choice.split = split;
  __threadfence();
  atomicExch(&choice.lock, 0);
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 6) segment_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  TREEMILL_DYNAMIC_SHARED(int64_t, shared);
  const int64_t words = work.lists->scratch_words;
  int64_t* const sums =
      (work.lists->scratch ? work.lists->scratch + blockIdx.x * kListWarps * words : shared) +
      threadIdx.x / kWarp * words;
  each_by_warp(*work.lists->segment_count, [&](int64_t index) {
    const Segment segment = work.lists->segments[index];
    sum_segment(work, segment, sums);
    const auto unread = [](int32_t, int32_t) { return int64_t{0}; };
    const Split split = FeatureSearch<Real, WarpTeam, decltype(unread)>(
                            work.setup, work.planes, node_of(work, segment.line), segment.feature,
                            {lane_of_warp()}, unread, sums)
                            .run_numeric();
    if (split.exists() && !lane_of_warp()) offer(work.lists->choices[segment.line], split);
    __syncwarp();
  });
}

}  // namespace

void search_lists(const Step& step) {
  const Squad& squad = step.squad;
  if (!squad.first().lists) return;
  const auto grid = [&](int64_t warps, size_t shared_bytes = 0) {
    return Grid{squad.blocks_for(warps, kListWarps, 16), kThreads, shared_bytes, step.stream};
  };
  launch(open_lines_kernel, grid(1), squad.lanes());
  launch(line_kernel, grid(ceil_div(squad.most_rows(), kWarp)), squad.lanes(), step.is_root);
  launch(group_kernel, grid(squad.most([](const Workspace& work) { return work.setup.features; })),
         squad.lanes());
  // Each block has scratch memory of its own, so the tree with the least sets the limit.
  const int64_t room =
      -squad.most([](const Workspace& work) { return -work.lists_on_host->most_blocks; });
  const int64_t segments =
      squad.most([](const Workspace& work) { return work.lists_on_host->most_segments; });
  const size_t words = squad.most([](const Workspace& work) {
    return work.lists_on_host->scratch ? 0 : kListWarps * work.lists_on_host->scratch_words;
  });
  launch(squad.first().setup.rules.float32_gain ? segment_kernel<float> : segment_kernel<double>,
         grid(lesser(segments, room * kListWarps), words * sizeof(int64_t)), squad.lanes());
}

}  // namespace treemill
