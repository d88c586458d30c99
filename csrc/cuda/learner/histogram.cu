// A block sums one chunk of rows, for one tile of slots and one pass, in tables shaped
// (code, slot). Each slot has a bank to itself, and a warp's lanes visit the slots in different
// orders, so no addition ever waits for another.
#include <type_traits>

#include "cuda/learner/chunks.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 512, kCodes = kTableWords / kTileSlots;
constexpr int kBatchRows = 2;
constexpr uint32_t kMostParts = 4;

struct Assignment {
  Chunk chunk;
  Pass pass;
  int32_t first_slot, slots, first_byte;
  bool first_pass, gives_counts;

  // Two lanes share a row of more than 16 slots. Shorter rows are summed in two copies.
  __device__ bool paired() const { return slots > kSlotGroup; }
  __device__ bool counts_apart() const {
    return gives_counts && (pass.kind == Pass::kTwoPlanes || pass.kind == Pass::kOneWidePlane);
  }
  __device__ int32_t tables() const { return 2 + counts_apart(); }
};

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

// A thread's rows of a chunk. While it adds one batch, the next batch's codes and the entries of
// the one after that are on their way.
template <bool kIsRoot>
class RowReader {
 public:
  struct Row {
    Entry entry;
    uint4 codes;
    float first, second;
  };

  __device__ RowReader(const Workspace& work, const Assignment& task, int32_t row_bytes)
      : work_(work),
        task_(task),
        slot_rows_(work.layout.slot_rows + task.first_byte +
                   (threadIdx.x & task.paired()) * kSlotGroup),
        row_bytes_(row_bytes),
        stride_(kThreads >> task.paired()),
        at_(threadIdx.x >> task.paired()) {
    fetch_entries(at_);
  }

  __device__ void start() { fetch_rows(at_), fetch_entries(at_ + kBatchRows * stride_); }

  // Calls add(row, codes, word) for each.
  template <class Add>
  __device__ void for_each(const Add& add) {
    for (int32_t at = at_; at < task_.chunk.rows; at += kBatchRows * stride_) {
      Row batch[kBatchRows];
#pragma unroll
      for (int i = 0; i < kBatchRows; ++i) {
        Row& row = batch[i] = rows_[i];
        if (makes_words()) row.entry.word = task_.pass.word(row.entry.row, row.first, row.second);
      }
      fetch_rows(at + kBatchRows * stride_), fetch_entries(at + 2 * kBatchRows * stride_);
#pragma unroll
      for (int i = 0; i < kBatchRows; ++i) {
        if (has(at, i)) add(batch[i].entry.row, batch[i].codes, batch[i].entry.word);
      }
    }
  }

 private:
  __device__ bool makes_words() const { return kIsRoot || !task_.first_pass; }
  __device__ bool has(int32_t at, int i) const { return at + i * stride_ < task_.chunk.rows; }

  __device__ void fetch_entries(int32_t at) {
#pragma unroll
    for (int i = 0; i < kBatchRows; ++i) {
      const uint32_t index = uint32_t(task_.chunk.first) + at + i * stride_;
      if (kIsRoot || has(at, i)) entries_[i] = kIsRoot ? Entry{index, 0} : work_.entries[index];
    }
  }

  __device__ void fetch_rows(int32_t at) {
#pragma unroll
    for (int i = 0; i < kBatchRows; ++i) {
      Row& row = rows_[i];
      const uint32_t number = (row.entry = entries_[i]).row;
      if (!has(at, i)) continue;
      row.codes = __ldg(reinterpret_cast<const uint4*>(slot_rows_ + int64_t{number} * row_bytes_));
      if (!makes_words()) continue;
      row.first = __ldg(task_.pass.high.values + number);
      row.second = __ldg(task_.pass.low.values + number);
    }
  }

  const Workspace& work_;
  const Assignment& task_;
  const uint8_t* slot_rows_;
  int32_t row_bytes_, stride_, at_;
  Entry entries_[kBatchRows] = {};
  Row rows_[kBatchRows] = {};
};

template <bool kIsRoot>
__device__ void fill(const Workspace& work, const Assignment& task, int32_t row_bytes,
                     uint32_t* tables) {
  RowReader<kIsRoot> rows(work, task, row_bytes);
  for (int32_t i = threadIdx.x; i < task.tables() * kTableWords / 4; i += kThreads) {
    reinterpret_cast<uint4*>(tables)[i] = {0, 0, 0, 0};
  }
  rows.start();
  const Bag bag = kIsRoot ? work.control->bag : Bag{};
  __syncthreads();
  const auto add_rows = [&](auto counts_apart) {
    rows.for_each([&](uint32_t row, uint4 codes, uint32_t word) {
      if (kIsRoot && !bag.holds(row)) return;
      add_row<decltype(counts_apart)::value>(tables, codes, Pass::high_half(word),
                                             task.pass.low_half(word));
    });
  };
  task.counts_apart() ? add_rows(std::true_type()) : add_rows(std::false_type());
}

// Differs among a warp's codes, and puts neighbouring codes in different halves of the banks.
__device__ uint32_t skew_of(uint32_t code) { return code % 2 * kSlotGroup + code / 2 % kSlotGroup; }

