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
  __device__ int32_t tables() const { return 2 + counts_apart(); }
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
  const Bag bag = kIsRoot ? work.control->bag : Bag{};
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

// The lines of the pool that a task's tables go to. Word is the width of their sums.
template <class Word, bool kSole>
struct Outlet {
  Word *high, *low;  // Either may be null.
  int32_t* counts;
  bool joined, low_is_signed;

  __device__ Outlet(const Task& task, const HistogramView& histogram)
      : high(task.pass.kind == Pass::kCountOnly ? nullptr : histogram.line<Word>(task.pass.plane)),
        low(task.pass.kind == Pass::kTwoPlanes ? high + histogram.cells : nullptr),
        counts(task.gives_counts ? histogram.counts : nullptr),
        joined(sizeof(Word) == 8 && task.pass.kind == Pass::kOneWidePlane),
        low_is_signed(task.pass.low_is_signed()) {}

  template <class T>
  __device__ static void put(T* line, int32_t cell, T sum) {
    if (line && kSole) line[cell] = sum;
    if (line && !kSole && sum) atomicAdd(line + cell, sum);
  }

  __device__ void put(int32_t cell, const Tally& sums) const {
    const Word upper = int32_t(sums.high);
    const Word lower = low_is_signed ? Word(int32_t(sums.low)) : Word{sums.low};
    put(high, cell, joined ? (upper << 16) + lower : upper);
    put(low, cell, lower);
    put(counts, cell, int32_t(sums.count));
  }
};

// Skewed tables, as one slot sees them.
struct SlotSums {
  const uint32_t* tables;
  int32_t column, count_table;

  __device__ Tally operator[](int32_t code) const {
    const uint32_t* const sums = tables + code * kTileSlots + (column ^ code % kWarp);
    return {sums[0], sums[kTableWords], sums[count_table * kTableWords]};
  }
};

// One warp takes a slot's sums to the pool.
template <class Word, bool kSole>
__device__ void flush(const Workspace& work, const Outlet<Word, kSole>& outlet, const Slot& slot,
                      const SlotSums& sums) {
  const uint32_t lane = threadIdx.x % kWarp;
  if (slot.first_recipe < 0) {
#pragma unroll
    for (uint32_t first = 0; first < kCodes; first += kWarp) {
      const Tally tally = sums[first + lane];
      if (int32_t(first + lane) < slot.cells) outlet.put(slot.first_cell + first + lane, tally);
    }
    return;
  }
  Tally all{};
  for (uint32_t first = 0; first < kCodes; first += kWarp) all += sums[first + lane];
  all = {warp_sum(all.high), warp_sum(all.low), warp_sum(all.count)};
  for (int32_t cell = lane; cell < slot.cells; cell += kWarp) {
    const Recipe recipe = work.layout.recipes[slot.first_recipe + cell];
    Tally sum{};
    recipe.for_each_code([&](uint32_t code) { sum += sums[code]; });
    if (recipe.complement) sum = {all.high - sum.high, all.low - sum.low, all.count - sum.count};
    outlet.put(slot.first_cell + cell, sum);
  }
}

// Skews the filled tables and flushes them, two slots to a warp.
__device__ void drain(const Workspace& work, const Task& task, int32_t cells, uint32_t* tables) {
  const int32_t column = threadIdx.x / kWarp, other = column + kThreads / kWarp;
  const Slot* const slots = work.layout.slots + task.first_slot;
  Slot slot = slots[lesser(column, task.slots - 1)];
  const Slot next = slots[lesser(other, task.slots - 1)];
  __syncthreads();
  skew(task, tables, task.tables() * kCodes);
  __syncthreads();
  const HistogramView histogram = work.histogram(task.chunk.histogram, cells);
  const auto flush_to = [&](const auto& outlet) {
#pragma unroll 1
    for (int32_t at = column; at < task.slots; at += kThreads / kWarp, slot = next) {
      flush(work, outlet, slot, {tables, at, task.tables() - 1});
    }
  };
  using Wide = unsigned long long;
  if (task.chunk.sole) {
    histogram.wide ? flush_to(Outlet<Wide, true>(task, histogram))
                   : flush_to(Outlet<uint32_t, true>(task, histogram));
  } else {
    histogram.wide ? flush_to(Outlet<Wide, false>(task, histogram))
                   : flush_to(Outlet<uint32_t, false>(task, histogram));
  }
}

template <bool kIsRoot>
__global__ void __launch_bounds__(kThreads, 2) histogram_kernel(TREEMILL_WORKSPACE work) {
  await_previous();
  TREEMILL_DYNAMIC_SHARED(uint32_t, tables);
  Control& control = *work.control;
  const LayoutCounts layout = control.layout;
  const int32_t tile_slots = control.tile_slots;
  const uint32_t tiles = tiles_of(layout, tile_slots), sweeps = tiles * control.passes;
  const uint32_t tasks = sweeps * control.chunks;
  for (uint32_t index = blockIdx.x; index < tasks;) {
    const int32_t pass = index % sweeps / tiles, first_slot = index % tiles * tile_slots;
    const Task task{chunk_at<kIsRoot>(work, index / sweeps),
                    work.passes[pass],
                    first_slot,
                    lesser(tile_slots, layout.slots - first_slot),
                    pass == 0,
                    pass == control.count_pass};
    for (int32_t i = threadIdx.x; i < task.tables() * kTableWords / 4; i += kThreads) {
      reinterpret_cast<uint4*>(tables)[i] = {0, 0, 0, 0};
    }
    __syncthreads();
    if (task.counts_apart()) {
      fill<kIsRoot, true>(work, task, layout.row_bytes, tables);
    } else {
      fill<kIsRoot, false>(work, task, layout.row_bytes, tables);
    }
    if (threadIdx.x == 0 && tasks > gridDim.x) index = gridDim.x + atomicAdd(&control.next_task, 1);
    drain(work, task, layout.cells, tables);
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
  await_previous();
  const Control& control = *work.control;
  const LayoutCounts& layout = control.layout;
  const Bag bag = control.bag;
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
           {blocks, kThreads, table_bytes(most.tables), step.stream, step.work.early}, step.work);
  }
  if (most.layout.unslotted) {
    launch(step.is_root ? unslotted_kernel<true> : unslotted_kernel<false>,
           {2 * blocks, kThreads, 0, step.stream, step.work.early}, step.work);
  }
}

}  // namespace treemill
