// Histograms of the features of over 256 bins. A block sums one chunk for a run of them, which lies
// within 16 bytes of each row.
#include "cuda/learner/chunks.cuh"
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 512, kRowsEach = 2, kGroupFeatures = kSlotGroup / 2;

struct Sweep {
  Chunk chunk;
  const uint8_t* group;  // In the first row.
  int32_t row_bytes;
  int32_t from, to;             // The run's places within the group.
  const LaidFeature* features;  // The run's.
  Pass pass;
  bool is_root;

  // Calls add(feature within the run, bin, word) for each of the chunk's rows.
  template <class Add>
  __device__ void for_each(const Workspace& work, const Add& add) const {
    const Bag bag = work.control->bag;
    for (int32_t at = threadIdx.x; at < chunk.rows; at += kRowsEach * kThreads) {
      Entry entries[kRowsEach];
      uint4 codes[kRowsEach];
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
        const uint32_t index = chunk.first + lesser(at + i * kThreads, chunk.rows - 1);
        entries[i] = is_root ? Entry{index, 0} : work.entries[index];
      }
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
        codes[i] =
            __ldg(reinterpret_cast<const uint4*>(group + int64_t{entries[i].row} * row_bytes));
      }
      if (is_root || pass.plane) {
#pragma unroll
        for (Entry& entry : entries) entry.word = pass.word(entry.row);
      }
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
        if (at + i * kThreads >= chunk.rows || (is_root && !bag.holds(entries[i].row))) continue;
        const uint32_t pairs[] = {codes[i].x, codes[i].y, codes[i].z, codes[i].w};
#pragma unroll
        for (int place = 0; place < kGroupFeatures; ++place) {
          if (place < from || place >= to) continue;
          add(place - from, pairs[place / 2] >> place % 2 * 16 & 0xffff, entries[i].word);
        }
      }
    }
  }
};

__device__ void sum_run(const Workspace& work, const Sweep& sweep, uint32_t* tables) {
  const Pass& pass = sweep.pass;
  const HistogramView histogram = work.histogram(sweep.chunk.histogram, work.control->layout.cells);
  const auto add_to_pool = [&](int32_t cell, int64_t high, int64_t low, int32_t count) {
    pass.emit(high, low, [&](int32_t plane, int64_t sum) { histogram.add(plane, cell, sum); });
    if (pass.plane == 0) atomicAdd(histogram.counts + cell, count);
  };
  const int32_t stride = work.most.two_byte_bins, count = sweep.to - sweep.from;
  // Such a feature is a run by itself, and seldom contended in the pool.
  if (const LaidFeature laid = sweep.features[0]; laid.bins > stride) {
    return sweep.for_each(work, [&](int32_t, int32_t bin, uint32_t word) {
      add_to_pool(laid.first_cell + bin, Pass::high_half(word), pass.low_half(word), 1);
    });
  }
  // A bin's three sums lie together. That stride is odd, and so spreads over all the banks.
  for (int32_t i = threadIdx.x; i < 3 * stride * count; i += kThreads) tables[i] = 0;
  __syncthreads();
  sweep.for_each(work, [&](int32_t own, int32_t bin, uint32_t word) {
    uint32_t* const sums = tables + 3 * (own * stride + bin);
    atomicAdd(sums, Pass::high_half(word));
    atomicAdd(sums + 1, pass.low_half(word));
    atomicAdd(sums + 2, 1);
  });
  __syncthreads();
  for (int32_t own = 0; own < count; ++own) {
    const LaidFeature laid = sweep.features[own];
    for (int32_t bin = threadIdx.x; bin < laid.bins; bin += kThreads) {
      const uint32_t* const sums = tables + 3 * (own * stride + bin);
      const int64_t low = pass.low_is_signed() ? int64_t{int32_t(sums[1])} : sums[1];
      if (sums[2]) add_to_pool(laid.first_cell + bin, int32_t(sums[0]), low, sums[2]);
    }
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads, 2)
    two_byte_kernel(TREEMILL_LANES lanes, Band band, bool is_root) {
  const Workspace& work = lanes.own();
  TREEMILL_DYNAMIC_SHARED(uint32_t, tables);
  __shared__ uint32_t next;
  Control& control = *work.control;
  const PlacedCounts layout = *work.layout.counts;
  // Places count pairs of bytes, from the start of the whole row. Runs start at whole groups.
  const int32_t zero = first_two_byte(layout) / 2, each = work.most.two_byte_run;
  const int32_t first = greater(zero, band.first / 2);
  const int32_t end = lesser(zero + layout.two_byte, band.end / 2);
  const int32_t runs = first < end ? (end - first - 1) / each + 1 : 0;
  const uint8_t* const rows = work.layout.slot_rows + layout.two_byte_shift;
  const uint32_t tasks = control.chunks * runs;
  for (uint32_t task = blockIdx.x; task < tasks; task = next) {
    const int32_t from = first + task % runs * each, group = from - from % kGroupFeatures;
    Sweep sweep{chunk_at(work, task / runs, is_root),
                rows + (band.at + 2 * group - band.first),
                layout.two_byte_row_bytes,
                from - group,
                lesser(from + each, end) - group,
                work.layout.features + (layout.features - layout.two_byte + from - zero),
                {},
                is_root};
    for (int32_t pass = 0; pass < control.passes; ++pass) {
      sweep.pass = work.passes[pass];
      if (sweep.pass.kind != Pass::kCountOnly) sum_run(work, sweep, tables);
    }
    if (tasks <= gridDim.x) return;
    __syncthreads();
    if (threadIdx.x == 0) next = gridDim.x + atomicAdd(&control.next_run, 1);
    __syncthreads();
  }
}

}  // namespace

void prepare_two_byte_histograms() {
  allow_shared_bytes(two_byte_kernel, two_byte_table_bytes(current_card()));
}

void sum_two_byte_features(const Step& step, const Band& band) {
  const Squad& squad = step.squad;
  const size_t bins = squad.most([](const Workspace& work) {
    return lesser(work.most.two_byte_run, work.most.layout.two_byte) * work.most.two_byte_bins;
  });
  launch(two_byte_kernel,
         {squad.blocks(bins ? 2 * squad.multiprocessors() : 0), kThreads,
          3 * bins * sizeof(uint32_t), step.stream},
         squad.lanes(), band, step.is_root);
}

}  // namespace treemill