// Moves each sum to the column (slot ^ skew), so that a warp can read a slot's codes at once. With
// two copies, each half of a warp adds up those of its own line.
template <int kCopies>
__device__ void skew(uint32_t* tables, int32_t count) {
  constexpr int kLinesEach = kCodes / (kThreads / kWarp), kSlots = kTileSlots / kCopies;
  const uint32_t lane = threadIdx.x % kWarp;
  const uint32_t first = threadIdx.x / kWarp * kLinesEach + lane / kSlots;
  for (uint32_t* table = tables; table < tables + count * kTableWords; table += kTableWords) {
    uint32_t sums[kLinesEach / kCopies];
#pragma unroll
    for (int i = 0; i < kLinesEach / kCopies; ++i) {
      const uint32_t* const line = table + (first + i * kCopies) * kTileSlots;
      sums[i] = line[lane] + (kCopies == 2 ? line[lane ^ kSlots] : 0);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kLinesEach / kCopies; ++i) {
      const uint32_t code = first + i * kCopies;
      table[code * kTileSlots + (lane % kSlots ^ skew_of(code))] = sums[i];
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

  __device__ Outlet(const Assignment& task, const HistogramView& histogram)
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
    const uint32_t* const sums = tables + code * kTileSlots + (column ^ skew_of(code));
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
__device__ void drain(const Workspace& work, const Assignment& task, int32_t cells,
                      uint32_t* tables) {
  const int32_t column = threadIdx.x / kWarp, other = column + kThreads / kWarp;
  const Slot* const slots = work.layout.slots + task.first_slot;
  Slot slot = slots[lesser(column, task.slots - 1)];
  const Slot next = slots[lesser(other, task.slots - 1)];
  __syncthreads();
  task.paired() ? skew<1>(tables, task.tables()) : skew<2>(tables, task.tables());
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

// Only the general kernel takes part of a row, or rows that have two-byte features too.
template <bool kIsRoot, bool kGeneral>
__global__ void __launch_bounds__(kThreads, 2) histogram_kernel(TREEMILL_LANES lanes, Band band) {
  const Workspace& work = lanes.own();
  TREEMILL_DYNAMIC_SHARED(uint32_t, tables);
  Control& control = *work.control;
  const LayoutCounts layout = control.layout;
  const int32_t tile_slots = control.tile_slots;
  if (!kGeneral) band = {};
  const int32_t end = kGeneral ? greater(lesser(band.end, layout.slots), band.first) : layout.slots;
  const uint32_t tiles = tiles_of(end - band.first, tile_slots), sweeps = tiles * control.passes;
  // Chunks that were sized for two-byte features may be too few for the slots to fill the card.
  const uint32_t whole = sweeps * control.chunks;
  const uint32_t parts =
      kGeneral && layout.two_byte && whole ? clamped(gridDim.x / whole, 1u, kMostParts) : 1;
  const uint32_t tasks = whole * parts;
  for (uint32_t index = blockIdx.x; index < tasks;) {
    const int32_t pass = index % sweeps / tiles, offset = index % tiles * tile_slots;
    const uint32_t own = index / sweeps;
    const Assignment task{
        parts == 1 ? chunk_at(work, own, kIsRoot)
                   : part_of(chunk_at(work, own / parts, kIsRoot), own % parts, parts, false),
        work.passes[pass],
        band.first + offset,
        lesser(tile_slots, end - band.first - offset),
        band.at + offset,
        pass == 0,
        pass == control.count_pass};
    fill<kIsRoot>(work, task, layout.row_bytes, tables);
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

auto kernel_for(bool is_root, bool general) {
  if (general) return is_root ? histogram_kernel<true, true> : histogram_kernel<false, true>;
  return is_root ? histogram_kernel<true, false> : histogram_kernel<false, false>;
}

size_t table_bytes(int32_t tables) { return tables * kTableWords * sizeof(uint32_t); }

}  // namespace

void prepare_histograms() {
  const size_t bytes = lesser<size_t>(table_bytes(3), current_card().shared_bytes);
  for (const bool is_root : {false, true}) {
    for (const bool general : {false, true})
      allow_shared_bytes(kernel_for(is_root, general), bytes);
  }
}

void sum_slots(const Step& step, const Band& band) {
  const Squad& squad = step.squad;
  const int64_t blocks = squad.most([&](const Workspace& work) {
    const Capacities& most = work.most;
    // The card puts neighbouring blocks on one multiprocessor, which would leave others idle.
    const Setup& setup = work.setup;
    const float halves =
        tiles_of(most.layout.slots, kSlotGroup) * Pass::count(setup.splits.size(), 16);
    const bool small =
        is_small(most, step.most_jobs * halves, setup.rows * halves / (2 - step.is_root));
    return band.first >= most.layout.slots ? 0
           : small                         ? most.multiprocessors
                                           : most.histogram_blocks;
  });
  const bool general = squad.most([&](const Workspace& work) {
    return work.most.layout.two_byte || band.first || band.end < work.most.layout.slots;
  });
  launch(kernel_for(step.is_root, general),
         {squad.blocks(blocks), kThreads, table_bytes(squad.first().most.tables), step.stream},
         squad.lanes(), band);
}

}  // namespace treemill
