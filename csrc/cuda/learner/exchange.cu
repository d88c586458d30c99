#include "cuda/learner/exchange.cuh"
#include "cuda/loops.cuh"

namespace treemill {
namespace {

constexpr int64_t kBatchWords = 8 << 20;

int64_t staged_words(const Workspace& work, const LayoutCounts& layout) {
  return int64_t{layout.cells} * (work.setup.splits.size() + 1);
}

int32_t batch_jobs(const Workspace& work) {
  return clamped<int64_t>(kBatchWords / staged_words(work, work.most.layout), 1, work.most.jobs);
}

// `staged` is shaped (jobs, planes + 1, cells).
__global__ void __launch_bounds__(kLoopThreads)
    stage_kernel(const __grid_constant__ Workspace work, int64_t* staged, int32_t first_job,
                 bool back) {
  const int32_t cells = work.control->layout.cells, planes = work.setup.splits.size();
  const HistogramView sums = work.histogram(work.jobs[first_job + blockIdx.y].histogram[0], cells);
  const int64_t words = int64_t{cells} * (planes + 1);
  grid_stride(words, [&](int64_t index) {
    const int32_t plane = index / cells, cell = index % cells;
    int64_t& word = staged[blockIdx.y * words + index];
    if (!back) {
      word = sums.word(plane, planes, cell);
    } else if (plane == planes) {
      sums.counts[cell] = word;
    } else {
      sums.set(plane, cell, word);
    }
  });
}

}  // namespace

int64_t HistogramExchange::bytes(const Workspace& work) {
  return batch_jobs(work) * staged_words(work, work.most.layout) * sizeof(int64_t);
}

HistogramExchange::HistogramExchange(const Workspace& work)
    : batch_(batch_jobs(work)), staged_(bytes(work) / sizeof(int64_t)) {}

void HistogramExchange::sum(const Workspace& work, const Control& control,
                            const AllReduce& all_reduce) const {
  const int64_t words = staged_words(work, control.layout);
  for (int32_t first = 0; first < control.jobs; first += batch_) {
    const int32_t jobs = lesser(batch_, control.jobs - first);
    const Grid grid{dim3(blocks_for(words, kLoopThreads, 4), jobs), kLoopThreads};
    launch(stage_kernel, grid, work, staged_.data(), first, false);
    all_reduce(Combine::kSum, staged_.data(), jobs * words, sizeof(int64_t));
    launch(stage_kernel, grid, work, staged_.data(), first, true);
  }
}

}  // namespace treemill
