#include "common/binning/survey.hpp"
#include "cuda/loops.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;

// One thread's rows: `begin`, `begin + step`, and so on below `end`.
struct Walk {
  int64_t begin, end, step;
};

// The thread remembers which patterns it has met, in its own column of `seen`.
__device__ void insert_bytes(const BatchView& batch, const ColumnView& column, DistinctSet set,
                             Walk walk, uint32_t* seen) {
  constexpr int kAhead = 16;
  for (int word = 0; word < 8; ++word) seen[word * kThreads] = 0;
  uint32_t small = 0;  // The first word again, for patterns below 32.
  const auto meet = [&](uint32_t pattern) {
    uint32_t& word = seen[pattern / 32 * kThreads];
    if (word >> pattern % 32 & 1) return;
    word |= 1u << pattern % 32;
    const uint64_t cell = pattern;
    set.insert(sort_key(widen(column.storage, reinterpret_cast<const uint8_t*>(&cell))));
  };
  const bool simple = !batch.kept && !column.validity;
  const int64_t jump = walk.step * column.stride;
  for (int64_t first = walk.begin; first < walk.end; first += kAhead * walk.step) {
    if (simple && first + (kAhead - 1) * walk.step < walk.end) {
      const uint8_t* const cell = column.cell(first);
      uint32_t patterns[kAhead], any = 0, met = 0;
#pragma unroll
      for (int i = 0; i < kAhead; ++i) patterns[i] = cell[i * jump];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) any |= patterns[i], met |= 1u << patterns[i] % 32;
      if (any < 32 && (met & ~small) == 0) continue;
      uint32_t known = 1;
#pragma unroll
      for (int i = 0; i < kAhead; ++i)
        known &= seen[patterns[i] / 32 * kThreads] >> patterns[i] % 32;
      if (known) continue;
    }
    for (int64_t i = first; i < lesser(first + kAhead * walk.step, walk.end); i += walk.step) {
      if (column.present(batch.row(i))) meet(*column.cell(batch.row(i)));
    }
    small = seen[0];
  }
}

// Lanes take neighbouring columns of row-major data, and neighbouring rows of any other.
__global__ void __launch_bounds__(kThreads)
    distinct_kernel(BatchView batch, DistinctSets sets, int lanes_across, int64_t block_rows) {
  __shared__ uint32_t seen[8 * kThreads];
  const int64_t position = int64_t{blockIdx.x} * lanes_across + threadIdx.x % lanes_across;
  if (position >= batch.columns.size) return;
  const ColumnView column = batch.columns[position];
  const DistinctSet set = sets[position];
  if (set.overflowed()) return;
  const int64_t top = blockIdx.y * block_rows;
  const Walk walk{top + threadIdx.x / lanes_across, lesser(top + block_rows, batch.rows),
                  kThreads / lanes_across};
  if (column.plain() && cell_bytes(column.storage) == 1) {
    return insert_bytes(batch, column, set, walk, seen + threadIdx.x);
  }
  for (int64_t i = walk.begin; i < walk.end; i += walk.step) {
    const int64_t row = batch.row(i);
    if (!set.insert_cell(column, row, column.value(row))) return;
  }
}

}  // namespace

void find_distinct(const Batch& batch, DistinctSets sets) {
  if (batch.view.rows == 0 || batch.width() == 0) return;
  const int lanes_across = batch.row_major() ? kWarp : 1;
  const unsigned across = ceil_div(batch.width(), lanes_across);
  const int64_t down = ceil_div(current_card().multiprocessors * 8 * kWarps, across);
  const int64_t block_rows =
      round_up(ceil_div(batch.view.rows, down), 64 * kThreads / lanes_across);
  const dim3 blocks(across, ceil_div(batch.view.rows, block_rows));
  launch(distinct_kernel, {blocks, kThreads}, batch.view, sets, lanes_across, block_rows);
}

void fill_sample(const Batch& batch, Sample sample) {
  constexpr int kColumns = 32;  // To a thread, which then uses whole sectors of a row.
  const BatchView view = batch.view;
  const int64_t slots = sample.slots_in(view);
  if (slots <= 0) return;
  for_each(slots * ceil_div(batch.width(), kColumns), [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const int64_t slot = sample.first_slot() + index % slots, first = index / slots * kColumns;
    const int64_t row = sample.row(slot);
    if (!view.keeps(row)) return;
    for (int64_t i = first; i < lesser(first + kColumns, view.columns.size); ++i) {
      sample.keys[i * sample.slots + slot] = sort_key(view.columns[i].value(row));
    }
  });
}

}  // namespace treemill
