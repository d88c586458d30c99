// The runtime API. Work runs when it is queued, unless its stream is being captured.
#pragma once
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "emulated_device.h"

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorNotReady,
};
enum {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
  cudaHostAllocDefault,
  cudaHostAllocPortable,
  cudaStreamDefault,
  cudaStreamNonBlocking,
  cudaEventDisableTiming,
  cudaStreamCaptureModeRelaxed,
  cudaStreamSetCaptureDependencies,
  cudaGraphCondAssignDefault,
  cudaGraphCondTypeWhile,
  cudaGraphNodeTypeConditional,
};

namespace emulator {

struct Graph {
  std::vector<std::function<void()>> nodes;
};
struct Stream {
  Graph* capture = nullptr;
};

inline int shared_limit() {
  const char* kib = getenv("EMULATED_SHARED_KIB");
  return (kib ? atoi(kib) : 227) * 1024;
}
inline std::map<void*, size_t> allowed_shared;
inline std::mutex allowing;

inline size_t shared_allowed_to(void* kernel) {
  const std::lock_guard lock(allowing);
  return allowed_shared.contains(kernel) ? allowed_shared[kernel] : 48 * 1024;
}

// Appends the kernel's address within the module to the file EMULATED_LAUNCHES, once a process.
void note_launch(void* kernel);

inline cudaError_t enqueue(Stream* stream, std::function<void()> work) {
  if (stream && stream->capture) {
    stream->capture->nodes.push_back(std::move(work));
  } else {
    work();
  }
  return cudaSuccess;
}

template <class T>
cudaError_t give(T* result, std::type_identity_t<T> value) {
  *result = value;
  return cudaSuccess;
}

template <class T>
cudaError_t destroy(T* object) {
  delete object;
  return cudaSuccess;
}

}  // namespace emulator

using cudaStream_t = emulator::Stream*;
using cudaEvent_t = emulator::Stream*;
using cudaGraph_t = emulator::Graph*;
using cudaGraphExec_t = emulator::Graph*;
using cudaGraphNode_t = void*;
using cudaGraphConditionalHandle = unsigned long long;
using cudaStreamCaptureStatus = int;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

struct cudaGraphNodeParams {
  int type;
  struct {
    cudaGraphConditionalHandle handle;
    int type;
    unsigned size;
    cudaGraph_t* phGraph_out;
  } conditional;
};

inline const char* cudaGetErrorString(cudaError_t) { return "an emulated call was invalid"; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return emulator::give(count, 1); }
inline cudaError_t cudaGetDevice(int* device) { return emulator::give(device, 0); }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, int attribute, int) {
  if (attribute == cudaDevAttrComputeCapabilityMajor) return emulator::give(value, 9);
  if (attribute == cudaDevAttrComputeCapabilityMinor) return emulator::give(value, 0);
  return emulator::give(value,
                        attribute == cudaDevAttrMultiProcessorCount ? 3 : emulator::shared_limit());
}

template <class T>
cudaError_t cudaMalloc(T** memory, size_t bytes) {
  if (posix_memalign(reinterpret_cast<void**>(memory), 256, bytes))
    return cudaErrorMemoryAllocation;
  memset(static_cast<void*>(*memory), 0xcb, bytes);
  return cudaSuccess;
}
template <class T>
cudaError_t cudaHostAlloc(T** memory, size_t bytes, unsigned) {
  return cudaMalloc(memory, bytes);
}
inline cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
inline cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return emulator::give(free, *total = size_t{1} << 30);
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream = {}) {
  return emulator::enqueue(stream, [=] { memset(to, byte, bytes); });
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int,
                                   cudaStream_t stream = {}) {
  return emulator::enqueue(stream, [=] { memcpy(to, from, bytes); });
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, int kind) {
  return cudaMemcpyAsync(to, from, bytes, kind);
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return emulator::give(stream, new emulator::Stream);
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return cudaStreamCreateWithFlags(event, flags);
}
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return emulator::destroy(stream); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return emulator::destroy(event); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = {}) {
  return emulator::give(&event->capture, stream ? stream->capture : nullptr);
}
inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned = 0) {
  return event->capture ? emulator::give(&stream->capture, event->capture) : cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, int, int bytes) {
  if (bytes > emulator::shared_limit()) return cudaErrorInvalidValue;
  const std::lock_guard lock(emulator::allowing);
  return emulator::give(&emulator::allowed_shared[reinterpret_cast<void*>(kernel)], bytes);
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
  return emulator::give(blocks, 2);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  const auto [blocks, threads, shared, stream] = *launch;
  if (shared > emulator::shared_allowed_to(reinterpret_cast<void*>(kernel)) ||
      threads.x * threads.y * threads.z > 1024 || blocks.y > 65535 || blocks.z > 65535) {
    return cudaErrorInvalidValue;
  }
  const std::tuple<std::decay_t<Parameters>...> copies(arguments...);
  return emulator::enqueue(stream, [=, config = *launch] {
    emulator::note_launch(reinterpret_cast<void*>(kernel));
    emulator::run_grid(config.gridDim, config.blockDim, config.dynamicSmemBytes,
                       [&] { std::apply(kernel, copies); });
  });
}

inline cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return emulator::give(graph, new emulator::Graph);
}
inline cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph, void*,
                                                 void*, size_t, int) {
  return emulator::give(&stream->capture, graph);
}
inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return emulator::give(graph, std::exchange(stream->capture, nullptr));
}
inline cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus*, void*,
                                            cudaGraph_t* graph, const cudaGraphNode_t** = nullptr,
                                            void* = nullptr, size_t* = nullptr) {
  return emulator::give(graph, stream->capture);
}
inline cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t, cudaGraphNode_t*, void*,
                                                       size_t, unsigned) {
  return cudaSuccess;
}
inline cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle* handle,
                                                    cudaGraph_t graph, unsigned, unsigned) {
  const auto condition = std::make_shared<unsigned>();
  graph->nodes.push_back([condition] { *condition = 0; });
  return emulator::give(handle, reinterpret_cast<uintptr_t>(condition.get()));
}
inline void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value) {
  *reinterpret_cast<unsigned*>(handle) = value;
}
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  for (const auto& node : graph->nodes) node();
  return cudaSuccess;
}
inline cudaError_t cudaGraphAddNode(cudaGraphNode_t*, cudaGraph_t graph, const cudaGraphNode_t*,
                                    void*, size_t, cudaGraphNodeParams* loop) {
  const auto body = std::make_shared<emulator::Graph>();
  const auto address = std::make_shared<cudaGraph_t>(body.get());
  graph->nodes.push_back([body, address, handle = loop->conditional.handle] {
    while (*reinterpret_cast<unsigned*>(handle)) cudaGraphLaunch(body.get(), nullptr);
  });
  return emulator::give(&loop->conditional.phGraph_out, address.get());
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* copy, cudaGraph_t graph) {
  return emulator::give(copy, new emulator::Graph(*graph));
}
inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return emulator::destroy(graph); }
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return emulator::destroy(graph); }
