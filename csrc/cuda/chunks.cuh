// Dividing a step's rows among the blocks that build its histograms.
#pragma once
#include "cuda/workspace.cuh"

namespace treemill {

__device__ inline int32_t tiles_of(const LayoutCounts& layout) {
  return (layout.slots + kTileSlots - 1) / kTileSlots;
}

// Every chunk pays to add its table to the pool, so small steps use few; large ones fill the card
// exactly once if they can, and otherwise often enough that the last blocks end together.
__device__ inline int32_t chunk_rows(const Capacities& most, int32_t sweeps, int32_t jobs,
                                     int32_t rows) {
  const float work = float(rows) * sweeps, blocks = most.histogram_blocks;
  const float remainders = float(jobs) * sweeps;
  const float one_wave = 4 * remainders <= blocks ? work / (blocks - remainders) + 1 : kUnbounded;
  const float even = one_wave <= kMostChunkRows ? one_wave : work / (4 * blocks);
  const float least = clamped<float>(work / most.multiprocessors, kLeastChunkRows, 4096);
  return clamped<float>(even, least, kMostChunkRows);
}

__device__ inline Chunk nth_chunk(const Job& job, int32_t index, bool sole) {
  const int32_t each = job.rows / job.chunks, longer = job.rows % job.chunks;
  return {job.first_entry + index * each + lesser(index, longer), each + (index < longer),
          job.histogram[0], sole};
}

// Features of over 256 bins are always added to a cleared histogram.
__device__ inline bool has_sole_chunk(const Job& job, const LayoutCounts& layout) {
  return job.chunks == 1 && layout.unslotted == 0;
}

// A whole block gives the jobs their entries and chunks, once each has its `rows`.
__device__ inline void place_jobs(const Workspace& work, int32_t jobs) {
  __shared__ int32_t entries, chunks, cleared;
  Control& control = *work.control;
  if (threadIdx.x == 0) entries = chunks = cleared = 0;
  __syncthreads();
  for (int32_t index = threadIdx.x; index < jobs; index += blockDim.x) {
    Job& job = work.jobs[index];
    work.cursors[index] = job.first_entry = atomicAdd(&entries, job.rows);
  }
  __syncthreads();
  for (int32_t index = threadIdx.x; index < jobs; index += blockDim.x) {
    const int32_t sweeps = greater(tiles_of(control.layout), 1) * control.passes;
    Job& job = work.jobs[index];
    job.chunks = (greater(job.rows, 1) - 1) / chunk_rows(work.most, sweeps, jobs, entries) + 1;
    job.first_chunk = atomicAdd(&chunks, job.chunks);
    if (!has_sole_chunk(job, control.layout)) {
      work.cleared[atomicAdd(&cleared, 1)] = job.histogram[0];
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) control.chunks = chunks, control.cleared = cleared, control.next_task = 0;
}

// A block zeroes its part of `words`, a multiple of four.
__device__ inline void clear_words(int32_t* memory, int64_t words, int64_t part, int64_t parts) {
  for (int64_t i = part * blockDim.x + threadIdx.x; i < words / 4; i += parts * blockDim.x) {
    reinterpret_cast<int4*>(memory)[i] = {0, 0, 0, 0};
  }
}

}  // namespace treemill
