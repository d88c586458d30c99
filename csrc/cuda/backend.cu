#include <mutex>
#include <set>
#include <string>

#include "common/usage.hpp"
#include "cuda/runtime.cuh"

namespace treemill {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next call would report this error again.
  throw DeviceError(std::string("CUDA failed: ") + cudaGetErrorString(status) + ".");
}

Card current_card() {
  int device;
  Card card;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, device));
  check(
      cudaDeviceGetAttribute(&card.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
#ifdef TREEMILL_MOST_SHARED_KIB  // To test, on a later card, what an earlier one would run.
  card.shared_bytes = lesser(card.shared_bytes, TREEMILL_MOST_SHARED_KIB << 10);
#endif
  return card;
}

namespace backend {
namespace {

Usage usage;
// Never destroyed, since buffers may outlive them.
Lender& lender = *new Lender;
std::set<void*>& borrowed = *new std::set<void*>;
std::mutex borrowing;

void* from_driver(size_t bytes) {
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
  const std::lock_guard lock(borrowing);
  borrowed.insert(memory);
  return memory;
}

bool end_loan(void* memory) {
  const std::lock_guard lock(borrowing);
  return borrowed.erase(memory);
}

}  // namespace

bool is_cuda() { return true; }

int device_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw DeviceError("no NVIDIA driver for CUDA 13 was found; install driver 580 or newer");
  }
  if (status == cudaErrorNoDevice) {
    throw DeviceError("no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  check(status);
  return count;
}

int current_card_number() {
  int card;
  check(cudaGetDevice(&card));
  return card;
}

int capability(int card) {
  int major, minor;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, card));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, card));
  return 10 * major + minor;
}

void set_lender(Lender given) { lender = std::move(given); }

void* allocate(size_t bytes) {
  void* memory = from_driver(bytes);
  if (!memory && !(memory = from_lender(bytes))) throw std::bad_alloc();
  usage.add(bytes);
  return memory;
}

void release(void* memory, size_t bytes) {
  if (end_loan(memory)) {
    cudaDeviceSynchronize();  // As cudaFree does.
    lender.take_back(memory);
  } else {
    cudaFree(memory);
  }
  usage.add(-int64_t(bytes));
}

size_t take_peak_bytes() { return usage.take_peak(); }

void zero(void* memory, size_t bytes) {
  if (bytes) check(cudaMemsetAsync(memory, 0, bytes, nullptr));
}

void upload(void* to, const void* host, size_t bytes) {
  if (bytes) check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, nullptr));
}

void download(void* host, const void* from, size_t bytes) {
  if (bytes) check(cudaMemcpy(host, from, bytes, cudaMemcpyDeviceToHost));
}

void synchronize() { check(cudaStreamSynchronize(nullptr)); }

}  // namespace backend
}  // namespace treemill
