#include "common/binning/columns.hpp"
#include "cuda/loops.cuh"

namespace treemill {

void write_floats(const Batch& batch, Span<float> matrix) {
  // A thread keeps one column for a few rows, so that it reads the column's view only once.
  constexpr int kRows = 8;
  const BatchView view = batch.view;
  const int64_t width = batch.width();
  for_each(ceil_div(view.rows, kRows) * width, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const int64_t first = index / width * kRows, position = index % width;
    const ColumnView column = view.columns[position];
    for (int64_t i = first; i < lesser(first + kRows, view.rows); ++i) {
      matrix[i * width + position] = column.value(view.row(i));
    }
  });
}

}  // namespace treemill
