#include "cpu/binning/columns.hpp"

#include <utility>

namespace treemill {
namespace {

template <Storage kStorage>
void widen_rows(const ColumnView column, const TileRows rows, float* values) {
  rows.each([&](int64_t i, int64_t row) { values[i] = widen(kStorage, column.cell(row)); });
}

template <int... kStorages>
auto widener(Storage storage, std::integer_sequence<int, kStorages...>) {
  static constexpr decltype(&widen_rows<Storage{}>) kAll[] = {widen_rows<Storage(kStorages)>...};
  return kAll[int(storage)];
}

}  // namespace

void read_floats(const ColumnView column, const TileRows rows, float* values) {
  if (!column.plain()) {
    return rows.each([&](int64_t i, int64_t row) { values[i] = column.value(row); });
  }
  const auto whole_bytes = std::make_integer_sequence<int, int(Storage::kBit)>();
  widener(column.storage, whole_bytes)(column, rows, values);
  if (!column.validity) return;
  rows.each([&](int64_t i, int64_t row) {
    values[i] = column.bit(column.validity, row) ? values[i] : kMissing;
  });
}

void write_floats(const Batch& batch, Span<float> matrix) {
  const int64_t width = batch.width();
  parallel_ranges(batch.view.rows, 64, [&](int64_t first, int64_t last, int) {
    float values[kTileRows];
    for (int64_t begin = first; begin < last; begin += kTileRows) {
      const TileRows rows(batch.view, begin, lesser(begin + kTileRows, last));
      for (int64_t column = 0; column < width; ++column) {
        read_floats(batch.columns[column], rows, values);
        for (int64_t i = 0; i < rows.count; ++i) matrix[(begin + i) * width + column] = values[i];
      }
    }
  });
}

}  // namespace treemill
