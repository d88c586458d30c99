#include "common/threads.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "common/backend.hpp"

namespace treemill {
namespace {

thread_local int requested_threads = 0;

int available_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return greater(1u, std::thread::hardware_concurrency());
}

// The caller works too, and never waits for a helper that has not joined, so a busy machine
// slows a job down but does not stall it.
class Pool {
 public:
  bool try_run(int64_t tasks, int threads, const std::function<void(int64_t, int)>& work) {
    if (busy_.exchange(true)) return false;
    for (; helpers_ < threads - 1; ++helpers_)
      std::thread(&Pool::serve, this, helpers_ + 1).detach();
    work_ = &work, tasks_ = tasks, threads_ = threads, next_ = 0;
    open_ = true;
    ++generation_;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    drain(0);
    open_ = false;
    while (joined_ > 0) std::this_thread::yield();
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_ = false;
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  void drain(int thread) {
    try {
      for (int64_t task; (task = next_++) < tasks_;) (*work_)(task, thread);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
      next_ = tasks_;
    }
  }

  // Jobs within a tree come microseconds apart, which is sooner than a sleeper can wake.
  void await_job(uint64_t seen) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (generation_ == seen && std::chrono::steady_clock::now() < deadline) {
    }
    if (generation_ != seen) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, [&] { return generation_ != seen; });
    --sleepers_;
  }

  [[noreturn]] void serve(int thread) {
    for (uint64_t seen = 0;;) {
      await_job(seen);
      seen = generation_;
      ++joined_;
      if (open_ && thread < threads_) drain(thread);
      --joined_;
    }
  }

  const std::function<void(int64_t, int)>* work_ = nullptr;
  int64_t tasks_ = 0;
  int threads_ = 0, helpers_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
  alignas(64) std::atomic<uint64_t> generation_ = 0;
  alignas(64) std::atomic<int64_t> next_ = 0;
  alignas(64) std::atomic<int> joined_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> open_ = false, busy_ = false;
};

// Never destroyed: helpers outlive static destructors, and a forked child has none to join.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int backend::set_threads(int count) { return std::exchange(requested_threads, count); }

int thread_count() {
  static const int cores = available_cores();
  return requested_threads > 0 ? requested_threads : cores;
}

void parallel_tasks(int64_t tasks, const std::function<void(int64_t, int)>& work) {
  const int threads = lesser<int64_t>(tasks, thread_count());
  if (threads > 1 && pool->try_run(tasks, threads, work)) return;
  for (int64_t task = 0; task < tasks; ++task) work(task, 0);
}

}  // namespace treemill
