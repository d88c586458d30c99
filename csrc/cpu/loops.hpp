// The CPU's side of portable/loops.hpp.
#pragma once
#include <atomic>

#include "common/backend.hpp"
#include "common/threads.hpp"

namespace treemill {

template <class Body>
TREEMILL_VECTORIZED void run_range(int64_t begin, int64_t end, const Body body) {
  for (int64_t index = begin; index < end; ++index) body(index);
}

template <class Body>
void for_each(int64_t count, const Body& body) {
  parallel_ranges(count, 2048,
                  [&](int64_t begin, int64_t end, int) { run_range(begin, end, body); });
}

inline void atomic_add(int64_t* total, int64_t value) {
  __atomic_fetch_add(total, value, __ATOMIC_RELAXED);
}

inline void atomic_max(int64_t* most, int64_t value) {
  int64_t seen = __atomic_load_n(most, __ATOMIC_RELAXED);
  while (seen < value && !__atomic_compare_exchange_n(most, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

template <int kCount, class Body>
void sum_each(int64_t count, int64_t* totals, const Body& body) {
  parallel_ranges(count, 2048, [&](int64_t begin, int64_t end, int) {
    int64_t sums[kCount] = {};
    for (int64_t index = begin; index < end; ++index) body(index, sums);
    for (int i = 0; i < kCount; ++i) atomic_add(totals + i, sums[i]);
  });
}

template <class Body>
void for_each(const std::vector<Loop<Body>>& loops) {
  for (const Loop<Body>& loop : loops) for_each(loop.count, loop.body);
}

template <int kCount, class Body>
void sum_each(const std::vector<Loop<Body>>& loops) {
  for (const Loop<Body>& loop : loops) sum_each<kCount>(loop.count, loop.totals, loop.body);
}

template <class Body>
void max_each(int64_t count, int64_t* most, const Body& body) {
  parallel_ranges(count, 2048, [&](int64_t begin, int64_t end, int) {
    int64_t local = INT64_MIN;
    for (int64_t index = begin; index < end; ++index) local = greater<int64_t>(local, body(index));
    atomic_max(most, local);
  });
}

}  // namespace treemill
