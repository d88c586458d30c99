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
  return card;
}

namespace backend {
namespace {

Usage usage;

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

void* allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw std::bad_alloc();
  }
  check(status);
  usage.add(bytes);
  return memory;
}

void release(void* memory, size_t bytes) {
  cudaFree(memory);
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
