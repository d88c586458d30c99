#include "common/binning/compressed.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "common/backend.hpp"
#include "common/threads.hpp"

namespace treemill {
namespace {

constexpr int64_t kTaskColumns = 1 << 12, kTaskCells = 1 << 16;

// Consecutive rows, and for each column their number of entries or the place of their next.
struct Block {
  int64_t first_row, end_row;
  std::vector<uint32_t> cursors;
};

void require_sound(bool holds) {
  if (holds) return;
  throw DataError(
      "The sparse matrix's indices do not fit its shape. Its check_format() says what is wrong.");
}

template <class Value>
bool scatter(const CompressedRows& from, const CompressedColumns& to, Block& block) {
  std::vector<int32_t> last_rows(block.cursors.size(), -1);
  bool repeats = false;
  for (int64_t row = block.first_row; row < block.end_row; ++row) {
    const int32_t* const first = from.places.data + from.starts[row];
    const int32_t* const end = from.places.data + from.starts[row + 1];
    const bool rises = std::adjacent_find(first, end, std::greater_equal()) == end;
    for (int64_t at = from.starts[row]; at < from.starts[row + 1]; ++at) {
      const int32_t column = from.places[at];
      const int64_t place = to.starts[column] + block.cursors[column]++;
      to.places[place] = row;
      memcpy(&to.values[place * sizeof(Value)], &from.values[at * sizeof(Value)], sizeof(Value));
      if (!rises) repeats |= std::exchange(last_rows[column], row) == row;
    }
  }
  return repeats;
}

template <class Value>
void spread(const CompressedRows& from, Span<const int32_t> places, int64_t width,
            uint8_t* matrix) {
  const int64_t rows = from.starts.size - 1, each = ceil_div(kTaskCells, width + 64);
  parallel_tasks(ceil_div(rows, each), [&](int64_t task, int) {
    for (int64_t row = task * each; row < lesser(rows, (task + 1) * each); ++row) {
      Value* const cells = reinterpret_cast<Value*>(matrix) + row * width;
      std::fill_n(cells, width, Value{});
      for (int64_t at = from.starts[row]; at < from.starts[row + 1]; ++at) {
        require_sound(uint32_t(from.places[at]) < places.size);
        const int32_t place = places[from.places[at]];
        if (place >= 0) cells[place] += reinterpret_cast<const Value*>(from.values.data)[at];
      }
    }
  });
}

}  // namespace

void spread_entries(const CompressedRows& from, Span<const int32_t> places, char kind,
                    int64_t width, Span<uint8_t> matrix) {
  const int64_t *const starts = from.starts.data, rows = from.starts.size - 1;
  if (rows <= 0 || matrix.empty()) return;
  const int64_t bytes = matrix.size / (rows * width);
  require_sound(starts[0] >= 0 && std::is_sorted(starts, starts + rows + 1));
  require_sound(starts[rows] <= lesser(from.places.size, from.values.size / bytes));
  const auto fill = kind == 'f'   ? (bytes == 4 ? spread<float> : spread<double>)
                    : kind == 'b' ? spread<bool>
                    : bytes == 1  ? spread<uint8_t>
                    : bytes == 2  ? spread<uint16_t>
                    : bytes == 4  ? spread<uint32_t>
                                  : spread<uint64_t>;
  fill(from, places, width, matrix.data);
}

bool transpose_entries(const CompressedRows& from, const CompressedColumns& to) {
  const int64_t count = from.places.size, columns = to.starts.size - 1;
  const int64_t *const starts = from.starts.data, rows = from.starts.size - 1;
  const int64_t bytes = count ? from.values.size / count : 1;
  require_sound(rows >= 0 && starts[0] == 0 && starts[rows] == count);
  require_sound(std::is_sorted(starts, starts + rows + 1) && from.values.size == bytes * count);

  // Each block has a number for every column, which should not outweigh its entries.
  std::vector<Block> blocks(clamped<int64_t>(count / (4 * columns + 1), 1, thread_count()));
  const auto first_row = [&](int64_t block) {
    return std::lower_bound(starts, starts + rows, block * count / std::ssize(blocks)) - starts;
  };
  parallel_tasks(blocks.size(), [&](int64_t index, int) {
    Block& block = blocks[index] = {first_row(index), first_row(index + 1), {}};
    block.cursors.resize(columns);
    for (int64_t at = starts[block.first_row]; at < starts[block.end_row]; ++at) {
      require_sound(uint32_t(from.places[at]) < columns);
      ++block.cursors[from.places[at]];
    }
  });
  to.starts[0] = 0;
  parallel_ranges(columns, kTaskColumns, [&](int64_t first, int64_t end, int) {
    for (int64_t column = first; column < end; ++column) {
      int64_t& total = to.starts[column + 1] = 0;
      for (Block& block : blocks) total += std::exchange(block.cursors[column], total);
    }
  });
  std::partial_sum(to.starts.data, to.starts.data + columns + 1, to.starts.data);

  const auto move = bytes == 1   ? scatter<uint8_t>
                    : bytes == 2 ? scatter<uint16_t>
                    : bytes == 4 ? scatter<uint32_t>
                                 : scatter<uint64_t>;
  std::atomic<bool> repeats = false;
  parallel_tasks(blocks.size(), [&](int64_t index, int) {
    if (move(from, to, blocks[index])) repeats = true;
  });
  return repeats;
}

}  // namespace treemill
