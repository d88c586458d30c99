// The best threshold of each numeric feature, for one column of gradients. A lane holds eight
// bins: a warp scans one long feature, or 32 short ones. The larger sibling's sums are made here.
#include <type_traits>

#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 128;

using Cells = Sums[kCellGroup];

template <class T>
struct alignas(16) Run {
  T values[kCellGroup];
};

// Eight cells as the pool holds them.
template <bool kWide>
struct Stored {
  using Gradient = std::conditional_t<kWide, int64_t, int32_t>;
  using Hessian = std::conditional_t<kWide, int64_t, uint32_t>;

  Run<Gradient> gradients;
  Run<Hessian> hessians{};
  Run<int32_t> counts;
  bool unit;

  template <class T>
  __device__ static Run<T>& run(T* cells) {
    return *reinterpret_cast<Run<T>*>(cells);
  }

  __device__ Stored(const HistogramView& from, int32_t cell) : unit(from.unit) {
    gradients = run(from.line<Gradient>(0) + cell);
    counts = run(from.counts + cell);
    if (!unit) hessians = run(from.line<Hessian>(1) + cell);
  }

  __device__ Sums operator[](int i) const {
    return {gradients.values[i], unit ? int64_t{counts.values[i]} : int64_t{hessians.values[i]},
            counts.values[i]};
  }

  __device__ void store(const HistogramView& to, int32_t cell) const {
    run(to.line<Gradient>(0) + cell) = gradients;
    run(to.counts + cell) = counts;
    if (!unit) run(to.line<Hessian>(1) + cell) = hessians;
  }
};

template <bool kWide>
__device__ void read_smaller(const HistogramView& smaller, int32_t cell, Cells& cells) {
  const Stored<kWide> stored(smaller, cell);
#pragma unroll
  for (int i = 0; i < kCellGroup; ++i) cells[i] = stored[i];
}

template <bool kWide, bool kSmallerIsWide>
__device__ void read_larger(const HistogramView& parent, const HistogramView& smaller, int32_t cell,
                            bool keep, Cells& cells) {
  Stored<kWide> stored(parent, cell);
  const Stored<kSmallerIsWide> sibling(smaller, cell);
#pragma unroll
  for (int i = 0; i < kCellGroup; ++i) {
    stored.gradients.values[i] -= sibling.gradients.values[i];
    stored.hessians.values[i] -= sibling.hessians.values[i];
    stored.counts.values[i] -= sibling.counts.values[i];
    cells[i] = stored[i];
  }
  if (keep) stored.store(parent, cell);
}

__device__ void read_cells(const Workspace& work, const NodeJob& job, int32_t side,
                           int32_t all_cells, int32_t cell, Cells& cells) {
  const HistogramView smaller = work.histogram(job.histogram[0], all_cells);
  const HistogramView parent = work.histogram(job.histogram[1], all_cells);
  const bool keep = job.depth + 1 < work.setup.rules.max_depth;
  if (side == 0) {
    smaller.wide ? read_smaller<true>(smaller, cell, cells)
                 : read_smaller<false>(smaller, cell, cells);
  } else if (smaller.wide) {
    read_larger<true, true>(parent, smaller, cell, keep, cells);
  } else if (parent.wide) {
    read_larger<true, false>(parent, smaller, cell, keep, cells);
  } else {
    read_larger<false, false>(parent, smaller, cell, keep, cells);
  }
}

__device__ Sums from_lane(const Sums& sums, int lane) {
  return {__shfl_sync(kAllLanes, sums.gradient, lane), __shfl_sync(kAllLanes, sums.hessian, lane),
          __shfl_sync(kAllLanes, sums.count, lane)};
}

// Single-precision worths in the units of the sums, where nothing but lambda_l2 shapes a leaf. They
// only say which thresholds are worth weighing exactly, which is seldom more than one.
struct Sieve {
  static constexpr float kMargin = 1e-4f;  // A hundred times the error.

  float least_hessian, l2, safe_hessian;
  int32_t min_count;
  float surely_reached = 0;

