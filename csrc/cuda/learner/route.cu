// Moves the rows of the expanded nodes to their children's buckets, and lists those of the smaller
// children. Rows are read in their stored order, so the columns and gradients stream.
#include "cuda/learner/chunks.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 512;
constexpr int32_t kSharedRoutes = 2048, kSharedJobs = 2048;

struct Sweep {
  bool first;        // All rows are in the root, and `buckets` holds nothing yet.
  bool only_counts;  // Leaves each job's number of rows in `cursors`.
  int32_t shared_routes, shared_jobs;
  uint32_t movers;  // This many blocks move rows, and the rest prepare the histograms.
};

// Work for the histograms, done here since this is the last kernel before them.
__device__ void prepare_chunks(const Workspace& work, const Control& control, uint32_t block,
                               uint32_t blocks) {
  constexpr int kWarps = kThreads / kWarp;
  for (int32_t index = (blocks - 1 - block) * kWarps + threadIdx.x / kWarp; index < control.jobs;
       index += blocks * kWarps) {
    const NodeJob job = work.jobs[index];
    for (int32_t i = threadIdx.x % kWarp; i < job.chunks; i += kWarp) {
      work.chunks[job.first_chunk + i] = nth_chunk(job, i, has_sole_chunk(job, control.layout));
    }
  }
  if (!control.cleared) return;
  const uint32_t parts = (blocks - 1) / control.cleared + 1;
  for (uint32_t task = block; task < parts * control.cleared; task += blocks) {
    const HistogramView histogram =
        work.histogram(work.cleared[task / parts], control.layout.cells);
    clear_words(histogram.counts, histogram.words(work.setup.splits.size()), task % parts, parts);
  }
}

// Which of a thread's rows go right, as bits.
template <int kRowsEach>
__device__ uint32_t test_columns(const Workspace& work, const Route (&taken)[kRowsEach],
                                 uint32_t first_row) {
  uint32_t words[kRowsEach], rights = 0;
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const Route& route = taken[i];
    const auto* column = reinterpret_cast<const uint32_t*>(work.bins + int64_t{route.column} * 256);
    words[i] =
        route.moves_rows() ? __ldg(column + ((first_row + i * kWarp) >> (5 - route.log_bits))) : 0;
  }
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    words[i] <<= (~first_row << taken[i].log_bits) % 32;
    rights |= uint32_t(taken[i].exceeds(words[i])) << i;
  }
  if (work.most.set_words) {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const bool by_set = taken[i].flags & Route::kBySet;
      const uint32_t code = words[i] >> (32 - (1 << taken[i].log_bits));
      const uint32_t at = taken[i].span * work.most.set_words + code / 32;
      const uint32_t set = by_set ? __ldg(work.code_sets + at) : 0;
      rights = by_set ? (rights & ~(1u << i)) | (~set >> code % 32 & 1) << i : rights;
    }
  }
  return rights;
}

// Gives each of a thread's rows the job that lists it, or -1. Padding rows move like any other.
template <int kRowsEach, bool kGeneral>
__device__ void move_rows(const Workspace& work, const Sweep& sweep, const Route* routes,
                          uint32_t first_row, int32_t (&jobs)[kRowsEach]) {
  uint16_t* const buckets = work.buckets + first_row;
  uint32_t own_buckets[kRowsEach], rights = 0;
  Route taken[kRowsEach];
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) own_buckets[i] = sweep.first ? 0 : buckets[i * kWarp];
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    taken[i] = bit_cast<Route>(reinterpret_cast<const uint4*>(routes)[own_buckets[i]]);
  }
  if (kGeneral && work.turns) {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      rights |= (work.turns[first_row / kWarp + i] >> first_row % kWarp & 1) << i;
    }
  } else {
    rights = test_columns(work, taken, first_row);
  }
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const bool right = rights >> i & 1;
    if ((right || sweep.first) && !sweep.only_counts)
      buckets[i * kWarp] = right * taken[i].right_bucket;
    jobs[i] = taken[i].job_for(right, kGeneral);
  }
}

// Takes the padding and the rows outside the bag off their lists.
template <int kRowsEach>
__device__ void unlist(const Workspace& work, uint32_t first_row, int32_t (&jobs)[kRowsEach]) {
  const Bag bag = work.control->bag;
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const uint32_t row = first_row + i * kWarp;
    if (row >= uint32_t(work.setup.rows) || !bag.holds(row)) jobs[i] = -1;
  }
}

