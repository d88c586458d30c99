// Sorts each query's rows by score, since CUB's segmented sort would wait for the host on every
// call. A block sorts a tile of consecutive rows, whatever queries they belong to. The tiles that
// a query spans are then merged: a thread finds one row's place among them by binary search.
#include <cub/block/block_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <utility>

#include "common/objectives/ranking.hpp"
#include "cuda/loops.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 256, kKeysEach = 8, kTileBits = 11, kRunsMerged = 8;
constexpr int64_t kTile = 1 << kTileBits;
static_assert(kTile == kThreads * kKeysEach);

// A key holds the query and the row, both counted from the tile's first, either side of the score.
__global__ void __launch_bounds__(kThreads)
    sort_tiles_kernel(Queries queries, const float* values, uint64_t* sorted) {
  using Sort = cub::BlockMergeSort<uint64_t, kThreads, kKeysEach>;
  __shared__ Sort::TempStorage storage;
  const int64_t first = blockIdx.x * kTile;
  const int32_t size = lesser(+kTile, queries.order.size - first);
  const int32_t first_query = queries.query(first);
  uint64_t keys[kKeysEach];
#pragma unroll
  for (int i = 0; i < kKeysEach; ++i) {
    const int32_t row = i * kThreads + threadIdx.x;
    keys[i] = UINT64_MAX;
    if (row >= size) continue;
    const uint64_t query = queries.query(first + row) - first_query;
    keys[i] = (query << 32 | rank_key(values[first + row], 0) >> 32) << kTileBits | row;
  }
  Sort(storage).Sort(keys, [](uint64_t a, uint64_t b) { return a < b; });
#pragma unroll
  for (int i = 0; i < kKeysEach; ++i) {
    const int32_t place = threadIdx.x * kKeysEach + i;
    if (place < size)
      sorted[first + place] = keys[i] >> kTileBits << 32 | (first + keys[i] % kTile);
  }
}

// Merges sorted runs of `run` places, counted from the tile in which their query starts.
void merge_runs(const Queries& queries, int64_t run, const uint64_t* from, uint64_t* to) {
  for_each(queries.order.size, [=] TREEMILL_HOST_DEVICE(int64_t place) {
    const int32_t query = queries.query(place);
    const int64_t start = queries.starts[query], origin = start & -kTile;
    const int64_t group = origin + ((place - origin) & -(run * kRunsMerged));
    const int64_t end = lesser<int64_t>(group + run * kRunsMerged, queries.starts[query + 1]);
    const uint64_t key = from[place];
    int64_t merged_place = greater(group, start);
    for (int64_t edge = group; edge < end; edge += run) {
      const int64_t low = greater(edge, start), high = lesser(edge + run, end);
      const bool own = low <= place && place < high;
      merged_place += own ? place - low : keys_below(from + low, high - low, key);
    }
    to[merged_place] = key;
  });
}

// One short launch, where even a single tile would take several times as long.
void sort_by_counting(const Queries& queries, Span<const float> values) {
  for_each(queries.order.size, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const int32_t query = queries.query(row), end = queries.starts[query + 1];
    const uint64_t key = rank_key(values[row], row);
    int32_t place = queries.starts[query];
    for (int32_t other = place; other < end; ++other) place += rank_key(values[other], other) < key;
    queries.order[place] = key;
  });
}

bool sorts_by_radix(int64_t rows, int64_t queries) {
  return queries == 1 && rows > kTile * kRunsMerged;
}

// The sort is stable and the keys start in row order, so only the scores' bits need passes.
size_t radix_sort(void* scratch, size_t bytes, cub::DoubleBuffer<uint64_t>& keys, int64_t rows) {
  check(cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, int(rows), 32, 64));
  return bytes;
}

void sort_one_query(const Queries& queries, Span<const float> values) {
  const int64_t rows = queries.order.size;
  for_each(rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    queries.order[row] = rank_key(values[row], row);
  });
  cub::DoubleBuffer<uint64_t> keys(queries.order.data, queries.spare.data);
  radix_sort(queries.spare.data + rows, (queries.spare.size - rows) * sizeof(uint64_t), keys, rows);
  if (keys.Current() == queries.order.data) return;
  for_each(rows,
           [=] TREEMILL_HOST_DEVICE(int64_t row) { queries.order[row] = queries.spare[row]; });
}

}  // namespace

int64_t spare_keys(int64_t rows, int64_t queries) {
  if (!sorts_by_radix(rows, queries)) return rows;
  cub::DoubleBuffer<uint64_t> none(nullptr, nullptr);
  return rows + ceil_div(radix_sort(nullptr, 0, none, rows), sizeof(uint64_t));
}

void sort_queries(const Queries& queries, Span<const float> values) {
  const int64_t rows = queries.order.size;
  if (rows <= kThreads) return sort_by_counting(queries, values);
  if (sorts_by_radix(rows, queries.starts.size - 1)) return sort_one_query(queries, values);
  // Each pass changes buffers, and the last must end in `order`.
  const int64_t reach = lesser(rows, queries.longest + kTile - 1);
  uint64_t *from = queries.spare.data, *to = queries.order.data;
  for (int64_t run = kTile; run < reach; run *= kRunsMerged) std::swap(from, to);
  launch(sort_tiles_kernel, {unsigned(ceil_div(rows, kTile)), kThreads}, queries, values.data, to);
  for (int64_t run = kTile; run < reach; run *= kRunsMerged) {
    std::swap(from, to);
    merge_runs(queries, run, from, to);
  }
}

}  // namespace treemill
