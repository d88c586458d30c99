// A thread takes a tile of rows through every tree, one row to each lane of its vectors.
#include "common/predict/explainer.hpp"
#include "common/threads.hpp"

namespace treemill {
namespace {

constexpr int64_t kMostSumBytes = 32 << 20;  // For each thread, unless one row needs more.

struct TileRows {
  static constexpr int kLanes = 32;

  const float* columns;  // [column][lane]
  float* frames;         // [word][lane]
  int64_t* sums;         // [cell][row], of one output
  int64_t rows;

  TREEMILL_INLINE const float* column(int64_t number) const { return columns + number * kLanes; }
  TREEMILL_INLINE float* word(int64_t number) const { return frames + number * kLanes; }

  TREEMILL_INLINE void add(int32_t cell, const float (&terms)[kLanes]) const {
    int64_t* __restrict to = sums + cell * rows;
    if (rows == kLanes) {
      for (int i = 0; i < kLanes; ++i) to[i] += nearest(terms[i]);
    } else {
      for (int i = 0; i < rows; ++i) to[i] += nearest(terms[i]);
    }
  }

  // As llrint below 2^51, which AVX2 has no instruction for.
  static TREEMILL_INLINE int64_t nearest(float term) {
    constexpr double kShift = 0x1.8p52;
    return bit_cast<int64_t>(term + kShift) - bit_cast<int64_t>(kShift);
  }
};

TREEMILL_VECTORIZED void walk_tile(const ShapForest forest, const ShapJob job,
                                   const TileRows tile) {
  for (int64_t number = job.first_pass; number < job.last_pass; ++number) {
    const ShapPass pass = forest.passes[number];
    for (int32_t value = 0; value < forest.width; ++value) {
      TileRows rows = tile;
      rows.sums += (pass.output + value) * tile.rows * forest.cells;
      walk_pass(forest, pass, value, rows);
    }
  }
}

void explain_rows(const ShapForest& forest, const ShapJob& job, int64_t begin, int64_t end,
                  int64_t tile_rows) {
  constexpr int64_t kLanes = TileRows::kLanes;
  Buffer<float> columns(forest.columns * kLanes), frames(forest.frame_words * kLanes);
  Buffer<int64_t> sums(lesser(tile_rows, end - begin) * forest.outputs * forest.cells);
  columns.zero();
  for (; begin < end; begin += tile_rows) {
    const int64_t rows = lesser(tile_rows, end - begin);
    for (int64_t row = 0; row < rows; ++row) {
      const float* values = job.matrix + (begin + row) * forest.columns;
      for (int32_t c = 0; c < forest.columns; ++c) columns.data()[c * kLanes + row] = values[c];
    }
    sums.zero();
    walk_tile(forest, job, {columns.data(), frames.data(), sums.data(), rows});
    for (int32_t output = 0; output < forest.outputs; ++output) {
      for (int32_t feature = 0; feature <= forest.features; ++feature) {
        for (int64_t row = 0; row < rows; ++row) {
          write_feature(forest, job, begin + row, output, feature, sums.data() + row, rows);
        }
      }
    }
  }
}

}  // namespace

void run_explanation(const ShapForest& forest, const ShapJob& job) {
  const int64_t row_bytes = int64_t{sizeof(int64_t)} * forest.outputs * forest.cells;
  const int64_t tile_rows = clamped<int64_t>(kMostSumBytes / row_bytes, 1, TileRows::kLanes);
  parallel_ranges(job.rows, tile_rows, [&](int64_t begin, int64_t end, int) {
    explain_rows(forest, job, begin, end, tile_rows);
  });
}

}  // namespace treemill
