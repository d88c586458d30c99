// A block takes a tile of rows through every tree, in passes. In a pass, each thread walks one row
// down kLanes trees; then the leaves are added in the trees' order, which keeps the CPU's bits.
// Wide rows and short batches get small tiles, whose threads spread over more trees.
#include "common/predict/predictor.hpp"
#include "cuda/runtime.cuh"

namespace treemill {
namespace {

constexpr int kLanes = 4;
constexpr int kThreads = 512;
constexpr int kFoundBytes = kThreads * kLanes * sizeof(uint32_t);
constexpr int kMostSharedBytes = 80 << 10;  // Two blocks then leave a third of a large L1 to nodes.

struct Tile {
  int32_t pitch;  // Rows in a full tile: a power of two.
  int32_t rows;
  uint32_t* found;  // [tree of the pass][pitch]: a scalar leaf's value, or a vector leaf's node.
  float* scores;    // [row][output]
};

__device__ __forceinline__ void add_found(const PackedForest& forest, const Tile& tile,
                                          int32_t first_tree, int32_t trees) {
  const int32_t outputs = forest.outputs;
  if (forest.width > 1) {
    for (int32_t i = threadIdx.x; i < tile.rows * outputs; i += kThreads) {
      const uint32_t* found = tile.found + i / outputs;
      const float* values = forest.values + i % outputs;
      float sum = tile.scores[i];
      for (int32_t t = 0; t < trees; ++t) sum += values[int64_t{found[t * tile.pitch]} * outputs];
      tile.scores[i] = sum;
    }
    return;
  }
  const int32_t row = threadIdx.x & (tile.pitch - 1), shift = __ffs(tile.pitch) - 1;
  if (row >= tile.rows) return;
  for (int32_t k = threadIdx.x >> shift; k < lesser(outputs, trees); k += kThreads >> shift) {
    float& score = tile.scores[row * outputs + (outputs == 1 ? 0 : (first_tree + k) % outputs)];
    float sum = score;
    for (int32_t t = k; t < trees; t += outputs) {
      sum += bit_cast<float>(tile.found[t * tile.pitch + row]);
    }
    score = sum;
  }
}

// If kStaged, the tile's scores and features are in shared memory, each row in a bank of its own.
template <bool kCategorical, bool kStaged>
__global__ void __launch_bounds__(kThreads, 2)
    predict_kernel(const PackedForest forest, const PredictionJob job, const int32_t pitch) {
  TREEMILL_DYNAMIC_SHARED(uint32_t, shared);
  const int64_t first_row = int64_t{blockIdx.x} * pitch;
  const float* matrix = job.matrix + first_row * forest.features;
  float* const result = job.scores ? job.scores + first_row * forest.outputs : nullptr;
  float* const staged = reinterpret_cast<float*>(shared + kThreads * kLanes);
  const Tile tile{pitch, int32_t(lesser<int64_t>(pitch, job.rows - first_row)), shared,
                  kStaged ? staged + pitch * forest.features : result};
  for (int32_t i = threadIdx.x; kStaged && i < tile.rows * forest.features; i += kThreads) {
    staged[i % forest.features * pitch + i / forest.features] = matrix[i];
  }
  for (int32_t i = threadIdx.x; result && i < tile.rows * forest.outputs; i += kThreads) {
    tile.scores[i] = first_score(forest, job, i % forest.outputs);
  }

  const int32_t row = threadIdx.x % pitch, slot = threadIdx.x / pitch * kLanes;
  const float* values = kStaged ? staged + row : matrix + int64_t{row} * forest.features;
  const int32_t trees_per_pass = kThreads / pitch * kLanes;
  for (int32_t pass = job.first_tree; pass < job.last_tree; pass += trees_per_pass) {
    __syncthreads();
    const int32_t tree = pass + slot;
    if (row < tile.rows && tree < job.last_tree) {
      uint32_t at[kLanes];
      find_leaves<kCategorical>(forest, tree, job.last_tree, values, kStaged ? pitch : 1, at);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (result) {
          tile.found[(slot + lane) * pitch + row] =
              forest.width > 1 ? at[lane] : bit_cast<uint32_t>(forest.values[at[lane]]);
        } else if (tree + lane < job.last_tree) {
          const int64_t first = (first_row + row) * (job.last_tree - job.first_tree);
          job.leaves[first + tree + lane - job.first_tree] = forest.nodes[at[lane]].operand;
        }
      }
    }
    __syncthreads();
    if (result) add_found(forest, tile, pass, lesser(trees_per_pass, job.last_tree - pass));
  }
  __syncthreads();
  for (int32_t i = threadIdx.x; kStaged && result && i < tile.rows * forest.outputs;
       i += kThreads) {
    result[i] = tile.scores[i];
  }
}

}  // namespace

void run_prediction(const PackedForest& forest, const PredictionJob& job) {
  const Card card = current_card();
  const int most_bytes = lesser(kMostSharedBytes, card.shared_bytes);
  const int64_t row_bytes = sizeof(float) * (int64_t{forest.features} + forest.outputs);
  const bool staged = kFoundBytes + row_bytes <= most_bytes;
  int32_t pitch = staged ? kThreads : 1;
  while (pitch > 1 && (kFoundBytes + pitch * row_bytes > most_bytes ||
                       job.rows < int64_t{pitch} * card.multiprocessors)) {
    pitch /= 2;
  }
  const auto kernel = !staged              ? predict_kernel<true, false>
                      : forest.categorical ? predict_kernel<true, true>
                                           : predict_kernel<false, true>;
  allow_shared_bytes(kernel, most_bytes);
  const size_t bytes = kFoundBytes + (staged ? pitch * row_bytes : 0);
  launch(kernel, {unsigned(ceil_div(job.rows, pitch)), kThreads, bytes}, forest, job, pitch);
}

}  // namespace treemill
