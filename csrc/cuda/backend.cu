#include <string>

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
