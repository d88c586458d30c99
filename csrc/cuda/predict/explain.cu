// A block takes a tile of rows through one pass over one tree, a row to a thread. All threads take
// the same steps, so a warp reads each table entry once and never diverges. Sums are added in L2,
// with no wait for an answer, and rows come in batches whose sums fit there.
#include "common/predict/explainer.hpp"
#include "cuda/runtime.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 128;
constexpr int kResidentBlocks = 5;  // On a multiprocessor. With more, registers would spill.
constexpr int kMostSharedBytes = 72 << 10;  // Three blocks then fit a large multiprocessor.
constexpr int64_t kCachedBytes = 16 << 20, kMostScratchBytes = 256 << 20;
constexpr int64_t kMostBlocks = 1 << 20;

struct RowBatch {
  int64_t first_row;
  int32_t rows;
  float* columns;  // [column][row]
  int64_t* sums;   // [output][cell][row]
};

struct ThreadRow {
  static constexpr int kLanes = 1;

  const float* columns;
  float* frames;  // [word][thread]
  int64_t* sums;
  int32_t pitch;

  TREEMILL_INLINE const float* column(int32_t number) const {
    return columns + int64_t{number} * pitch;
  }
  TREEMILL_INLINE float* word(int32_t number) const { return frames + number * kThreads; }

  TREEMILL_INLINE void add(int32_t cell, const float (&terms)[1]) const {
#if defined(__CUDA_ARCH__) || defined(TREEMILL_EMULATE_CUDA)
    atomicAdd(reinterpret_cast<unsigned long long*>(sums + int64_t{cell} * pitch),
              static_cast<unsigned long long>(llrintf(terms[0])));
#endif
  }
};

__global__ void transpose_rows_kernel(const float* matrix, const int32_t columns,
                                      const RowBatch batch) {
  const int64_t count = int64_t{batch.rows} * columns, stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += stride) {
    batch.columns[i] = matrix[(batch.first_row + i % batch.rows) * columns + i / batch.rows];
  }
}

// Frames lie in shared memory, or for deep trees in the block's part of `spilled`.
template <bool kShared>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    shap_kernel(const ShapForest forest, const ShapJob job, const RowBatch batch, float* spilled) {
  TREEMILL_DYNAMIC_SHARED(float, shared);
  float* const frames =
      kShared ? shared : spilled + int64_t{blockIdx.x} * forest.frame_words * kThreads;
  const int64_t tiles = ceil_div(batch.rows, kThreads);
  const int64_t tasks = (job.last_pass - job.first_pass) * forest.width * tiles;
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int64_t row = task % tiles * kThreads + threadIdx.x, walk = task / tiles;
    if (row >= batch.rows) continue;
    const ShapPass pass = forest.passes[job.first_pass + walk / forest.width];
    const int32_t value = walk % forest.width;
    int64_t* const sums = batch.sums + int64_t{pass.output + value} * forest.cells * batch.rows;
    const ThreadRow own{batch.columns + row, frames + threadIdx.x, sums + row, batch.rows};
    walk_pass(forest, pass, value, own);
  }
}

__global__ void write_features_kernel(const ShapForest forest, const ShapJob job,
                                      const RowBatch batch) {
  const int32_t side = forest.features + 1;
  const int64_t count = int64_t{batch.rows} * forest.outputs * side;
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += stride) {
    const int64_t row = i % batch.rows, line = i / batch.rows;
    write_feature(forest, job, batch.first_row + row, int32_t(line / side), int32_t(line % side),
                  batch.sums + row, batch.rows);
  }
}

// Whole tiles whose sums stay in L2, or failing that as much of one tile as memory allows.
int64_t rows_per_batch(const ShapForest& forest) {
  const int64_t row_bytes = int64_t{sizeof(int64_t)} * forest.outputs * forest.cells;
  const int64_t cached = kCachedBytes / row_bytes / kThreads * kThreads;
  return cached ? cached : clamped<int64_t>(kMostScratchBytes / row_bytes, 1, kThreads);
}

}  // namespace

void run_explanation(const ShapForest& forest, const ShapJob& job) {
  const Card card = current_card();
  const int64_t most_rows = lesser(job.rows, rows_per_batch(forest));
  const int64_t walks = (job.last_pass - job.first_pass) * forest.width;
  const int64_t frame_bytes = int64_t{sizeof(float)} * forest.frame_words * kThreads;
  const int most_shared = lesser(kMostSharedBytes, card.shared_bytes);
  const bool shared = frame_bytes <= most_shared;
  const int resident = kResidentBlocks * card.multiprocessors;
  const int64_t most_blocks =
      lesser(walks * ceil_div(most_rows, kThreads),
             shared ? kMostBlocks : clamped<int64_t>(kMostScratchBytes / frame_bytes, 1, resident));
  const auto kernel = shared ? shap_kernel<true> : shap_kernel<false>;
  allow_shared_bytes(kernel, most_shared);

  // Releasing these waits for the kernels.
  const Buffer<float> columns(most_rows * forest.columns);
  const Buffer<float> spilled(shared ? 0 : most_blocks * forest.frame_words * kThreads);
  Buffer<int64_t> sums(most_rows * forest.outputs * forest.cells);
  for (int64_t first = 0; first < job.rows; first += most_rows) {
    const int64_t rows = lesser(most_rows, job.rows - first);
    const RowBatch batch{first, int32_t(rows), columns.data(), sums.data()};
    const unsigned blocks = lesser(most_blocks, walks * ceil_div(rows, kThreads));
    const int64_t lines = rows * forest.outputs * (forest.features + 1);
    sums.zero();
    launch(transpose_rows_kernel, {blocks_for(rows * forest.columns, kThreads, 16), kThreads},
           job.matrix, forest.columns, batch);
    launch(kernel, {blocks, kThreads, size_t(shared ? frame_bytes : 0)}, forest, job, batch,
           spilled.data());
    launch(write_features_kernel, {blocks_for(lines, kThreads, 16), kThreads}, forest, job, batch);
  }
}

}  // namespace treemill
