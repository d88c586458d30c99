// A thread pool that survives fork(), which OpenMP's does not.
#pragma once
#include <functional>

#include "common/base.hpp"

// Compiles a function for AVX2 and for the baseline, and picks between them at load time.
#if defined(__x86_64__) && defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
#define TREEMILL_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define TREEMILL_VECTORIZED
#endif

namespace treemill {

int thread_count();

// Calls work(task, thread) for every task, with thread < thread_count(), and rethrows the first
// exception. Nested calls, and calls made while another thread has the pool, run in the caller.
void parallel_tasks(int64_t tasks, const std::function<void(int64_t, int)>& work);

// Calls work(begin, end, thread) on ranges that cover [0, count) and start at multiples of `grain`.
template <class Work>
void parallel_ranges(int64_t count, int64_t grain, const Work& work) {
  const int64_t step = round_up(greater<int64_t>(1, ceil_div(count, 4 * thread_count())), grain);
  parallel_tasks(ceil_div(count, step), [&](int64_t task, int thread) {
    work(task * step, lesser(count, (task + 1) * step), thread);
  });
}

}  // namespace treemill
