// Where the GPU's memory comes from: the driver, another library's pool, or the host.
#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "common/usage.hpp"
#include "cuda/runtime.cuh"

namespace treemill::backend {
namespace {

Usage usage;
std::atomic<size_t> ceiling = SIZE_MAX;
// Never destroyed, since buffers may outlive them.
Lender& lender = *new Lender;
std::set<void*>& borrowed = *new std::set<void*>;
auto& spills = *new std::map<const void*, const void*>;  // Each one's start, by its end.
std::mutex listing;

void* from_driver(size_t bytes) {
  if (usage.held() + bytes > ceiling) return nullptr;
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) return cudaGetLastError(), nullptr;
  check(status);
  return memory;
}

void* from_lender(size_t bytes) {
  void* const memory = lender.lend ? lender.lend(bytes) : nullptr;
  if (!memory) return from_driver(bytes);
  // Its last owner's work may still be queued, and not every stream of ours waits for that one.
  check(cudaDeviceSynchronize());
  const std::lock_guard lock(listing);
  borrowed.insert(memory);
  return memory;
}

bool end_loan(void* memory) {
  const std::lock_guard lock(listing);
  return borrowed.erase(memory);
}

bool end_spill(void* memory, size_t bytes) {
  const std::lock_guard lock(listing);
  return spills.erase(static_cast<uint8_t*>(memory) + bytes);
}

}  // namespace

void set_lender(Lender given) { lender = std::move(given); }

void* allocate(size_t bytes) {
  void* memory = from_driver(bytes);
  if (!memory && !(memory = from_lender(bytes))) throw std::bad_alloc();
  usage.add(bytes);
  return memory;
}

void release(void* memory, size_t bytes) {
  if (end_spill(memory, bytes)) {
    cudaDeviceSynchronize();
    cudaFreeHost(memory);
    return;
  }
  if (end_loan(memory)) {
    cudaDeviceSynchronize();  // As cudaFree does.
    lender.take_back(memory);
  } else {
    cudaFree(memory);
  }
  usage.add(-int64_t(bytes));
}

size_t take_peak_bytes() { return usage.take_peak(); }

size_t held_bytes() { return usage.held(); }
void set_ceiling(size_t bytes) { ceiling = bytes; }

void* allocate_spilled(size_t bytes) {
  uint8_t* memory = nullptr;
  const cudaError_t status = cudaHostAlloc(&memory, bytes, cudaHostAllocPortable);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw DeviceError(
        "The bins fit neither on the GPU nor in the host's memory. Use fewer rows or "
        "columns, a lower max_bin, or more workers.");
  }
  check(status);
  const std::lock_guard lock(listing);
  spills[memory + bytes] = memory;
  return memory;
}

bool is_spilled(const void* address) {
  const std::lock_guard lock(listing);
  const auto next = spills.upper_bound(address);
  return next != spills.end() && next->second <= address;
}

}  // namespace treemill::backend
