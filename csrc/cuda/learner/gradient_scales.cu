// The scales and the width of one tree's integer gradients, and its first job.
#include <algorithm>

#include "cuda/learner/chunks.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 256, kRowsEach = 8;

struct TreeOrders {
  TreeOrder each[kMostLanes];
};

// The one launch of a tree whose arguments change, so that the rest can be replayed.
__global__ void order_kernel(const __grid_constant__ TreeOrders orders) {
  const TreeOrder& order = orders.each[threadIdx.x];
  order.control->id = order.id, order.control->record = order.record;
}

__global__ void __launch_bounds__(kThreads) magnitude_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  __shared__ int32_t by_warp[kThreads / kWarp];
  const Setup& setup = work.setup;
  const TreeId id = work.control->id;
  clear_words(work.pool, work.most.histogram_words, blockIdx.x, gridDim.x);

  const uint32_t index = blockIdx.x % setup.sources(), parts = gridDim.x / setup.sources();
  const GradientSource source = setup.source(id, index);
  int32_t most = 0;
  for (int64_t first = blockIdx.x / setup.sources() * kThreads * kRowsEach + threadIdx.x;
       first < setup.rows; first += parts * kThreads * kRowsEach) {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const int64_t row = lesser<int64_t>(first + i * kThreads, setup.rows - 1);
      most = greater(most, magnitude(source.values[row], source.hessian));
    }
  }
  most = warp_max(most);
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = most;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (const int32_t other : by_warp) most = greater(most, other);
    atomicMax(work.magnitudes + index, most);
  }
}

// A thread takes several of the sample's rows, since setting a plane up costs more than a row.
__device__ void count_drowned(const Workspace& work) {
  constexpr int kWarps = kThreads / kWarp, kEach = Census::kSample / kThreads, kPlanesEach = 2;
  __shared__ int32_t by_warp[kPlanesEach][kWarps];
  const Setup& setup = work.setup;
  const TreeId id = work.control->id;
  const int32_t planes = setup.splits.size();
  int32_t rows[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) rows[i] = Census::row(setup, id, i * kThreads + threadIdx.x);
  strided(0, planes, kPlanesEach, [&](int32_t first) {
    float values[kPlanesEach][kEach];
    int32_t most[kPlanesEach];
#pragma unroll
    for (int own = 0; own < kPlanesEach; ++own) {
      const int32_t index = lesser(first + own, planes - 1);
      const float* const column = setup.source(id, index).values;
      most[own] = work.magnitudes[index];
#pragma unroll
      for (int i = 0; i < kEach; ++i) values[own][i] = rows[i] < 0 ? 0 : column[rows[i]];
    }
#pragma unroll
    for (int own = 0; own < kPlanesEach; ++own) {
      const Plane plane(setup.source(id, lesser(first + own, planes - 1)), most[own], 16);
      int32_t counts = 0;  // Of nonzero values, and in the high half of drowned ones.
#pragma unroll
      for (const float value : values[own]) {
        counts += value == 0 ? 0 : 1 + (plane.is_below_one_step(value) << 16);
      }
      counts = warp_sum(counts);
      if (threadIdx.x % kWarp == 0) by_warp[own][threadIdx.x / kWarp] = counts;
    }
    __syncthreads();
    if (int32_t(threadIdx.x) < lesser(planes - first, +kPlanesEach)) {
      int32_t counts = 0;
      for (const int32_t part : by_warp[threadIdx.x]) counts += part;
      work.census[first + threadIdx.x] = {counts & 0xffff, counts >> 16};
    }
    __syncthreads();
  });
}

__global__ void __launch_bounds__(kThreads) census_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  count_drowned(work);
}

__device__ int32_t choose_bits(const Workspace& work) {
  if (work.setup.rules.gradient_bits) return work.setup.rules.gradient_bits;
  if (!work.distributed) count_drowned(work);
  bool wide = false;
  Team{kThreads}.each(work.setup.splits.size(),
                      [&](int32_t index) { wide |= work.census[index].wants_32_bits(); });
  return __syncthreads_or(wide) ? 32 : 16;
}

