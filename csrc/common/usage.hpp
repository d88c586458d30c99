// What a backend's allocator holds, and its high-water mark.
#pragma once
#include <algorithm>
#include <mutex>
#include <utility>

#include "common/base.hpp"

namespace treemill {

class Usage {
 public:
  void add(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    held_ += bytes;
    peak_ = std::max(peak_, held_);
  }

  size_t held() {
    const std::lock_guard lock(mutex_);
    return held_;
  }

  size_t take_peak() {
    const std::lock_guard lock(mutex_);
    return std::exchange(peak_, held_);
  }

 private:
  std::mutex mutex_;
  int64_t held_ = 0, peak_ = 0;
};

}  // namespace treemill
