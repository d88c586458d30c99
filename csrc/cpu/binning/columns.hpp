// Reading a batch on the CPU, one tile of rows and columns at a time.
#pragma once
#include "common/binning/columns.hpp"
#include "common/threads.hpp"

namespace treemill {

constexpr int64_t kTileRows = 512;

// Up to kTileRows rows of a span: `count` from `first`, or those of `list`.
struct TileRows {
  int64_t first, count;
  const int64_t* list;

  TileRows(const int64_t* list, int64_t count) : first(0), count(count), list(list) {}
  TileRows(const BatchView& batch, int64_t begin, int64_t end)
      : first(begin), count(end - begin), list(batch.kept ? batch.kept + begin : nullptr) {}

  // Calls visit(position in the tile, row).
  template <class Visit>
  TREEMILL_INLINE void each(const Visit& visit) const {
    if (list) {
      for (int64_t i = 0; i < count; ++i) visit(i, list[i]);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) visit(i, first + i);
    }
  }
};

void read_floats(ColumnView column, TileRows rows, float* values);

// Calls work(column, begin, end) on pieces of at most kTileRows that cover `count` rows, in an
// order that suits the batch's memory. Pieces end where `phase + end` is a multiple of kTileRows.
template <class Work>
void for_each_tile(const Batch& batch, int64_t count, int64_t phase, const Work& work) {
  if (count <= 0) return;
  const bool row_major = batch.row_major();
  const int64_t columns = row_major ? 256 : 8, rows = kTileRows * (row_major ? 1 : 16);
  const int64_t across = ceil_div(batch.width(), columns), lead = phase % kTileRows;
  parallel_ranges(across * ceil_div(lead + count, rows), 1, [&](int64_t first, int64_t last, int) {
    for (int64_t task = first; task < last; ++task) {
      const int64_t left = task % across * columns, top = task / across * rows - lead;
      for (int64_t column = left; column < lesser(left + columns, batch.width()); ++column) {
        for (int64_t begin = top; begin < lesser(top + rows, count); begin += kTileRows) {
          work(column, greater<int64_t>(begin, 0), lesser(begin + kTileRows, count));
        }
      }
    }
  });
}

}  // namespace treemill
