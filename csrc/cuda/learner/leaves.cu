// Sums each leaf's gradients at full precision, and adds the finished tree to all scores.
#include "cuda/learner/steps.cuh"
#include "cuda/loops.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 512, kRowsEach = 4;
constexpr int64_t kSharedWords = 48 * 1024 / 4;

// Calls visit(first_row) for groups of kRowsEach rows, kThreads apart, which may pass the end.
template <class Visit>
__device__ void for_row_groups(uint32_t rows, const Visit& visit) {
  for (uint32_t row = blockIdx.x * kThreads * kRowsEach + threadIdx.x; row < rows;
       row += gridDim.x * kThreads * kRowsEach) {
    visit(row);
  }
}

// A block sums the planes of one output. Lanes spread over `copies` of the table, so that a leaf
// with most of the rows does not hold them up; with no copies they add to global memory.
template <int kPlanes>
__global__ void __launch_bounds__(kThreads) sum_kernel(TREEMILL_LANES lanes, int32_t copies) {
  const Workspace& work = lanes.own();
  TREEMILL_DYNAMIC_SHARED(uint32_t, table);
  const Setup& setup = work.setup;
  const int32_t line = setup.rules.num_leaves * copies, stride = setup.values.size() + 1;
  const uint32_t rows = setup.rows;
  const Bag bag = work.control->bag;
  int64_t* const sums = work.leaf_sums + blockIdx.y * kPlanes;
  ValuePlane planes[kPlanes];
#pragma unroll
  for (int plane = 0; plane < kPlanes; ++plane) {
    planes[plane] = work.value_planes[blockIdx.y * kPlanes + plane];
  }
  for (int32_t i = threadIdx.x; i < 2 * kPlanes * line; i += kThreads) table[i] = 0;
  __syncthreads();

  for_row_groups(rows, [&](uint32_t first_row) {
    int32_t leaves[kRowsEach];
    int64_t values[kRowsEach][kPlanes];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const uint32_t row = lesser(first_row + i * kThreads, rows - 1);
      leaves[i] = work.leaf_of_bucket[work.buckets[row]];
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) values[i][plane] = planes[plane].fixed(row);
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const uint32_t row = first_row + i * kThreads;
      if (row >= rows || !bag.holds(row)) continue;
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        if (copies) {
          uint32_t* const low =
              table + 2 * plane * line + leaves[i] * copies + (threadIdx.x & (copies - 1));
          add_wide(low, low + line, values[i][plane]);
        } else {
          atomic_add(sums + int64_t{leaves[i]} * stride + plane, values[i][plane]);
        }
      }
    }
  });
  __syncthreads();

  for (int32_t i = threadIdx.x; copies && i < kPlanes * setup.rules.num_leaves; i += kThreads) {
    const int32_t leaf = i / kPlanes, plane = i % kPlanes;
    uint64_t sum = 0;
    for (int32_t copy = 0; copy < copies; ++copy) {
      const uint32_t* low = table + 2 * plane * line + leaf * copies + ((i + copy) & (copies - 1));
      sum += uint64_t{low[line]} << 32 | low[0];
    }
    if (sum) atomic_add(sums + int64_t{leaf} * stride + plane, sum);
  }
}

__global__ void __launch_bounds__(kThreads) name_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  const Bag bag = work.control->bag;
  int32_t* const line = work.leaf_of_row + int64_t{work.control->id.output} * work.setup.rows;
  grid_stride(work.setup.rows, [&](int64_t row) {
    line[row] = bag.holds(row) ? work.leaf_of_bucket[work.buckets[row]] : -1;
  });
}

// One block gives path_smooth the sums of every branch.
__global__ void __launch_bounds__(kThreads) branch_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  if (!(work.setup.rules.path_smooth > 0)) return;
  constexpr Team kBlock{kThreads};
  const int64_t nodes = 2 * work.control->expansions + 1;
  kBlock.each(nodes * (work.setup.values.size() + 1), [&](int64_t i) { work.branch_sums[i] = 0; });
  __syncthreads();
  kBlock.each(*work.record().leaves, [&](int32_t leaf) {
    work.sums().add_to_branches(work.setup, leaf, work.leaf_nodes[leaf],
                                [](int64_t* total, int64_t term) { atomic_add(total, term); });
  });
}

