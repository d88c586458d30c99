// Releases the GIL for work that may take only microseconds, such as scoring one row.
//
// A thread that finds the GIL taken sleeps, and waking it takes longer than such work, so threads
// together would be slower than one. Here they wait awake, for a short while, until the thread that
// last returned to Python has left it again.
#pragma once
#include <pybind11/pybind11.h>

#include <atomic>
#include <chrono>

namespace treemill {

class BriefRelease {
 public:
  BriefRelease() { is_taken_.store(false, std::memory_order_relaxed); }

  ~BriefRelease() {
    if (claim()) return;
    const auto deadline = Clock::now() + kPatience;
    while (!claim() && Clock::now() < deadline) {
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::microseconds kPatience{50};

  static bool claim() {
    return !is_taken_.load(std::memory_order_relaxed) &&
           !is_taken_.exchange(true, std::memory_order_relaxed);
  }

  // Only a hint: the GIL itself keeps threads apart.
  alignas(64) static inline std::atomic<bool> is_taken_;
  pybind11::gil_scoped_release released_;
};

}  // namespace treemill
