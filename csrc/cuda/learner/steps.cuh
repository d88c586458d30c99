// The launches that make up a tree, in their order. None of them waits for the GPU.
#pragma once
#include "cuda/learner/workspace.cuh"

namespace treemill {

struct Step {
  const Workspace& work;
  cudaStream_t stream;
  bool is_root;
  int32_t most_jobs;
};

// gradient_scales.cu. Workers combine `magnitudes` after the first, and `census` after the second.
// One process leaves the second to the third.
void find_magnitudes(const Workspace& work, TreeId id, void* record, cudaStream_t stream);
void take_census(const Workspace& work, cudaStream_t stream);
void start_tree(const Workspace& work, cudaStream_t stream);

// histogram.cu and two_byte_histogram.cu
void prepare_histograms();  // Once, and outside any capture.
void sum_slots(const Step& step);
void sum_two_byte_features(const Step& step);

// split.cu and search.cu
void scan_thresholds(const Step& step);
void search_features(const Step& step);

// plan.cu
void plan_expansions(const Step& step);

// route.cu
void route_rows(const Step& step);

// leaves.cu. Workers combine `leaf_sums` after the first.
void sum_leaves(const Workspace& work, cudaStream_t stream);
void name_leaves(const Workspace& work, int32_t* leaf_of_row, cudaStream_t stream);
void apply_leaves(const Workspace& work, const double* refitted, int64_t most_valid_rows,
                  cudaStream_t stream);

}  // namespace treemill
