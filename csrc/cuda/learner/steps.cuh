// The launches that make up a squad's trees, in their order. None of them waits for the GPU.
#pragma once
#include "cuda/learner/squad.cuh"

namespace treemill {

struct Step {
  const Squad& squad;
  cudaStream_t stream;
  bool is_root;
  int32_t most_jobs;
  bool is_exact = false;  // The host has read the number of jobs.
};

// Which tree a lane grows next, and where its record goes.
struct TreeOrder {
  Control* control;
  TreeId id;
  void* record;
};

// gradient_scales.cu. Workers combine `magnitudes` after the second, and `census` after the third.
// One process leaves the third to the fourth.
void order_trees(std::span<const TreeOrder> orders, cudaStream_t stream);
void find_magnitudes(const Squad& squad, cudaStream_t stream);
void take_census(const Squad& squad, cudaStream_t stream);
void start_trees(const Squad& squad, cudaStream_t stream);

// histogram.cu and two_byte_histogram.cu
void prepare_histograms();  // Once, and outside any capture.
void prepare_two_byte_histograms();
void sum_slots(const Step& step, const Band& band);
void sum_two_byte_features(const Step& step, const Band& band);

// split.cu, search.cu and listed.cu
void scan_thresholds(const Step& step);
void search_features(const Step& step);
void search_lists(const Step& step);

// plan.cu
void plan_expansions(const Step& step);

// turns.cu and route.cu
void find_turns(const Step& step);
void route_rows(const Step& step);

// leaves.cu. Workers combine `leaf_sums` after the first.
void sum_leaves(const Squad& squad, cudaStream_t stream);
void name_leaves(const Squad& squad, cudaStream_t stream);
void apply_leaves(const Squad& squad, cudaStream_t stream);

}  // namespace treemill