// Only the general kernel takes turns that were found before, or lists both children.
template <int kRowsEach, bool kGeneral = false>
__global__ void __launch_bounds__(kThreads, 2) route_kernel(TREEMILL_LANES lanes, Sweep sweep) {
  const Workspace& work = lanes.own();
  TREEMILL_DYNAMIC_SHARED(Route, shared_routes);
  int32_t* const counts = reinterpret_cast<int32_t*>(shared_routes + sweep.shared_routes);
  int32_t* const starts = counts + sweep.shared_jobs;
  const Control& control = *work.control;
  const int32_t all_jobs = control.jobs, buckets = control.expansions - control.routed + 1;
  if (!control.routed && !sweep.first) return;
  if (blockIdx.x >= sweep.movers) {
    if (sweep.only_counts) return;
    return prepare_chunks(work, control, blockIdx.x - sweep.movers, gridDim.x - sweep.movers);
  }

  const bool by_block = all_jobs <= sweep.shared_jobs, few_buckets = buckets <= sweep.shared_routes;
  constexpr Team kBlock{kThreads};
  kBlock.each(few_buckets ? buckets : 0, [&](int32_t i) { shared_routes[i] = work.routes[i]; });
  kBlock.each(by_block ? all_jobs : 0, [&](int32_t i) { counts[i] = 0; });
  const Route* const routes = few_buckets ? shared_routes : work.routes;
  const bool bagged = !control.bag.is_everything();
  const Pass pass = work.passes[0];
  __syncthreads();

  const uint32_t tile_rows = kThreads * kRowsEach;
  for (uint32_t tile = blockIdx.x * tile_rows; tile < uint32_t(work.setup.rows);
       tile += sweep.movers * tile_rows) {
    const uint32_t first_row = tile + threadIdx.x / kWarp * kWarp * kRowsEach + threadIdx.x % kWarp;
    int32_t jobs[kRowsEach] = {}, places[kRowsEach];
    const bool inside = first_row < uint32_t(round_up(work.setup.rows, kRowPadding));
    if (inside) move_rows<kRowsEach, kGeneral>(work, sweep, routes, first_row, jobs);
    if (!all_jobs) continue;
    if (bagged || tile + tile_rows > uint32_t(work.setup.rows)) unlist(work, first_row, jobs);

    const float *highs = pass.high.values + first_row, *lows = pass.low.values + first_row;
    float first[kRowsEach], second[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      first[i] = jobs[i] < 0 ? 0 : __ldg(highs + i * kWarp);
      second[i] = jobs[i] < 0 || highs == lows ? 0 : __ldg(lows + i * kWarp);
    }
    if (by_block) {
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i)
        places[i] = jobs[i] < 0 ? 0 : atomicAdd(counts + jobs[i], 1);
    } else {
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
        places[i] = jobs[i] < 0 ? 0 : atomicAdd(work.cursors + jobs[i], 1);
      }
    }
    if (by_block) {
      __syncthreads();
      kBlock.each(all_jobs, [&](int32_t job) {
        if (counts[job]) starts[job] = atomicAdd(work.cursors + job, counts[job]), counts[job] = 0;
      });
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      if (jobs[i] < 0 || sweep.only_counts) continue;
      const uint32_t row = first_row + i * kWarp;
      work.entries[places[i] + (by_block ? starts[jobs[i]] : 0)] = {
          row, pass.word(row, first[i], second[i])};
    }
  }
}

__global__ void __launch_bounds__(kThreads) place_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  const int32_t jobs = work.control->jobs;
  for (int32_t i = threadIdx.x; i < jobs; i += kThreads) work.jobs[i].rows = work.cursors[i];
  place_jobs(work, {kThreads}, jobs);
}

}  // namespace

void route_rows(const Step& step) {
  const Squad& squad = step.squad;
  // A thread's rows take turns, so it has few unless all threads have enough.
  const int64_t resident = 2 * squad.multiprocessors(), rows = squad.most_rows();
  const int64_t wanted = ceil_div(rows, resident * kThreads);
  const bool general = squad.first().turns || squad.first().most.rebuilds;
  const int rows_each = general ? 4 : wanted <= 2 ? 2 : wanted <= 4 ? 4 : 8;
  const auto kernel = general          ? route_kernel<4, true>
                      : rows_each == 2 ? route_kernel<2>
                      : rows_each == 4 ? route_kernel<4>
                                       : route_kernel<8>;
  const int64_t movers = lesser(ceil_div(rows, kThreads * rows_each), resident);
  const int64_t words = squad.most([](const Workspace& work) { return work.most.histogram_words; });
  const int64_t preparers =
      clamped(ceil_div(words * step.most_jobs, 64 * kThreads), resident / 8 + 1, resident);
  Sweep sweep{step.is_root, false,
              lesser<int32_t>(squad.most(&Capacities::expansions), kSharedRoutes),
              lesser<int32_t>(squad.most(&Capacities::jobs), kSharedJobs), uint32_t(movers)};
  const Grid grid{squad.blocks(movers + preparers), kThreads,
                  sweep.shared_routes * sizeof(Route) + 2 * sweep.shared_jobs * sizeof(int32_t),
                  step.stream};
  if (squad.first()
          .distributed) {  // The split gives a child's rows on all workers, not on this one.
    sweep.only_counts = true;
    launch(kernel, grid, squad.lanes(), sweep);
    launch(place_kernel, {squad.blocks(1), kThreads, 0, step.stream}, squad.lanes());
    sweep.only_counts = false;
  }
  launch(kernel, grid, squad.lanes(), sweep);
}

}  // namespace treemill
