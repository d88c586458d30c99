#include "cpu/binning/columns.hpp"

#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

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

// Only the GPU reads these bytes. Plain stores would first fetch each line that they overwrite.
void copy_past_cache(const uint8_t* from, int64_t size, uint8_t* to) {
  int64_t done = 0;
#ifdef __SSE2__
  done = lesser<int64_t>(size, -reinterpret_cast<uintptr_t>(to) % 64);
  memcpy(to, from, done);
  for (; done + 64 <= size; done += 64) {
    __builtin_prefetch(from + lesser(done + 2048, size - 1));
    const auto source = reinterpret_cast<const __m128i*>(from + done);
    const auto target = reinterpret_cast<__m128i*>(to + done);
    for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  _mm_sfence();
#endif
  memcpy(to + done, from + done, size - done);
}

void copy_rows(const RowCopy& copy, int64_t begin, int64_t rows, uint8_t* to) {
  const uint8_t* const from = copy.address + begin * copy.stride;
  if (copy.stride == copy.bytes) return copy_past_cache(from, rows * copy.bytes, to);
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
