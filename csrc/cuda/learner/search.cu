// FeatureSearch by a block: categories, long features, and several columns of gradients.
#include "common/learner/search.hpp"
#include "cuda/learner/steps.cuh"
#include "cuda/learner/warp_search.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 256;

// Calls store(line, place, load(line, place)) for all places of all lines. A thread's loads leave
// together, which they could not do between stores that might touch the same memory.
template <class Load, class Store>
__device__ void transfer(int32_t lines, int32_t length, const Load& load, const Store& store) {
  constexpr int kEach = 4;
  const int32_t count = lines * length;
  const auto line_of = [&](int32_t index) { return uint32_t(index) / length; };
  strided(threadIdx.x, count, kEach * kThreads, [&](int32_t first) {
    int64_t values[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int32_t index = lesser(first + i * kThreads, count - 1);
      values[i] = load(line_of(index), index - line_of(index) * length);
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int32_t index = first + i * kThreads;
      if (index < count) store(line_of(index), index - line_of(index) * length, values[i]);
    }
  });
}

struct BlockTeam {
  static constexpr int32_t size = kThreads;
  int32_t rank;

  __device__ void sync() const { __syncthreads(); }

  template <class Real>
  __device__ Choice<Real> best(Choice<Real> choice) const {
    __shared__ Real worths[kThreads / kWarp];
    __shared__ int32_t orders[kThreads / kWarp];
    choice = warp_best(choice);
    if (rank % kWarp == 0) worths[rank / kWarp] = choice.worth, orders[rank / kWarp] = choice.order;
    sync();
    for (int warp = 0; warp < kThreads / kWarp; ++warp) {
      const Choice<Real> other{worths[warp], orders[warp]};
      if (other.beats(choice)) choice = other;
    }
    sync();
    return choice;
  }

  // A bitonic network whose comparisons all point one way, so that it needs no padding.
  template <class Before>
  __device__ void sort(int32_t* order, int32_t count, Before before) const {
    sync();
    for (int32_t run = 2; run < 2 * count; run *= 2) {
      for (int32_t gap = run / 2; gap; gap /= 2) {
        for (int32_t pair = rank; pair < count; pair += size) {
          const int32_t low = 2 * pair - (pair & (gap - 1));
          const int32_t high = low ^ (2 * gap == run ? run - 1 : gap);
          if (high >= count) continue;
          const int32_t a = order[low], b = order[high];
          if (before(b, a)) order[low] = b, order[high] = a;
        }
        sync();
      }
    }
  }

  template <class Term>
  __device__ void prefixes(int64_t* prefix, int32_t lines, int32_t length, const Term& term) const {
    const int64_t stride = length + 1;
    transfer(lines, length, term, [&](int32_t line, int32_t place, int64_t value) {
      prefix[line * stride + place + 1] = value;
    });
    sync();
    for (int32_t line = rank / kWarp; line < lines; line += size / kWarp) {
      int64_t* const sums = prefix + line * stride + 1;
      if (rank % kWarp == 0) sums[-1] = 0;
      accumulate(sums, length);
    }
    sync();
  }
};

__device__ void subtract(const HistogramView& parent, const HistogramView& smaller, int32_t planes,
                         const LaidFeature& laid) {
  transfer(
      planes + 1, laid.bins,
      [&](int32_t line, int32_t bin) {
        const int32_t cell = laid.first_cell + bin;
        return parent.word(line, planes, cell) - smaller.word(line, planes, cell);
      },
      [&](int32_t line, int32_t bin, int64_t rest) {
        if (line < planes) return parent.set(line, laid.first_cell + bin, rest);
        parent.counts[laid.first_cell + bin] = rest;
      });
}

template <class Real>
__global__ void __launch_bounds__(kThreads, 3) search_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  TREEMILL_DYNAMIC_SHARED(int64_t, shared);
  const Setup& setup = work.setup;
  const Capacities& most = work.most;
  const LayoutCounts layout = work.control->layout;
  const int32_t planes = setup.splits.size(), first = layout.scans + layout.short_scans;
  const uint32_t features = layout.features - first, tasks = 2 * features * work.control->jobs;
  int64_t* const scratch =
      most.search_words ? work.search_scratch + blockIdx.x * most.search_words : shared;
  for (uint32_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int32_t side = task % 2, own = task / 2 % features, job_index = task / 2 / features;
    const NodeJob& job = work.jobs[job_index];
    if (!work.is_searched(job, side)) continue;
    const LaidFeature laid = work.layout.features[first + own];
    const int32_t place = work.feature_places[first + own];
    const Node& node = work.nodes[job.node[side]];
    const HistogramView sums = work.histogram(job.histogram[side], layout.cells);
    const int64_t line = work.candidate_line(job_index, side);

    if (side && place < setup.tree_features) {
      subtract(sums, work.histogram(job.histogram[0], layout.cells), planes, laid);
    }
    __syncthreads();
    Split split;
    if (place < setup.tree_features && may_use(setup, work.nodes, node, laid.feature, place)) {
      const auto histogram = [sums, planes, cell = laid.first_cell](int32_t plane, int32_t bin) {
        return sums.word(plane, planes, cell + bin);
      };
      split =
          FeatureSearch<Real, BlockTeam, decltype(histogram)>(
              setup, work.planes, node, laid.feature, {int32_t(threadIdx.x)}, histogram, scratch)
              .run(work.candidate_categories + (line * most.searched + own) * setup.category_limit);
    }
    if (threadIdx.x == 0) work.candidates[line * most.layout.features + first + own] = split;
  }
}

}  // namespace

void search_features(const Step& step) {
  const Squad& squad = step.squad;
  const int64_t tasks = squad.most([&](const Workspace& work) {
    return int64_t{2} * work.most.searched * lesser(step.most_jobs, work.most.jobs);
  });
  // Each block has scratch memory of its own, so the tree with the least sets the limit.
  const int64_t room = -squad.most([](const Workspace& work) { return -work.most.search_blocks; });
  const size_t words = squad.most([](const Workspace& work) {
    const Capacities& most = work.most;
    return most.search_words ? 0 : SearchScratch::words(work.setup.splits.size(), most.search_bins);
  });
  launch(
      squad.first().setup.rules.float32_gain ? search_kernel<float> : search_kernel<double>,
      {squad.blocks_for(lesser(tasks, room), 1, 8), kThreads, words * sizeof(int64_t), step.stream},
      squad.lanes());
}

}  // namespace treemill
