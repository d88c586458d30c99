// Uploads through pinned buffers, which all threads share and which are kept for the next.
#include <deque>
#include <map>
#include <mutex>

#include "common/threads.hpp"
#include "cuda/runtime.cuh"

namespace treemill::backend {
namespace {

constexpr size_t kMostQueued = 24;

struct Pinned {
  uint8_t* bytes = nullptr;
  cudaEvent_t left = nullptr;  // Recorded once its contents have crossed.
};

std::mutex one_at_a_time;
std::map<int, std::deque<Pinned>> queued;  // By card, the oldest first.

// A buffer, for as long as one thread fills it.
class Loan {
 public:
  explicit Loan(int card) : card_(card) {
    if (take_oldest()) {
      check(cudaEventSynchronize(pinned_.left));
    } else {
      check(cudaHostAlloc(&pinned_.bytes, kPartBytes, cudaHostAllocDefault));
      check(cudaEventCreateWithFlags(&pinned_.left, cudaEventDisableTiming));
    }
  }

  ~Loan() {
    const std::lock_guard lock(one_at_a_time);
    queued[card_].push_back(pinned_);
  }

  const Pinned* operator->() const { return &pinned_; }

 private:
  bool take_oldest() {
    const std::lock_guard lock(one_at_a_time);
    std::deque<Pinned>& own = queued[card_];
    if (own.empty()) return false;
    if (own.size() < kMostQueued && cudaEventQuery(own.front().left) != cudaSuccess) return false;
    pinned_ = own.front();
    own.pop_front();
    return true;
  }

  int card_;
  Pinned pinned_;
};

}  // namespace

void upload_in_parts(void* to, int64_t bytes, const FillPart& fill) {
  int card;
  check(cudaGetDevice(&card));
  parallel_tasks(ceil_div(bytes, kPartBytes), [&](int64_t part, int thread) {
    if (thread > 0) check(cudaSetDevice(card));
    const int64_t first = part * kPartBytes, size = lesser(kPartBytes, bytes - first);
    const Loan buffer(card);
    fill(first, first + size, buffer->bytes);
    check(cudaMemcpyAsync(static_cast<uint8_t*>(to) + first, buffer->bytes, size,
                          cudaMemcpyHostToDevice, nullptr));
    check(cudaEventRecord(buffer->left, nullptr));
  });
}

}  // namespace treemill::backend
