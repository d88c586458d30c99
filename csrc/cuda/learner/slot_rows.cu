#include "cuda/learner/slot_rows.cuh"

namespace treemill {
namespace {

// A block fills 512 rows of one tile. A thread makes 16 rows of four slots.
constexpr int kSlotsEach = 4, kRowsEach = 16, kBlockRows = kWarp * kRowsEach;
constexpr int kThreads = kWarp * kTileSlots / kSlotsEach;
// These strides keep both the writes by slot and the reads by row free of bank conflicts.
constexpr int kRowStride = kWarp + 1, kWarpStride = kRowsEach * kRowStride + 4;

__device__ uint4 load_codes(const Digit& digit, int64_t group) {
  uint4 packed{};
  if (digit.bits == 8) packed = __ldcs(reinterpret_cast<const uint4*>(digit.column) + group);
  if (digit.bits == 4) {
    const uint2 half = __ldcs(reinterpret_cast<const uint2*>(digit.column) + group);
    packed.x = half.x, packed.y = half.y;
  }
  if (digit.bits == 2) packed.x = __ldcs(reinterpret_cast<const uint32_t*>(digit.column) + group);
  return packed;
}

// Four rows to a word: a slot's codes stay below 256, so no byte carries into the next.
__device__ void add_digit(const Digit& digit, uint4 packed, uint32_t (&words)[4]) {
  const uint32_t bytes[] = {packed.x, packed.y, packed.z, packed.w};
  const auto add = [&](auto codes) {
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] += codes(i) * digit.weight;
  };
  if (digit.bits == 8) add([&](int i) { return bytes[i]; });
  if (digit.bits == 4) {
    add([&](int i) {
      const uint32_t even = bytes[i / 2] & 0x0f0f0f0f, odd = bytes[i / 2] >> 4 & 0x0f0f0f0f;
      return __byte_perm(even, odd, i % 2 ? 0x7362 : 0x5140);
    });
  }
  if (digit.bits == 2) add([&](int i) { return spread_codes(bytes[0] >> i * 8, 2); });
}

__global__ void __launch_bounds__(kThreads, 4)
    slot_rows_kernel(DeviceLayout layout, int32_t slots, int32_t row_bytes) {
  __shared__ uint32_t staged[kThreads / kWarp * kWarpStride];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const uint32_t tiles = (slots + kTileSlots - 1) / kTileSlots;
  const int32_t first_slot = blockIdx.x % tiles * kTileSlots;
  const int64_t first_row = int64_t{blockIdx.x / tiles} * kBlockRows;

  int32_t first_digit[kSlotsEach], digits[kSlotsEach], most_digits = 0;
#pragma unroll
  for (int i = 0; i < kSlotsEach; ++i) {
    const int32_t slot = first_slot + warp * kSlotsEach + i;
    first_digit[i] = slot < slots ? layout.slots[slot].first_digit : 0;
    digits[i] = slot < slots ? layout.slots[slot].digits : 0;
    most_digits = greater(most_digits, digits[i]);
  }
  uint32_t words[kSlotsEach][4] = {};
  for (int32_t place = 0; place < most_digits; ++place) {
    Digit digit[kSlotsEach];
    uint4 packed[kSlotsEach];
#pragma unroll
    for (int i = 0; i < kSlotsEach; ++i) {
      digit[i] = place < digits[i] ? layout.digits[first_digit[i] + place] : Digit{};
    }
#pragma unroll
    for (int i = 0; i < kSlotsEach; ++i) {
      packed[i] = load_codes(digit[i], first_row / kRowsEach + lane);
    }
#pragma unroll
    for (int i = 0; i < kSlotsEach; ++i) add_digit(digit[i], packed[i], words[i]);
  }
#pragma unroll
  for (int row = 0; row < kRowsEach; ++row) {
    const uint32_t pair = row % 4 < 2 ? 0x5140 : 0x7362;
    staged[warp * kWarpStride + row * kRowStride + lane] = __byte_perm(
        __byte_perm(words[0][row / 4], words[1][row / 4], pair),
        __byte_perm(words[2][row / 4], words[3][row / 4], pair), row % 2 ? 0x7632 : 0x5410);
  }
  __syncthreads();

  const int half = threadIdx.x % 2, offset = first_slot + half * kSlotGroup;
  for (int row = threadIdx.x / 2; row < kBlockRows && offset < row_bytes; row += kThreads / 2) {
    const uint32_t* from =
        staged + 4 * half * kWarpStride + row % kRowsEach * kRowStride + row / kRowsEach;
    *reinterpret_cast<uint4*>(layout.slot_rows + (first_row + row) * row_bytes + offset) = {
        from[0], from[kWarpStride], from[2 * kWarpStride], from[3 * kWarpStride]};
  }
}

// Where each table starts in the one block that holds them all, and where the block ends.
struct Offsets {
  int64_t features, slots, digits, recipes, end;

  explicit Offsets(const LayoutCounts& most)
      : features(round_up(sizeof(LayoutCounts), 16)),
        slots(features + most.features * sizeof(LaidFeature)),
        digits(slots + round_up(most.slots * sizeof(Slot), 16)),
        recipes(digits + most.features * sizeof(Digit)),
        end(recipes + most.cells * sizeof(Recipe)) {}
};

}  // namespace

SlotRows::SlotRows(const LayoutCounts& most, int64_t rows)
    : rows_(round_up(rows, kBlockRows)),
      tables_(Offsets(most).end),
      slot_rows_(most.slots ? rows_ * most.row_bytes : 0) {
  const Offsets at(most);
  const uint8_t* const base = tables_.data();
  view_ = {reinterpret_cast<const LayoutCounts*>(base),
           reinterpret_cast<const LaidFeature*>(base + at.features),
           reinterpret_cast<const Slot*>(base + at.slots),
           reinterpret_cast<const Digit*>(base + at.digits),
           reinterpret_cast<const Recipe*>(base + at.recipes),
           slot_rows_.data()};
}

void SlotRows::fill(const Layout& layout) {
  std::vector<uint8_t> tables;
  const auto append = [&]<class T>(const T* place, const std::vector<T>& table) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(table.data());
    tables.resize(reinterpret_cast<const uint8_t*>(place) - tables_.data());
    tables.insert(tables.end(), bytes, bytes + table.size() * sizeof(T));
  };
  append(view_.counts, std::vector{layout.counts});
  append(view_.features, layout.features);
  append(view_.slots, layout.slots);
  append(view_.digits, layout.digits);
  append(view_.recipes, layout.recipes);
  tables_.upload(tables);
  const unsigned blocks = rows_ / kBlockRows * ceil_div(layout.counts.slots, kTileSlots);
  launch(slot_rows_kernel, {blocks, kThreads}, view_, layout.counts.slots, layout.counts.row_bytes);
}

}  // namespace treemill
