// Histograms of the features of over 256 bins. A block sums one feature of one chunk, straight from
// its stored column. Blocks take the features in turn, so that the column stays in the L2 cache.
#include "cuda/learner/chunks.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 512, kRowsEach = 4;
constexpr int32_t kSharedBins = 4096;  // Longer features are seldom contended in the pool itself.

struct Sweep {
  Chunk chunk;
  const uint16_t* bins;
  Pass pass;
  bool is_root;

  __device__ bool counts_rows() const { return pass.plane == 0; }

  // Calls add(bin, word) for each of the chunk's rows.
  template <class Add>
  __device__ void for_each(const Workspace& work, const Add& add) const {
    const Bag bag = work.control->bag;
    for (int32_t at = threadIdx.x; at < chunk.rows; at += kRowsEach * kThreads) {
      Entry entries[kRowsEach];
      int32_t own_bins[kRowsEach];
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
        const uint32_t index = chunk.first + lesser(at + i * kThreads, chunk.rows - 1);
        entries[i] = is_root ? Entry{index, 0} : work.entries[index];
      }
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) own_bins[i] = bins[entries[i].row];
      if (is_root || pass.plane) {
#pragma unroll
        for (Entry& entry : entries) entry.word = pass.word(entry.row);
      }
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
        if (at + i * kThreads >= chunk.rows || (is_root && !bag.holds(entries[i].row))) continue;
        add(own_bins[i], entries[i].word);
      }
    }
  }
};

__device__ void sum_feature(const Workspace& work, const Sweep& sweep, const LaidFeature& laid,
                            uint32_t* tables) {
  const Pass& pass = sweep.pass;
  const HistogramView histogram = work.histogram(sweep.chunk.histogram, work.control->layout.cells);
  const auto add_to_pool = [&](int32_t bin, int64_t high, int64_t low, int32_t count) {
    const int32_t cell = laid.first_cell + bin;
    pass.emit(high, low, [&](int32_t plane, int64_t sum) { histogram.add(plane, cell, sum); });
    if (sweep.counts_rows()) atomicAdd(histogram.counts + cell, count);
  };
  if (laid.bins > kSharedBins) {
    return sweep.for_each(work, [&](int32_t bin, uint32_t word) {
      add_to_pool(bin, Pass::high_half(word), pass.low_half(word), 1);
    });
  }
  uint32_t *const highs = tables, *const lows = highs + laid.bins, *const counts = lows + laid.bins;
  for (int32_t i = threadIdx.x; i < 3 * laid.bins; i += kThreads) tables[i] = 0;
  __syncthreads();
  sweep.for_each(work, [&](int32_t bin, uint32_t word) {
    atomicAdd(highs + bin, Pass::high_half(word));
    atomicAdd(lows + bin, pass.low_half(word));
    atomicAdd(counts + bin, 1);
  });
  __syncthreads();
  for (int32_t bin = threadIdx.x; bin < laid.bins; bin += kThreads) {
    const int64_t low = pass.low_is_signed() ? int64_t{int32_t(lows[bin])} : lows[bin];
    if (counts[bin]) add_to_pool(bin, int32_t(highs[bin]), low, counts[bin]);
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads, 2) two_byte_kernel(TREEMILL_LANES lanes, bool is_root) {
  const Workspace& work = lanes.own();
  __shared__ uint32_t tables[3 * kSharedBins];
  const Control& control = *work.control;
  const int64_t chunks = control.chunks;
  for (int64_t task = blockIdx.x; task < chunks * control.layout.two_byte; task += gridDim.x) {
    const LaidFeature laid = work.layout.features[control.layout.features - 1 - task / chunks];
    const auto* bins = reinterpret_cast<const uint16_t*>(work.setup.info[laid.feature].view.column);
    const Chunk chunk = chunk_at(work, task % chunks, is_root);
    for (int32_t pass = 0; pass < control.passes; ++pass) {
      if (work.passes[pass].kind == Pass::kCountOnly) continue;
      sum_feature(work, {chunk, bins, work.passes[pass], is_root}, laid, tables);
    }
  }
}

}  // namespace

void sum_two_byte_features(const Step& step) {
  const Squad& squad = step.squad;
  const bool any = squad.most([](const Workspace& work) { return work.most.layout.two_byte; });
  launch(two_byte_kernel,
         {squad.blocks(any * 2 * squad.multiprocessors()), kThreads, 0, step.stream}, squad.lanes(),
         step.is_root);
}

}  // namespace treemill
