// Runs a block's threads as coroutines.
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "emulated_device.h"

// Saves the callee's registers on the current stack, and resumes another.
extern "C" void switch_stacks(void** save, void* resume);
asm(R"(
  .text
  .local switch_stacks
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {

unsigned char* dynamic_shared;

namespace {

enum class State { kReady, kAtBarrier, kInWarp, kDone };

struct Thread {
  void* stack_pointer;
  State state;
  dim3 index;
  unsigned lanes;
  uint64_t value, received[32];
};

constexpr size_t kStackWords = 8200;
Thread threads[1024], *current;
void* scheduler_stack;
const std::function<void()>* body;
int votes, last_votes;

void suspend(State state) {
  current->state = state;
  switch_stacks(&current->stack_pointer, scheduler_stack);
}

void start_thread() {
  (*body)();
  suspend(State::kDone);
}

// Completes each warp operation whose lanes have all arrived or ended.
bool release_lanes(Thread* warp, int size) {
  bool released = false;
  for (int first = 0; first < size; ++first) {
    if (warp[first].state != State::kInWarp) continue;
    const unsigned lanes = warp[first].lanes;
    uint64_t values[32] = {};
    unsigned arrived = 0, absent = 0;
    for (int lane = 0; lane < size; ++lane) {
      if (!(lanes >> lane & 1) || warp[lane].state == State::kDone) continue;
      (warp[lane].state == State::kInWarp && warp[lane].lanes == lanes ? arrived : absent) |=
          1u << lane;
      values[lane] = warp[lane].value;
    }
    if (absent) continue;
    for (int lane = 0; lane < size; ++lane) {
      if (!(arrived >> lane & 1)) continue;
      memcpy(warp[lane].received, values, sizeof values);
      warp[lane].state = State::kReady;
      released = true;
    }
  }
  return released;
}

void run_warp(Thread* warp, int size) {
  do {
    for (int lane = size - 1; lane >= 0; --lane) {
      if (warp[lane].state != State::kReady) continue;
      current = warp + lane;
      threadIdx = current->index;
      switch_stacks(&scheduler_stack, current->stack_pointer);
    }
  } while (release_lanes(warp, size));
}

void run_block(int size) {
  static void** const stacks = static_cast<void**>(aligned_alloc(64, 1024 * kStackWords * 8));
  for (int i = 0; i < size; ++i) {
    void** top = stacks + (i + 1) * kStackWords;
    top[-2] = reinterpret_cast<void*>(start_thread);
    threads[i].stack_pointer = top - 8;
    threads[i].state = State::kReady;
    threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
  }
  for (bool waiting = true; waiting;) {
    votes = 0;
    for (int i = 0; i < size; i += 32) run_warp(threads + i, std::min(32, size - i));
    last_votes = votes;
    waiting = false;
    for (int i = 0; i < size; ++i) {
      if (threads[i].state == State::kInWarp) {
        fprintf(stderr, "Thread %d waits for lanes that never arrive.\n", i);
        abort();
      }
      if (threads[i].state == State::kAtBarrier) threads[i].state = State::kReady, waiting = true;
    }
  }
}

}  // namespace

int lane() { return (current - threads) % 32; }

int barrier(bool vote) {
  votes += vote;
  suspend(State::kAtBarrier);
  return last_votes;
}

const uint64_t* exchange(unsigned lanes, uint64_t value) {
  current->lanes = lanes, current->value = value;
  suspend(State::kInWarp);
  return current->received;
}

void run_grid(dim3 blocks, dim3 block, size_t shared_bytes, const std::function<void()>& kernel) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  std::vector<uint4> shared(shared_bytes / sizeof(uint4) + 1);
  dynamic_shared = reinterpret_cast<unsigned char*>(shared.data());
  gridDim = blocks, blockDim = block, body = &kernel;
  for (size_t i = size_t{blocks.x} * blocks.y * blocks.z; i-- > 0;) {
    blockIdx = dim3(i % blocks.x, i / blocks.x % blocks.y, i / blocks.x / blocks.y);
    memset(dynamic_shared, 0xcb, shared_bytes);
    run_block(block.x * block.y * block.z);
  }
}

}  // namespace emulator