  __device__ Sieve(const Setup& setup, float hessian_step)
      : least_hessian(float(setup.least_hessian()) / hessian_step),
        l2(float(setup.rules.lambda_l2) / hessian_step),
        safe_hessian(float(setup.rules.min_sum_hessian_in_leaf) / hessian_step * (1 + kMargin)),
        min_count(setup.rules.min_data_in_leaf) {}

  __device__ float estimate(const Sums& left, const Sums& right) {
    const float g = left.gradient, other_g = right.gradient;
    const float h = left.hessian, other_h = right.hessian;
    const float worth = g * __fdividef(g, greater(h, least_hessian) + l2) +
                        other_g * __fdividef(other_g, greater(other_h, least_hessian) + l2);
    const bool enough = lesser(left.count, right.count) >= min_count;
    const bool is_sure = enough & (lesser(h, other_h) > safe_hessian) & (worth > surely_reached);
    surely_reached = is_sure ? worth : surely_reached;
    return enough ? worth : -1;
  }

  // Near the ends of float's range the estimates say nothing.
  __device__ float bar(float reached) const {
    const auto in_range = [](float value) { return value > 1e-25f && value < 1e30f; };
    return in_range(reached) && in_range(least_hessian + l2) ? reached * (1 - kMargin) : -1;
  }
};

// Which of a lane's bins might hold the best threshold, as bits.
__device__ uint32_t sift(Sieve sieve, const Cells& cells, Sums prefix, const Sums& total,
                         const Sums& missing, bool together) {
  float estimates[kCellGroup];
#pragma unroll
  for (int i = 0; i < kCellGroup; ++i) {
    prefix = prefix + cells[i];
    estimates[i] = sieve.estimate(prefix, total - prefix);
  }
  if (missing.count) {
    prefix = prefix - missing;
#pragma unroll
    for (int i = kCellGroup - 1; i >= 0; --i) {
      estimates[i] = greater(estimates[i], sieve.estimate(prefix, total - prefix));
      prefix = prefix - cells[i];
    }
  }
  const uint32_t reached = bit_cast<uint32_t>(sieve.surely_reached);  // It is not negative.
  const float bar = sieve.bar(bit_cast<float>(together ? warp_max(reached) : reached));
  uint32_t kept = 0;
#pragma unroll
  for (int i = 0; i < kCellGroup; ++i) kept |= uint32_t(!(estimates[i] < bar)) << i;
  return kept;
}

// Which of a lane's bins hold rows, as bits.
__device__ uint32_t filled(const Cells& cells) {
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kCellGroup; ++i) bits |= uint32_t(cells[i].count != 0) << i;
  return bits;
}

// For extra_trees: the bit of the drawn threshold, if it is among this lane's bins.
__device__ uint32_t draw_bin(const Node& node, int32_t feature, const Cells& cells,
                             const Sums& missing, bool together) {
  const int32_t own = together ? threadIdx.x % kWarp * kCellGroup : 0;
  const uint32_t present = filled(cells) & ~uint32_t(own == 0);
  int32_t first = present ? own + __ffs(present) - 1 : INT32_MAX;
  int32_t last = present ? own + 31 - __clz(present) : 0;
  if (together) first = -warp_max(-first), last = warp_max(last);
  const uint32_t at = drawn_threshold(node, feature, first, last, missing.count > 0) - own;
  return at < kCellGroup ? 1u << at : 0;
}

// They order as the values do, and both zeros are alike.
__device__ uint64_t ordered_bits(double value) {
  const int64_t bits = bit_cast<int64_t>(value + 0.0);
  return bits ^ (bits >> 63 | INT64_MIN);
}

