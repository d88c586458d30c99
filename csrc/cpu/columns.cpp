#include "cpu/columns.hpp"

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

template <class T>
void gather(const uint8_t* from, int64_t stride, int64_t rows, uint8_t* to) {
  for (int64_t row = 0; row < rows; ++row) {
    memcpy(to + row * sizeof(T), from + row * stride, sizeof(T));
  }
}

void copy_rows(const RowCopy& copy, int64_t begin, int64_t rows, uint8_t* to) {
  const uint8_t* const from = copy.address + begin * copy.stride;
  if (copy.stride == copy.bytes) return void(memcpy(to, from, rows * copy.bytes));
  if (copy.bytes == 1) return gather<uint8_t>(from, copy.stride, rows, to);
  if (copy.bytes == 2) return gather<uint16_t>(from, copy.stride, rows, to);
  if (copy.bytes == 4) return gather<uint32_t>(from, copy.stride, rows, to);
  if (copy.bytes == 8) return gather<uint64_t>(from, copy.stride, rows, to);
  for (int64_t row = 0; row < rows; ++row) {
    memcpy(to + row * copy.bytes, from + row * copy.stride, copy.bytes);
  }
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

void stage_rows(const std::vector<RowCopy>& copies, int64_t begin, int64_t rows, uint8_t* buffer) {
  const int64_t count = copies.size();
  if (count == 0) return;
  const int64_t step = ceil_div(rows, ceil_div(4 * thread_count(), count));
  parallel_ranges(ceil_div(rows, step) * count, 1, [&](int64_t first, int64_t last, int) {
    for (int64_t task = first; task < last; ++task) {
      const RowCopy& copy = copies[task % count];
      const int64_t top = task / count * step;
      uint8_t* const to = buffer + copy.offset + top * copy.bytes;
      if (copy.bytes) {
        copy_rows(copy, begin + top, lesser(step, rows - top), to);
      } else if (top == 0) {
        memcpy(to, copy.address + begin / 8, ceil_div(copy.first_bit + rows, 8));
      }
    }
  });
}

}  // namespace treemill
