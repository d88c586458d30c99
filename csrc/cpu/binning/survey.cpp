#include "common/binning/survey.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/binning/columns.hpp"

namespace treemill {
namespace {

// Columns of single bytes are checked by their range first, which vector instructions find at the
// speed of memory: once every value of a range has been seen, its rows hold nothing new.
constexpr int64_t kRangeRows = 8 * kTileRows, kRangeColumns = 4096, kLongestRange = 64;

bool is_bytes(const ColumnView& column) {
  return column.plain() && cell_bytes(column.storage) == 1;
}

// XORed into a byte, it makes unsigned order the order of the values.
uint8_t sign_flip(const ColumnView& column) { return column.storage == Storage::kInt8 ? 0x80 : 0; }

TREEMILL_INLINE void widen_ranges(const uint8_t* a, const uint8_t* b, const uint8_t* c,
                                  const uint8_t* d, int64_t width, uint8_t flip,
                                  uint8_t* __restrict lows, uint8_t* __restrict highs) {
  for (int64_t i = 0; i < width; ++i) {
    const uint8_t w = a[i] ^ flip, x = b[i] ^ flip, y = c[i] ^ flip, z = d[i] ^ flip;
    lows[i] = lesser(lows[i], lesser(lesser(w, x), lesser(y, z)));
    highs[i] = greater(highs[i], greater(greater(w, x), greater(y, z)));
  }
}

// The range of each of `width` columns that lie side by side from `column`.
TREEMILL_VECTORIZED void find_ranges(const ColumnView column, int64_t width, int64_t begin,
                                     int64_t end, uint8_t* __restrict lows,
                                     uint8_t* __restrict highs) {
  const uint8_t flip = sign_flip(column);
  if (width == 1 && column.stride == 1) {
    uint8_t low = 255, high = 0;
    for (int64_t row = begin; row < end; ++row) {
      low = lesser<uint8_t>(low, column.address[row] ^ flip);
      high = greater<uint8_t>(high, column.address[row] ^ flip);
    }
    *lows = low, *highs = high;
    return;
  }
  std::fill_n(lows, width, 255);
  std::fill_n(highs, width, 0);
  // Rows from several places at once keep more reads in flight than one stream does.
  const int64_t each = ceil_div(end - begin, 4);
  for (int64_t row = begin; row < begin + each; ++row) {
    const auto cells = [&](int part) { return column.cell(lesser(row + part * each, end - 1)); };
    widen_ranges(cells(0), cells(1), cells(2), cells(3), width, flip, lows, highs);
  }
}

bool has_range(DistinctSet set, const ColumnView& column, int low, int high) {
  if (high - low >= kLongestRange) return set.overflowed();
  for (; low <= high; ++low) {
    const uint8_t cell[8] = {uint8_t(low ^ sign_flip(column))};
    if (!set.contains(sort_key(widen(column.storage, cell)))) return false;
  }
  return true;
}

void insert_bytes(DistinctSet set, const ColumnView column, const TileRows rows) {
  bool seen[256] = {};
  rows.each([&](int64_t, int64_t row) {
    if (column.present(row)) seen[*column.cell(row)] = true;
  });
  for (int pattern = 0; pattern < 256; ++pattern) {
    const uint8_t cell[8] = {uint8_t(pattern)};
    if (seen[pattern]) set.insert(sort_key(widen(column.storage, cell)));
  }
}

void find_distinct_bytes(const Batch& batch, DistinctSets sets) {
  std::vector<std::pair<int64_t, int64_t>> runs;  // Of columns side by side: the first, how many.
  for (int64_t i = 0; i < batch.width(); ++i) {
    const ColumnView& column = batch.columns[i];
    if (!is_bytes(column)) continue;
    const auto [first, width] = runs.empty() ? std::pair<int64_t, int64_t>{} : runs.back();
    const ColumnView& leader = batch.columns[first];
    if (width && width < kRangeColumns && i == first + width && column.storage == leader.storage &&
        column.stride == leader.stride && column.address == leader.address + width) {
      ++runs.back().second;
    } else {
      runs.emplace_back(i, 1);
    }
  }
  const int64_t across = runs.size(), tasks = across * ceil_div(batch.view.rows, kRangeRows);
  parallel_ranges(tasks, 1, [&](int64_t first_task, int64_t last_task, int) {
    uint8_t lows[kRangeColumns], highs[kRangeColumns];
    for (int64_t task = first_task; task < last_task; ++task) {
      const auto [first, width] = runs[task % across];
      const int64_t begin = task / across * kRangeRows;
      const int64_t end = lesser(begin + kRangeRows, batch.view.rows);
      find_ranges(batch.columns[first], width, batch.view.row(begin), batch.view.row(end - 1) + 1,
                  lows, highs);
      for (int64_t i = 0; i < width; ++i) {
        const ColumnView& column = batch.columns[first + i];
        for (int64_t top = begin, step = 64; top < end; top += step, step *= 8) {
          if (has_range(sets[first + i], column, lows[i], highs[i])) break;
          insert_bytes(sets[first + i], column, {batch.view, top, lesser(top + step, end)});
        }
      }
    }
  });
}

// Whether float32 holds every value of the tile exactly.
bool is_exact(const ColumnView& column, const TileRows rows, const float* values) {
  if (!column.rounds()) return true;
  if (!column.plain()) return false;
  int lost = 0;
  if (column.floating()) {
    rows.each([&](int64_t i, int64_t row) {
      lost |= (values[i] == values[i]) & (load<double>(column.cell(row)) != values[i]);
    });
  } else {
    for (int64_t i = 0; i < rows.count; ++i) lost |= std::abs(values[i]) >= 0x1p24f;
  }
  return !lost;
}

// Vector instructions strike out all repeats of a key, for as long as that pays.
TREEMILL_VECTORIZED void insert_exact(const DistinctSet set, const float* values, int count) {
  constexpr int kFewestRepeats = 32;
  uint32_t keys[kTileRows];
  for (int i = 0; i < count; ++i) keys[i] = sort_key(values[i]);
  int i = 0;
  for (int repeats = kFewestRepeats; i < count && repeats >= kFewestRepeats; ++i) {
    const uint32_t key = keys[i];
    if (key == 0) continue;
    if (!set.insert(key)) return;
    repeats = 0;
    for (int j = i; j < count; ++j) {
      repeats += keys[j] == key;
      keys[j] = keys[j] == key ? 0 : keys[j];
    }
  }
  for (; i < count; ++i) {
    if (keys[i] && !set.insert(keys[i])) return;
  }
}

void insert_floats(const DistinctSet set, const ColumnView column, const TileRows rows) {
  float values[kTileRows];
  read_floats(column, rows, values);
  if (is_exact(column, rows, values)) return insert_exact(set, values, rows.count);
  rows.each([&](int64_t i, int64_t row) { set.insert_cell(column, row, values[i]); });
}

// Three passes, on 11 bits each from the lowest.
void radix_sort(uint32_t* keys, int64_t count, std::vector<uint32_t>& spare) {
  std::vector<uint32_t> starts(3 << 11);
  const auto digit = [](uint32_t key, int pass) { return pass << 11 | (key >> 11 * pass & 2047); };
  for (int64_t i = 0; i < count; ++i) {
    for (int pass = 0; pass < 3; ++pass) ++starts[digit(keys[i], pass)];
  }
  spare.assign(keys, keys + count);
  uint32_t *from = spare.data(), *to = keys;
  for (int pass = 0; pass < 3; ++pass, std::swap(from, to)) {
    const auto first = starts.begin() + (pass << 11);
    std::exclusive_scan(first, first + 2048, first, 0u);
    for (int64_t i = 0; i < count; ++i) to[starts[digit(from[i], pass)]++] = from[i];
  }
}

}  // namespace

void find_distinct(const Batch& batch, DistinctSets sets) {
  find_distinct_bytes(batch, sets);
  if (std::ranges::all_of(batch.columns, is_bytes)) return;
  for_each_tile(batch, batch.view.rows, 0, [&](int64_t column, int64_t begin, int64_t end) {
    if (is_bytes(batch.columns[column]) || sets[column].overflowed()) return;
    insert_floats(sets[column], batch.columns[column], {batch.view, begin, end});
  });
}

void fill_sample(const Batch& batch, Sample sample) {
  std::vector<int64_t> slots, rows;
  for (int64_t i = 0, count = sample.slots_in(batch.view); i < count; ++i) {
    const int64_t slot = sample.first_slot() + i, row = sample.row(slot);
    if (batch.view.keeps(row)) slots.push_back(slot), rows.push_back(row);
  }
  for_each_tile(batch, rows.size(), 0, [&](int64_t column, int64_t begin, int64_t end) {
    float values[kTileRows];
    read_floats(batch.columns[column], {&rows[begin], end - begin}, values);
    uint32_t* const keys = sample.keys.data + column * sample.slots;
    for (int64_t i = begin; i < end; ++i) keys[slots[i]] = sort_key(values[i - begin]);
  });
}

void sort_columns(Span<uint32_t> keys, int64_t slots, const std::vector<int64_t>& columns) {
  std::vector<std::vector<uint32_t>> spares(thread_count());
  parallel_tasks(columns.size(), [&](int64_t task, int thread) {
    radix_sort(keys.data + columns[task] * slots, slots, spares[thread]);
  });
}

}  // namespace treemill