__global__ void __launch_bounds__(kThreads) fit_kernel(TREEMILL_LANES lanes) {
  const Workspace& work = lanes.own();
  const TreeRecord record = work.record();
  const int32_t planes = work.setup.values.size();
  grid_stride(*record.leaves, [&](int64_t leaf) {
    const int32_t node = work.leaf_nodes[leaf];
    work.leaf_sums[leaf * (planes + 1) + planes] = work.nodes[node].count;
    record.set_leaf(work.setup, leaf, node, work.sums(), work.refitted, work.control->id.output);
  });
}

// The first lines of blocks walk the validation sets; the rest each take a column of scores.
__global__ void __launch_bounds__(kThreads)
    score_kernel(TREEMILL_LANES lanes, int32_t shared_buckets) {
  const Workspace& work = lanes.own();
  TREEMILL_DYNAMIC_SHARED(float, by_bucket);
  const Control& control = *work.control;
  const TreeRecord record = work.record();
  const int32_t column = int32_t(blockIdx.y) - work.valid_sets, output = control.id.output;
  if (column >= record.width) return;
  if (column < 0) {
    const ScoredSet set = work.valid[blockIdx.y];
    grid_stride(set.rows, [&](int64_t row) {
      record.add_leaf(record.leaf_of(set.features, row), set.scores, set.rows, output, row);
    });
    return;
  }
  const auto value = [&](int32_t bucket) {
    return record.values[int64_t{work.leaf_of_bucket[bucket]} * record.width + column];
  };
  const bool shared = control.expansions < shared_buckets;
  for (int32_t i = threadIdx.x; shared && i <= control.expansions; i += kThreads) {
    by_bucket[i] = value(i);
  }
  __syncthreads();
  const uint32_t rows = work.setup.rows;
  float* const scores = work.scores + int64_t{output + column} * rows;
  for_row_groups(rows, [&](uint32_t first_row) {
    int32_t buckets[kRowsEach];
    float before[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const uint32_t row = first_row + i * kThreads;
      buckets[i] = row < rows ? work.buckets[row] : 0, before[i] = row < rows ? scores[row] : 0;
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const uint32_t row = first_row + i * kThreads;
      if (row < rows)
        scores[row] = before[i] + (shared ? by_bucket[buckets[i]] : value(buckets[i]));
    }
  });
}

// The blocks for each of `lines` sweeps over `rows`.
int64_t blocks_per_line(const Squad& squad, int64_t rows, int64_t lines) {
  return lesser(ceil_div(rows, kThreads * kRowsEach), ceil_div(4 * squad.multiprocessors(), lines));
}

}  // namespace

void sum_leaves(const Squad& squad, cudaStream_t stream) {
  const PlaneSet& values = squad.first().setup.values;
  const int64_t words = (values.unit() ? 2 : 4) * squad.most_leaves();
  int32_t copies = kWarp;
  while (copies * words > kSharedWords) copies /= 2;
  const dim3 blocks =
      squad.blocks(blocks_per_line(squad, squad.most_rows(), values.columns), values.columns);
  launch(values.unit() ? sum_kernel<1> : sum_kernel<2>,
         {blocks, kThreads, copies * words * sizeof(uint32_t), stream}, squad.lanes(), copies);
}

void name_leaves(const Squad& squad, cudaStream_t stream) {
  launch(name_kernel, {squad.blocks_for(squad.most_rows(), kThreads, 4), kThreads, 0, stream},
         squad.lanes());
}

void apply_leaves(const Squad& squad, cudaStream_t stream) {
  if (squad.most([](const Workspace& work) { return work.setup.rules.path_smooth > 0; })) {
    launch(branch_kernel, {squad.blocks(1), kThreads, 0, stream}, squad.lanes());
  }
  launch(fit_kernel, {squad.blocks_for(squad.most_leaves(), 64, 4), 64, 0, stream}, squad.lanes());
  const int32_t shared_buckets = lesser(squad.most(&Capacities::expansions) + 1, kSharedWords);
  const int64_t rows = squad.most([](const Workspace& work) {
    return greater<int64_t>(work.setup.rows, int64_t{work.most_valid_rows} * kRowsEach);
  });
  const int32_t sets = squad.most([](const Workspace& work) { return work.valid_sets; });
  const int32_t columns = squad.first().setup.values.columns;
  const dim3 blocks = squad.blocks(blocks_per_line(squad, rows, columns), sets + columns);
  launch(score_kernel, {blocks, kThreads, shared_buckets * sizeof(float), stream}, squad.lanes(),
         shared_buckets);
}

}  // namespace treemill
