// A block sums one chunk of rows, for one tile of slots and one pass, in tables shaped
// (code, slot). Each slot has a bank to itself, and a warp's lanes visit the slots in different
// orders, so no addition ever waits for another.
#include "cuda/chunks.cuh"
#include "cuda/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 512, kCodes = kTableWords / kTileSlots;
constexpr int kRowsInFlight = 4;

struct Task {
  Chunk chunk;
  Pass pass;
  int32_t first_slot, slots;
  bool first_pass, gives_counts;

  // Two lanes share a row of more than 16 slots. Shorter rows are summed in two copies.
  __device__ bool paired() const { return slots > kSlotGroup; }
  __device__ bool counts_apart() const {
    return gives_counts && (pass.kind == Pass::kTwoPlanes || pass.kind == Pass::kOneWidePlane);
  }
};

template <bool kIsRoot>
__device__ Chunk chunk_at(const Workspace& work, int32_t index) {
  return kIsRoot ? nth_chunk(work.jobs[0], index, false) : work.chunks[index];
}

template <bool kCountsApart>
__device__ __forceinline__ void add_row(uint32_t* tables, uint4 codes, uint32_t high,
                                        uint32_t low) {
  const uint32_t turn = threadIdx.x / 2 % kSlotGroup, column = turn + threadIdx.x % 2 * kSlotGroup;
  if (turn & 4) codes = {codes.y, codes.x, codes.w, codes.z};
  if (turn & 8) codes = {codes.z, codes.w, codes.x, codes.y};
  const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
  for (uint32_t i = 0; i < kSlotGroup; ++i) {
    const uint32_t code = __byte_perm(words[i / 4], 0, 0x4440 | (i ^ turn) % 4);
    uint32_t* const cell = tables + code * kTileSlots + (column ^ i);
    atomicAdd(cell, high);
    atomicAdd(cell + kTableWords, low);
    if (kCountsApart) atomicAdd(cell + 2 * kTableWords, 1u);
  }
}

