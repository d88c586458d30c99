#include "cuda/learner/graph.cuh"

namespace treemill {
namespace {

__global__ void condition_kernel(cudaGraphConditionalHandle condition,
                                 const __grid_constant__ Flags finished) {
  const bool busy =
      __any_sync(kAllLanes, !*finished.each[lesser<int>(threadIdx.x, finished.count - 1)]);
  if (threadIdx.x == 0) cudaGraphSetConditional(condition, busy);
}

void capture_into(cudaGraph_t graph, const Launches& launches) {
  const Stream stream = make_stream(false);
  check(cudaStreamBeginCaptureToGraph(stream.get(), graph, nullptr, nullptr, 0,
                                      cudaStreamCaptureModeRelaxed));
  launches(stream.get());
  check(cudaStreamEndCapture(stream.get(), &graph));
}

}  // namespace

Stream make_stream(bool ordered) {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, ordered ? cudaStreamDefault : cudaStreamNonBlocking));
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return Event(event);
}

Graph capture(const Launches& launches) {
  cudaGraph_t graph;
  check(cudaGraphCreate(&graph, 0));
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
  capture_into(graph, launches);
  cudaGraphExec_t runnable;
  check(cudaGraphInstantiate(&runnable, graph));
  return Graph(runnable);
}

void capture_loop(cudaStream_t stream, const Flags& finished, const Launches& body) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
  cudaGraphConditionalHandle condition;
  check(cudaGraphConditionalHandleCreate(&condition, graph, 0, cudaGraphCondAssignDefault));
  launch(condition_kernel, {1, kWarp, 0, stream}, condition, finished);

  const cudaGraphNode_t* before = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &before, nullptr, &count));
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  loop.conditional.handle = condition;
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  cudaGraphNode_t node;
  check(cudaGraphAddNode(&node, graph, before, nullptr, count, &loop));
  check(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                            cudaStreamSetCaptureDependencies));
  capture_into(loop.conditional.phGraph_out[0], [&](cudaStream_t inner) {
    body(inner);
    launch(condition_kernel, {1, kWarp, 0, inner}, condition, finished);
  });
}

}  // namespace treemill
