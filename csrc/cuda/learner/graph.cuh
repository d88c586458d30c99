// Owners of streams, events and replayed graphs.
#pragma once
#include <functional>
#include <type_traits>

#include "cuda/runtime.cuh"

namespace treemill {

template <class Handle, cudaError_t (*kDestroy)(Handle)>
struct Destroy {
  void operator()(Handle handle) const { kDestroy(handle); }
};

template <class Handle, cudaError_t (*kDestroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle, kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
using Launches = std::function<void(cudaStream_t)>;

// Work on an ordered stream follows and precedes that on the default stream.
Stream make_stream(bool ordered);
Event make_event();

Graph capture(const Launches& launches);

// Flags in device memory.
struct Flags {
  const bool* each[kWarp];
  int32_t count;
};

// Within `capture`: repeats `body` until all the flags are set.
void capture_loop(cudaStream_t stream, const Flags& finished, const Launches& body);

}  // namespace treemill