template <bool kIsRoot, bool kCountsApart>
__device__ void fill(const Workspace& work, const Task& task, int32_t row_bytes, uint32_t* tables) {
  const Bag bag = kIsRoot ? work.setup.bag(work.control->id) : Bag{};
  const int32_t paired = task.paired(), stride = kThreads >> paired, rows = task.chunk.rows;
  const uint8_t* const woven =
      work.layout.woven + task.first_slot + (threadIdx.x & paired) * kSlotGroup;
  for (int32_t at = threadIdx.x >> paired; at < rows; at += kRowsInFlight * stride) {
    Entry entries[kRowsInFlight];
    uint4 codes[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const uint32_t index = task.chunk.first + lesser(at + i * stride, rows - 1);
      entries[i] = kIsRoot ? Entry{index, 0} : work.entries[index];
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      codes[i] = __ldg(reinterpret_cast<const uint4*>(woven + int64_t{entries[i].row} * row_bytes));
    }
    if (kIsRoot || !task.first_pass) {
      float first[kRowsInFlight], second[kRowsInFlight];
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        first[i] = __ldg(task.pass.high.values + entries[i].row);
        second[i] = __ldg(task.pass.low.values + entries[i].row);
      }
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        entries[i].word = task.pass.word(entries[i].row, first[i], second[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (at + i * stride >= rows || (kIsRoot && !bag.holds(entries[i].row))) continue;
      add_row<kCountsApart>(tables, codes[i], Pass::high_half(entries[i].word),
                            task.pass.low_half(entries[i].word));
    }
  }
}

// Moves each sum to the column (slot ^ code), so that a warp can read a slot's codes at once.
__device__ void skew(const Task& task, uint32_t* tables, int32_t lines) {
  constexpr int kLinesEach = 8;
  const int lane = threadIdx.x % kWarp;
  for (int32_t first = threadIdx.x / kWarp * kLinesEach; first < lines;
       first += kThreads / kWarp * kLinesEach) {
    uint32_t sums[kLinesEach];
#pragma unroll
    for (int i = 0; i < kLinesEach; ++i) sums[i] = tables[(first + i) * kTileSlots + lane];
    if (!task.paired()) {
#pragma unroll
      for (uint32_t& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, kSlotGroup);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kLinesEach; ++i) {
      tables[(first + i) * kTileSlots + (lane ^ (first + i) % kWarp)] = sums[i];
    }
  }
}

// A chunk is short enough that each of its true sums fits 32 bits, so these may wrap.
struct Tally {
  uint32_t high, low, count;

  __device__ void operator+=(const Tally& b) { high += b.high, low += b.low, count += b.count; }
};

// One warp takes a slot's sums to the pool.
__device__ void flush(const Workspace& work, const Task& task, const HistogramView& histogram,
                      const uint32_t* tables, int32_t column) {
  const Slot slot = work.layout.slots[task.first_slot + column];
  const int lane = threadIdx.x % kWarp;
  const bool counts_apart = task.counts_apart();
  const auto tally = [&](int32_t code) {
    const uint32_t* const sums = tables + code * kTileSlots + (column ^ code % kWarp);
    return Tally{sums[0], sums[kTableWords], sums[(1 + counts_apart) * kTableWords]};
  };
  const auto store = [&](int32_t cell, const Tally& sums) {
    const int64_t low = task.pass.low_is_signed() ? int64_t{int32_t(sums.low)} : sums.low;
    if (task.chunk.sole) {
      task.pass.emit(int32_t(sums.high), low,
                     [&](int32_t plane, int64_t sum) { histogram.set(plane, cell, sum); });
      if (task.gives_counts) histogram.counts[cell] = sums.count;
    } else if (sums.high | sums.low | sums.count) {
      task.pass.emit(int32_t(sums.high), low,
                     [&](int32_t plane, int64_t sum) { histogram.add(plane, cell, sum); });
      if (task.gives_counts) atomicAdd(histogram.counts + cell, int32_t(sums.count));
    }
  };
  if (slot.first_recipe < 0) {
#pragma unroll 2
    for (int32_t code = lane; code < slot.cells; code += kWarp) {
      store(slot.first_cell + code, tally(code));
    }
    return;
  }
  Tally all{};
  for (int32_t code = lane; code < kCodes; code += kWarp) all += tally(code);
  all = {warp_sum(all.high), warp_sum(all.low), warp_sum(all.count)};
  for (int32_t cell = lane; cell < slot.cells; cell += kWarp) {
    const Recipe recipe = work.layout.recipes[slot.first_recipe + cell];
    Tally sum{};
    recipe.for_each_code([&](int32_t code) { sum += tally(code); });
    if (recipe.complement) sum = {all.high - sum.high, all.low - sum.low, all.count - sum.count};
    store(slot.first_cell + cell, sum);
  }
}

template <bool kIsRoot>
__global__ void __launch_bounds__(kThreads, 2) histogram_kernel(TREEMILL_WORKSPACE work) {
  TREEMILL_DYNAMIC_SHARED(uint32_t, tables);
  Control& control = *work.control;
  const LayoutCounts layout = control.layout;
  const uint32_t tiles = tiles_of(layout), sweeps = tiles * control.passes;
  const uint32_t tasks = sweeps * control.chunks;
  for (uint32_t index = blockIdx.x; index < tasks;) {
    const int32_t pass = index % sweeps / tiles, first_slot = index % tiles * kTileSlots;
    const Task task{chunk_at<kIsRoot>(work, index / sweeps),
                    work.passes[pass],
                    first_slot,
                    lesser(kTileSlots, layout.slots - first_slot),
                    pass == 0,
                    pass == control.count_pass};
    const int32_t lines = (2 + task.counts_apart()) * kCodes;
    for (int32_t i = threadIdx.x; i < lines * kTileSlots / 4; i += kThreads) {
      reinterpret_cast<uint4*>(tables)[i] = {0, 0, 0, 0};
    }
    __syncthreads();
    if (task.counts_apart()) {
      fill<kIsRoot, true>(work, task, layout.row_bytes, tables);
    } else {
      fill<kIsRoot, false>(work, task, layout.row_bytes, tables);
    }
    if (threadIdx.x == 0 && tasks > gridDim.x) index = gridDim.x + atomicAdd(&control.next_task, 1);
    __syncthreads();
    skew(task, tables, lines);
    __syncthreads();
    const HistogramView histogram = work.histogram(task.chunk.histogram, layout.cells);
    for (int32_t column = threadIdx.x / kWarp; column < task.slots; column += kThreads / kWarp) {
      flush(work, task, histogram, tables, column);
    }
    if (tasks <= gridDim.x) return;
    // The tables may take all the shared memory there is, so they carry the next task's number.
    __syncthreads();
    if (threadIdx.x == 0) tables[0] = index;
    __syncthreads();
    index = tables[0];
    __syncthreads();
  }
}

// Features of over 256 bins are summed in the pool itself, where their cells are rarely contended.
template <bool kIsRoot>
__global__ void __launch_bounds__(kThreads) unslotted_kernel(TREEMILL_WORKSPACE work) {
  const Control& control = *work.control;
  const LayoutCounts& layout = control.layout;
  const Bag bag = work.setup.bag(control.id);
  for (int64_t task = blockIdx.x; task < int64_t{control.chunks} * layout.unslotted;
       task += gridDim.x) {
    const Chunk chunk = chunk_at<kIsRoot>(work, task / layout.unslotted);
    const LaidFeature laid = work.layout.features[layout.features - 1 - task % layout.unslotted];
    const HistogramView histogram = work.histogram(chunk.histogram, layout.cells);
    const auto* bins = reinterpret_cast<const uint16_t*>(work.setup.info[laid.feature].view.column);
    for (int32_t at = threadIdx.x; at < chunk.rows; at += kThreads) {
      const uint32_t row = kIsRoot ? chunk.first + at : work.entries[chunk.first + at].row;
      if (kIsRoot && !bag.holds(row)) continue;
      const int32_t cell = laid.first_cell + bins[row];
      atomicAdd(histogram.counts + cell, 1);
      for (const Pass* pass = work.passes; pass < work.passes + control.passes; ++pass) {
        const uint32_t word = pass->word(row);
        pass->emit(Pass::high_half(word), pass->low_half(word),
                   [&](int32_t plane, int64_t sum) { histogram.add(plane, cell, sum); });
      }
    }
  }
}

size_t table_bytes(int32_t tables) { return tables * kTableWords * sizeof(uint32_t); }

}  // namespace

void prepare_histograms() {
  const size_t bytes = lesser<size_t>(table_bytes(3), current_card().shared_bytes);
  allow_shared_bytes(histogram_kernel<true>, bytes);
  allow_shared_bytes(histogram_kernel<false>, bytes);
}

void build_histograms(const Step& step) {
  const Capacities& most = step.work.most;
  const unsigned blocks = most.histogram_blocks;
  if (most.layout.slots) {
    launch(step.is_root ? histogram_kernel<true> : histogram_kernel<false>,
           {blocks, kThreads, table_bytes(most.tables), step.stream}, step.work);
  }
  if (most.layout.unslotted) {
    launch(step.is_root ? unslotted_kernel<true> : unslotted_kernel<false>,
           {2 * blocks, kThreads, 0, step.stream}, step.work);
  }
}

}  // namespace treemill
