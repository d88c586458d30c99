// Says which rows a step sends right, where routing cannot read the bins in place: a list has no
// place for each row, and the bus carries a few bytes of a spilled column no sooner than a few
// hundred. So a warp takes a stretch of rows, and fetches that much of each column that they test.
#include "cuda/learner/steps.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;
constexpr int kRowsEach = 16, kStretch = kRowsEach * kWarp;
static_assert(kRowPadding % kStretch == 0);

__device__ bool goes_right(const Workspace& work, const Route& route, uint32_t code) {
  if (!(route.flags & Route::kBySet)) return route.exceeds(code << (32 - (1 << route.log_bits)));
  return ~work.code_sets[route.span * work.most.set_words + code / 32] >> code % 32 & 1;
}

__global__ void __launch_bounds__(kThreads) turn_kernel(TREEMILL_LANES lanes, bool is_root) {
  const Workspace& work = lanes.own();
  __shared__ uint4 fetched[kWarps][kStretch * sizeof(uint16_t) / sizeof(uint4)];
  if (!work.control->routed && !is_root) return;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t rows = round_up(work.setup.rows, kRowPadding);
  for (int64_t first = (int64_t{blockIdx.x} * kWarps + warp) * kStretch; first < rows;
       first += int64_t{gridDim.x} * kWarps * kStretch) {
    const auto route_of = [&](int i) -> const Route& {
      return work.routes[is_root ? 0 : work.buckets[first + i * kWarp + lane]];
    };
    int32_t features[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      features[i] = route_of(i).moves_rows() ? int32_t(route_of(i).column) : -1;
    }
    uint32_t rights = 0;
    for (int32_t feature = INT32_MAX;;) {
      int32_t next = -1;
#pragma unroll
      for (const int32_t own : features) next = own < feature ? greater(next, own) : next;
      if ((feature = warp_max(next)) < 0) break;
      uint32_t tested = 0;
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) tested |= uint32_t(features[i] == feature) << i;

      const FeatureView view = work.setup.info[feature].view;
      if (!view.coding.listed()) {
        const auto* const from =
            reinterpret_cast<const uint4*>(view.column + first * view.bits / 8);
        strided(lane, kStretch * view.bits / 128, kWarp,
                [&](int32_t i) { fetched[warp][i] = __ldcs(from + i); });
      }
      __syncwarp();
      for (; tested; tested &= tested - 1) {
        const int i = __ffs(tested) - 1, row = i * kWarp + lane;
        const int32_t code =
            view.coding.listed()
                ? view.listed_bin(first + row)
                : stored_code(reinterpret_cast<const uint8_t*>(fetched[warp]), view.bits, row);
        rights |= uint32_t(goes_right(work, route_of(i), code)) << i;
      }
      __syncwarp();
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const uint32_t word = __ballot_sync(kAllLanes, rights >> i & 1);
      if (lane == 0) work.turns[first / kWarp + i] = word;
    }
  }
}

}  // namespace

void find_turns(const Step& step) {
  const Squad& squad = step.squad;
  if (!squad.first().turns) return;
  launch(turn_kernel,
         {squad.blocks_for(squad.most_rows(), kWarps * kStretch, 8), kThreads, 0, step.stream},
         squad.lanes(), step.is_root);
}

}  // namespace treemill
