// Moves the rows of the expanded nodes to their children's buckets, and lists those of the smaller
// children. Rows are read in their stored order, so the columns and gradients stream.
#include "cuda/chunks.cuh"
#include "cuda/steps.cuh"

namespace treemill {
namespace {

constexpr int kMostThreads = 512, kRowsEach = 8;
constexpr int32_t kSharedRoutes = 2048, kSharedJobs = 2048;
constexpr int32_t kFewJobs = 8;  // Up to here a warp's rows are counted together.

struct Sweep {
  bool first;        // All rows are in the root, and `buckets` holds nothing yet.
  bool only_counts;  // Leaves each job's number of rows in `cursors`.
  int32_t shared_routes, shared_jobs;
};

// Work for the histograms, done here since this is the last kernel before them.
__device__ void prepare_chunks(const Workspace& work, const Control& control) {
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  for (int32_t index = (threads - 1 - thread) / kWarp; index < control.jobs;
       index += threads / kWarp) {
    const Job job = work.jobs[index];
    for (int32_t i = thread % kWarp; i < job.chunks; i += kWarp) {
      work.chunks[job.first_chunk + i] = nth_chunk(job, i, has_sole_chunk(job, control.layout));
    }
  }
  if (!control.cleared) return;
  const uint32_t parts = (gridDim.x - 1) / control.cleared + 1;
  for (uint32_t task = blockIdx.x; task < parts * control.cleared; task += gridDim.x) {
    const HistogramView histogram =
        work.histogram(work.cleared[task / parts], control.layout.cells);
    clear_words(histogram.counts, histogram.words(work.setup.splits.size()), task % parts, parts);
  }
}

__device__ bool goes_left(const Workspace& work, const Route& route, uint32_t row, uint32_t word) {
  const uint32_t code = word >> (row << route.log_bits) % 32 & ((1u << (1 << route.log_bits)) - 1);
  if (!route.by_set) return code - (route.test & 0xffff) <= route.test >> 16;
  const uint32_t* const set = work.code_sets + int64_t{route.test} * work.most.set_words;
  return __ldg(set + code / 32) >> code % 32 & 1;
}

// Gives each of a thread's rows the job that lists it, or -1.
__device__ void move_rows(const Workspace& work, const Sweep& sweep, const Route* routes,
                          const Bag& bag, uint32_t first_row, int32_t (&jobs)[kRowsEach]) {
  const uint32_t rows = work.setup.rows;
  uint32_t buckets[kRowsEach], words[kRowsEach];
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const uint32_t row = first_row + i * kWarp;
    buckets[i] = sweep.first || row >= rows ? 0 : work.buckets[row];
  }
  Route taken[kRowsEach];
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const uint32_t row = lesser(first_row + i * kWarp, rows - 1);
    taken[i] = routes[buckets[i]];
    const auto* column =
        reinterpret_cast<const uint32_t*>(work.bins + int64_t{taken[i].column} * 256);
    words[i] = taken[i].log_bits ? __ldg(column + (row >> (5 - taken[i].log_bits))) : 0;
  }
#pragma unroll
  for (int i = 0; i < kRowsEach; ++i) {
    const uint32_t row = first_row + i * kWarp;
    const Route& route = taken[i];
    jobs[i] = -1;
    if (row >= rows) continue;
    const bool left = !route.log_bits || goes_left(work, route, row, words[i]);
    if ((sweep.first || !left) && !sweep.only_counts) {
      work.buckets[row] = left ? 0 : route.right_bucket;
    }
    if ((left ? route.lists_left : route.lists_right) && bag.holds(row)) jobs[i] = route.job;
  }
}

// The whole warp calls this. Returns a row's place among those that `counts` has counted.
__device__ int32_t count_together(int32_t* counts, int32_t job) {
  const int lane = threadIdx.x % kWarp;
  const uint32_t peers = __match_any_sync(kAllLanes, job);
  const int leader = __ffs(peers) - 1;
  const int32_t first = job >= 0 && lane == leader ? atomicAdd(counts + job, __popc(peers)) : 0;
  return __shfl_sync(kAllLanes, first, leader) + __popc(peers & ((1u << lane) - 1));
}

