// Dividing a step's rows among the blocks that build its histograms.
#pragma once
#include "cuda/learner/workspace.cuh"

namespace treemill {

TREEMILL_INLINE int32_t tiles_of(int32_t slots, int32_t tile_slots) {
  return tile_slots == kSlotGroup ? (slots + kSlotGroup - 1) / kSlotGroup
                                  : (slots + kTileSlots - 1) / kTileSlots;
}

// Each is a task for every chunk, as a tile is. With none, this is 1.
TREEMILL_INLINE int32_t two_byte_runs(const Capacities& most, const LayoutCounts& layout) {
  return layout.two_byte ? (layout.two_byte - 1) / most.two_byte_run + 1 : 1;
}

constexpr int32_t kSmallShare = 8192;  // Rows for each multiprocessor.

// Whether one block on each multiprocessor is enough for so many half tiles' jobs and rows.
TREEMILL_INLINE bool is_small(const Capacities& most, float jobs, float rows) {
  return rows <= kSmallShare * float(most.multiprocessors) && jobs <= most.multiprocessors;
}

struct Division {
  int32_t tile_slots, chunk_rows;
};

// Every chunk pays to add its tables to the pool. So a small step takes one block for each
// multiprocessor, and halves the tiles to halve the chunks. A large one fills the card exactly once
// if it can, and otherwise often enough that the last blocks end together.
__device__ inline Division divide(const Capacities& most, const Control& control, int32_t jobs,
                                  int32_t rows) {
  const float blocks = most.histogram_blocks, multiprocessors = most.multiprocessors;
  const int32_t runs = two_byte_runs(most, control.layout);
  const float halves = greater(tiles_of(control.layout.slots, kSlotGroup), runs) * control.passes;
  if (is_small(most, jobs * halves, rows * halves)) {
    const float share =
        rows * halves / greater(multiprocessors - jobs * halves, multiprocessors / 2);
    return {kSlotGroup, int32_t(greater<float>(share + 1, kLeastChunkRows))};
  }
  const float sweeps = greater(tiles_of(control.layout.slots, kTileSlots), runs) * control.passes;
  const float work = rows * sweeps, remainders = jobs * sweeps;
  if (4 * remainders <= blocks && work / (blocks - remainders) + 1 <= kMostChunkRows) {
    return {kTileSlots, int32_t(greater<float>(work / (blocks - remainders) + 1, kLeastChunkRows))};
  }
  const float least = clamped<float>(work / multiprocessors, kLeastChunkRows, kSmallShare / 2);
  return {kTileSlots, int32_t(clamped<float>(work / (2 * blocks), least, kMostChunkRows))};
}

__device__ inline Chunk part_of(const Chunk& chunk, int32_t part, int32_t parts, bool sole) {
  const int32_t each = chunk.rows / parts, longer = chunk.rows % parts;
  return {chunk.first + part * each + lesser(part, longer), each + (part < longer), chunk.histogram,
          sole};
}

__device__ inline Chunk nth_chunk(const NodeJob& job, int32_t index, bool sole) {
  return part_of({job.first_entry, job.rows, job.histogram[0]}, index, job.chunks, sole);
}

__device__ inline Chunk chunk_at(const Workspace& work, int32_t index, bool is_root) {
  return is_root ? nth_chunk(work.jobs[0], index, false) : work.chunks[index];
}

// Features of over 256 bins are always added to a cleared histogram.
__device__ inline bool has_sole_chunk(const NodeJob& job, const LayoutCounts& layout) {
  return job.chunks == 1 && layout.two_byte == 0;
}

// A team gives the jobs their entries and chunks, once each has its `rows`.
__device__ inline void place_jobs(const Workspace& work, Team team, int32_t jobs) {
  __shared__ int32_t entries, chunks, cleared;
  Control& control = *work.control;
  if (threadIdx.x == 0) entries = chunks = cleared = 0;
  __syncthreads();
  team.each(jobs, [&](int32_t index) {
    NodeJob& job = work.jobs[index];
    work.cursors[index] = job.first_entry = atomicAdd(&entries, job.rows);
  });
  __syncthreads();
  team.each(jobs, [&](int32_t index) {
    const Division division = divide(work.most, control, jobs, entries);
    NodeJob& job = work.jobs[index];
    if (index == 0) control.tile_slots = division.tile_slots;
    job.chunks = (greater(job.rows, 1) - 1) / division.chunk_rows + 1;
    job.first_chunk = atomicAdd(&chunks, job.chunks);
    if (!has_sole_chunk(job, control.layout)) {
      work.cleared[atomicAdd(&cleared, 1)] = job.histogram[0];
    }
  });
  __syncthreads();
  if (threadIdx.x) return;
  control.chunks = chunks, control.cleared = cleared, control.next_task = control.next_run = 0;
}

// A block zeroes its part of `words`, a multiple of four.
__device__ inline void clear_words(int32_t* memory, int64_t words, int64_t part, int64_t parts) {
  for (int64_t i = part * blockDim.x + threadIdx.x; i < words / 4; i += parts * blockDim.x) {
    reinterpret_cast<int4*>(memory)[i] = {0, 0, 0, 0};
  }
}

}  // namespace treemill
