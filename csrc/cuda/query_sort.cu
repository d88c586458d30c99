// Sorts each query's rows by score. A thread finds one row's place: first in a short run, by
// counting, then among ever longer runs, by binary search. CUB's segmented sort would wait for the
// host on every call.
#include <utility>

#include "common/ranking.hpp"
#include "cuda/loops.cuh"

namespace treemill {
namespace {

constexpr int32_t kFirstRun = 64, kRunsMerged = 8;

// Merges sorted runs of `run` keys into runs of `merged` keys.
void merge_runs(const Queries& queries, int64_t run, int64_t merged, const uint64_t* from,
                uint64_t* to) {
  for_each(queries.order.size, [=] TREEMILL_HOST_DEVICE(int64_t place) {
    const int32_t query = queries.query(place), start = queries.starts[query];
    const int64_t begin = start + ((place - start) & -merged);
    const int32_t size = lesser(merged, queries.starts[query + 1] - begin);
    const uint64_t key = from[place], *const keys = from + begin;
    int32_t ahead = 0;
    if (run == 1) {
      for (int32_t i = 0; i < size; ++i) ahead += keys[i] < key;
    } else {
      const int64_t own = (place - begin) & -run;
      ahead = place - begin - own;
      for (int64_t other = 0; other < size; other += run) {
        if (other != own) ahead += keys_below(keys + other, lesser(run, size - other), key);
      }
    }
    to[begin + ahead] = key;
  });
}

}  // namespace

void sort_queries(const Queries& queries, Span<const float> values) {
  // Each pass changes buffers, and the last must end in `order`.
  uint64_t *from = queries.spare.data, *to = queries.order.data;
  for (int64_t run = kFirstRun; run < queries.longest; run *= kRunsMerged) std::swap(from, to);
  for_each(queries.order.size,
           [=] TREEMILL_HOST_DEVICE(int64_t row) { from[row] = rank_key(values[row], row); });
  merge_runs(queries, 1, kFirstRun, from, to);
  for (int64_t run = kFirstRun; run < queries.longest; run *= kRunsMerged) {
    std::swap(from, to);
    merge_runs(queries, run, run * kRunsMerged, from, to);
  }
}

}  // namespace treemill