// Leaves `magnitudes` at zero for the next tree, and says whether all were usable.
__device__ bool set_scales(const Workspace& work, TreeId id, int32_t bits) {
  const Setup& setup = work.setup;
  bool unusable = false;
  Team{kThreads}.each(setup.sources(), [&](int32_t index) {
    const GradientSource source = setup.source(id, index);
    const int32_t most = work.magnitudes[index], value_plane = index - setup.first_value_source;
    work.magnitudes[index] = 0;
    unusable |= !is_usable(most);
    if (index < setup.splits.size()) work.planes[index] = {source, most, bits};
    if (value_plane >= 0) work.value_planes[value_plane] = {source, most, setup.total_rows};
  });
  return !__syncthreads_or(unusable);
}

__device__ void plant_root(const Workspace& work, TreeId id, int32_t bits) {
  const Setup& setup = work.setup;
  Control control{id, work.control->record, *work.layout.counts, setup.bag(id)};
  control.passes = Pass::count(setup.splits.size(), bits);
  if (bits < 32 && setup.splits.size() % 2) {
    control.count_pass = control.passes - 1;
  } else if (work.most.tables == 2) {
    control.count_pass = control.passes++;
  }
  control.narrow_rows = bits == 32 ? 0 : (1 << (32 - bits)) - 1;
  control.free_places = work.most.places - 1;
  control.jobs = 1;

  const HistogramId histogram{0, setup.total_rows > control.narrow_rows};
  const Division division = divide(work.most, control, 1, setup.rows);
  control.tile_slots = division.tile_slots;
  control.chunks = (uint32_t(setup.rows) + division.chunk_rows - 1) / division.chunk_rows;
  work.jobs[0] = {{0, -1}, {histogram}, {setup.total_rows}, 0, setup.rows, 0, 0, control.chunks};
  work.nodes[0] = root_node(setup, id);
  work.marks[0] = {INT32_MAX, 0, histogram, kUnnamed};
  *work.control = control;
}

__global__ void __launch_bounds__(kThreads) start_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  const Setup& setup = work.setup;
  const TreeId id = work.control->id;
  const TreeRecord record = work.record();
  Team{kThreads}.each(work.layout.counts->features, [&](int32_t i) {
    work.feature_places[i] = setup.feature_place(id, work.layout.features[i].feature);
  });
  Team{kThreads}.each(work.most.places - 1,
                      [&](int32_t i) { work.free_places[i] = work.most.places - 1 - i; });
  const int32_t bits = choose_bits(work);
  const bool usable = set_scales(work, id, bits);
  Team{kThreads}.each(Pass::count(setup.splits.size(), bits) + 1,
                      [&](int32_t i) { work.passes[i] = {setup, id, work.planes, bits, i}; });
  if (threadIdx.x == blockDim.x - 1) {
    *record.bad_gradients = !usable;
    plant_root(work, id, bits);
  }
}

}  // namespace

void order_trees(std::span<const TreeOrder> orders, cudaStream_t stream) {
  TreeOrders all{};
  std::ranges::copy(orders, all.each);
  launch(order_kernel, {1, unsigned(orders.size()), 0, stream}, all);
}

void find_magnitudes(const Squad& squad, cudaStream_t stream) {
  const int64_t sources = squad.first().setup.sources();
  const int64_t words = squad.most([](const Workspace& work) { return work.most.histogram_words; });
  const int64_t wanted = greater(ceil_div(squad.most_rows(), kThreads * kRowsEach),
                                 ceil_div(words, 64 * kThreads * sources));
  const int64_t parts = lesser(wanted, ceil_div(8 * squad.multiprocessors(), sources));
  launch(magnitude_kernel, {squad.blocks(parts * sources), kThreads, 0, stream}, squad.lanes());
}

void take_census(const Squad& squad, cudaStream_t stream) {
  launch(census_kernel, {squad.blocks(1), kThreads, 0, stream}, squad.lanes());
}

void start_trees(const Squad& squad, cudaStream_t stream) {
  launch(start_kernel, {squad.blocks(1), kThreads, 0, stream}, squad.lanes());
}

}  // namespace treemill