// With `together`, the warp's lanes hold one feature and one of them writes its split.
template <class Real>
__device__ void scan_cells(const Workspace& work, const Node& node, const Judge<Real>& judge,
                           const LaidFeature& laid, const Cells& cells, bool together,
                           Split& result) {
  const Setup& setup = work.setup;
  const int lane = together ? threadIdx.x % kWarp : 0;
  Sums total{}, prefix{}, missing = cells[0];
#pragma unroll
  for (const Sums& cell : cells) total = total + cell;
  if (together) {
    const Sums through{warp_prefix(total.gradient), warp_prefix(total.hessian),
                       warp_prefix(total.count)};
    prefix = through - total, total = from_lane(through, kWarp - 1);
    missing = from_lane(missing, 0);
  }
  ThresholdScan<Real> scan(setup, node, judge, work.planes[0].step,
                           setup.splits.unit() ? 1 : work.planes[1].step, total, missing);
  const bool plain = sizeof(Real) == 8 && !judge.clips && judge.l1 == 0;
  uint32_t kept = filled(cells);
  if (setup.rules.extra_trees) {
    kept = draw_bin(node, laid.feature, cells, missing, together);
  } else if (plain) {
    kept &= sift({setup, float(scan.hessian_step)}, cells, prefix, total, missing, together);
  }
  // One copy of the exact arithmetic, which all lanes enter together whatever their bins.
  for (; kept; kept &= kept - 1) {
    const int last = __ffs(kept) - 1, bin = lane * kCellGroup + last;
    Sums left = prefix;
#pragma unroll
    for (int i = 0; i < kCellGroup; ++i) {
      if (i <= last) left = left + cells[i];
    }
    if (bin + 1 < laid.bins) scan.weigh_bin(bin, left);
  }
  if (together) {
    const bool best = holds_warp_max(ordered_bits(scan.best.worth));
    if (lane != __ffs(__ballot_sync(kAllLanes, best)) - 1) return;
  }
  result = scan.result(setup, laid.feature);
}

template <class Real, bool kClips>
__global__ void __launch_bounds__(kThreads, 4) scan_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  const Setup& setup = work.setup;
  const LayoutCounts layout = work.control->layout;
  const int lane = threadIdx.x % kWarp;
  const uint32_t units = layout.scans + (layout.short_scans + kWarp - 1) / kWarp;
  const uint32_t tasks = 2 * units * work.control->jobs, warps = gridDim.x * (kThreads / kWarp);
  for (uint32_t task = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp; task < tasks;
       task += warps) {
    const int32_t side = task % 2, unit = task / 2 % units, job_index = task / 2 / units;
    const bool together = unit < layout.scans;
    const int32_t index = together ? unit : layout.scans + (unit - layout.scans) * kWarp + lane;
    if (index >= layout.scans + layout.short_scans) continue;
    const NodeJob& job = work.jobs[job_index];
    const LaidFeature laid = work.layout.features[index];
    const int32_t place = work.feature_places[index];
    if (!work.is_searched(job, side)) continue;

    Split& result =
        work.candidates[work.candidate_line(job_index, side) * work.most.layout.features + index];
    const Node& node = work.nodes[job.node[side]];
    const int32_t first_bin = together ? lane * kCellGroup : 0;
    Cells cells = {};
    if (place < setup.tree_features && first_bin < laid.bins) {
      read_cells(work, job, side, layout.cells, laid.first_cell + first_bin, cells);
    }
    if (place >= setup.tree_features || !may_use(setup, work.nodes, node, laid.feature, place)) {
      if (first_bin == 0) result = {};
      continue;
    }
    Judge<Real> judge(setup, kClips ? node.low : -kUnbounded, kClips ? node.high : kUnbounded,
                      kClips ? laid.monotone : 0);
    judge.clips = kClips;  // As it was, but now the compiler knows.
    scan_cells(work, node, judge, laid, cells, together, result);
  }
}

}  // namespace

void scan_thresholds(const Step& step) {
  const Squad& squad = step.squad;
  const int64_t tasks = squad.most([&](const Workspace& work) {
    const LayoutCounts& layout = work.most.layout;
    return 2 * (layout.scans + ceil_div(layout.short_scans, kWarp)) *
           lesser(step.most_jobs, work.most.jobs);
  });
  // Most trees of a squad end before its deepest does, and their idle blocks cost time too.
  const int waves = squad.size() > 2 ? 4 : 16;
  const Setup& setup = squad.first().setup;
  const bool clips = Judge<double>(setup, 0, 0).clips;
  const auto kernel = setup.rules.float32_gain
                          ? (clips ? scan_kernel<float, true> : scan_kernel<float, false>)
                          : (clips ? scan_kernel<double, true> : scan_kernel<double, false>);
  launch(kernel, {squad.blocks_for(tasks, kThreads / kWarp, waves), kThreads, 0, step.stream},
         squad.lanes());
}

}  // namespace treemill
