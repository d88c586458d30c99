// Sorts each query's rows by score.
#include <algorithm>
#include <numeric>

#include "common/objectives/ranking.hpp"
#include "common/threads.hpp"

namespace treemill {
namespace {

// Up to here, comparing every pair with vector instructions beats sorting.
constexpr int32_t kMostToCount = 256;

TREEMILL_VECTORIZED void sort_by_counting(const float* values, int32_t start, int32_t size,
                                          uint64_t* order) {
  constexpr int32_t kStep = 16;
  int32_t heads[kMostToCount];
  const int32_t padded = round_up(size, kStep);
  for (int32_t i = 0; i < size; ++i) heads[i] = ~sortable_bits(values[start + i]) ^ 1u << 31;
  std::fill(heads + size, heads + padded, INT32_MAX);
  int16_t tied[kMostToCount] = {};
  for (int32_t i = 0; i < size; ++i) {
    int32_t ahead = 0;
    for (int32_t j = 0; j < padded; ++j) ahead += heads[j] < heads[i];
    order[ahead + tied[ahead]++] = rank_key(values[start + i], start + i);
  }
}

// The keys start in row order and each pass is stable, so only the scores' bytes need passes.
void sort_by_radix(const float* values, int32_t start, int32_t size, uint64_t* order,
                   uint64_t* spare) {
  for (int32_t i = 0; i < size; ++i) order[i] = rank_key(values[start + i], start + i);
  for (int shift = 32; shift < 64; shift += 8) {
    int32_t places[256] = {};
    for (int32_t i = 0; i < size; ++i) ++places[uint8_t(order[i] >> shift)];
    std::exclusive_scan(places, places + 256, places, 0);
    for (int32_t i = 0; i < size; ++i) spare[places[uint8_t(order[i] >> shift)]++] = order[i];
    std::swap(order, spare);
  }
}

}  // namespace

int64_t spare_keys(int64_t rows, int64_t) { return rows; }

void sort_queries(const Queries& queries, Span<const float> values) {
  parallel_ranges(queries.starts.size - 1, 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t query = begin; query < end; ++query) {
      const int32_t start = queries.starts[query], size = queries.size(query);
      if (size <= kMostToCount) {
        sort_by_counting(values.data, start, size, &queries.order[start]);
      } else {
        sort_by_radix(values.data, start, size, &queries.order[start], &queries.spare[start]);
      }
    }
  });
}

}  // namespace treemill