__global__ void __launch_bounds__(kMostThreads, 2)
    route_kernel(TREEMILL_WORKSPACE work, Sweep sweep) {
  TREEMILL_DYNAMIC_SHARED(Route, shared_routes);
  int32_t* const counts = reinterpret_cast<int32_t*>(shared_routes + sweep.shared_routes);
  int32_t* const starts = counts + sweep.shared_jobs;
  const Control& control = *work.control;
  const int32_t all_jobs = control.jobs, buckets = control.expansions - control.routed + 1;
  if (!control.routed && !sweep.first) return;

  const bool by_block = all_jobs <= sweep.shared_jobs, few_buckets = buckets <= sweep.shared_routes;
  for (int32_t i = threadIdx.x; few_buckets && i < buckets; i += blockDim.x) {
    shared_routes[i] = work.routes[i];
  }
  for (int32_t i = threadIdx.x; by_block && i < all_jobs; i += blockDim.x) counts[i] = 0;
  const Route* const routes = few_buckets ? shared_routes : work.routes;
  const Bag bag = work.setup.bag(control.id);
  const Pass pass = work.passes[0];
  __syncthreads();

  const uint32_t tile_rows = blockDim.x * kRowsEach;
  for (uint32_t tile = blockIdx.x * tile_rows; tile < uint32_t(work.setup.rows);
       tile += gridDim.x * tile_rows) {
    const uint32_t first_row = tile + threadIdx.x / kWarp * kWarp * kRowsEach + threadIdx.x % kWarp;
    int32_t jobs[kRowsEach], places[kRowsEach];
    move_rows(work, sweep, routes, bag, first_row, jobs);
    if (!all_jobs) continue;

    float first[kRowsEach], second[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      first[i] = jobs[i] < 0 ? 0 : __ldg(pass.high.values + first_row + i * kWarp);
      second[i] = jobs[i] < 0 ? 0 : __ldg(pass.low.values + first_row + i * kWarp);
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      if (all_jobs <= kFewJobs) {
        places[i] = count_together(counts, jobs[i]);
      } else if (jobs[i] >= 0) {
        places[i] =
            by_block ? atomicAdd(counts + jobs[i], 1) : atomicAdd(work.cursors + jobs[i], 1);
      }
    }
    if (by_block) {
      __syncthreads();
      for (int32_t job = threadIdx.x; job < all_jobs; job += blockDim.x) {
        if (counts[job]) starts[job] = atomicAdd(work.cursors + job, counts[job]), counts[job] = 0;
      }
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
  if (!sweep.only_counts) prepare_chunks(work, control);
}

__global__ void __launch_bounds__(kMostThreads) place_kernel(TREEMILL_WORKSPACE work) {
  const int32_t jobs = work.control->jobs;
  for (int32_t i = threadIdx.x; i < jobs; i += blockDim.x) work.jobs[i].rows = work.cursors[i];
  place_jobs(work, jobs);
}

}  // namespace

void route_rows(const Step& step) {
  const Workspace& work = step.work;
  const Capacities& most = work.most;
  Sweep sweep{step.is_root, false, lesser(most.expansions, kSharedRoutes),
              lesser(most.jobs, kSharedJobs)};
  const int64_t resident = 2 * most.multiprocessors;
  const bool few_rows = work.setup.rows < resident * kMostThreads * kRowsEach;
  const unsigned threads = few_rows ? kMostThreads / 2 : kMostThreads;
  // Enough blocks to clear the histograms, however few the rows.
  const unsigned blocks = clamped<int64_t>(ceil_div(work.setup.rows, threads * kRowsEach), resident,
                                           resident * kMostThreads / threads);
  const Grid grid{blocks, threads,
                  sweep.shared_routes * sizeof(Route) + 2 * sweep.shared_jobs * sizeof(int32_t),
                  step.stream};
  if (work.distributed) {  // The split gives a child's rows on all workers, not on this one.
    sweep.only_counts = true;
    launch(route_kernel, grid, work, sweep);
    launch(place_kernel, {1, kMostThreads, 0, step.stream}, work);
    sweep.only_counts = false;
  }
  launch(route_kernel, grid, work, sweep);
}

}  // namespace treemill
