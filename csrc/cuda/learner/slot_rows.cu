#include "cuda/learner/slot_rows.cuh"

namespace treemill {
namespace {

// A block fills 512 rows of one tile. A thread makes 16 rows of four slots.
constexpr int kSlotsEach = 4, kRowsEach = 16, kBlockRows = kWarp * kRowsEach;
constexpr int kThreads = kWarp * kTileSlots / kSlotsEach;
// These strides keep both the writes by slot and the reads by row free of bank conflicts.
constexpr int kRowStride = kWarp + 1, kWarpStride = kRowsEach * kRowStride + 4;

// A two-byte column is two digits, of which the second points one byte further.
template <bool kAnyTwoByte>
__device__ uint4 load_codes(const Digit& digit, int64_t group) {
  uint4 packed{};
  if (digit.bits == 8) packed = __ldcs(reinterpret_cast<const uint4*>(digit.column) + group);
  if (digit.bits == 4) {
    const uint2 half = __ldcs(reinterpret_cast<const uint2*>(digit.column) + group);
    packed.x = half.x, packed.y = half.y;
  }
  if (kAnyTwoByte && digit.bits == 16) {
    const uint32_t high = reinterpret_cast<uintptr_t>(digit.column) % 2,
                   pick = 0x6420 + 0x1111 * high;
    const uint4* const from = reinterpret_cast<const uint4*>(digit.column - high) + 2 * group;
    const uint4 a = __ldg(from), b = __ldg(from + 1);
    packed = {__byte_perm(a.x, a.y, pick), __byte_perm(a.z, a.w, pick), __byte_perm(b.x, b.y, pick),
              __byte_perm(b.z, b.w, pick)};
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
  if (digit.bits >= 8) add([&](int i) { return bytes[i]; });
  if (digit.bits == 4) {
    add([&](int i) {
      const uint32_t even = bytes[i / 2] & 0x0f0f0f0f, odd = bytes[i / 2] >> 4 & 0x0f0f0f0f;
      return __byte_perm(even, odd, i % 2 ? 0x7362 : 0x5140);
    });
  }
  if (digit.bits == 2) add([&](int i) { return spread_codes(bytes[0] >> i * 8, 2); });
}

template <bool kAnyTwoByte>
__global__ void __launch_bounds__(kThreads, 4)
    slot_rows_kernel(DeviceLayout layout, Band band, int32_t row_bytes) {
  __shared__ uint32_t staged[kThreads / kWarp * kWarpStride];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const uint32_t tiles = (band.end - band.first + kTileSlots - 1) / kTileSlots;
  const int32_t tile = blockIdx.x % tiles * kTileSlots, first_slot = band.first + tile;
  const int64_t first_row = int64_t{blockIdx.x / tiles} * kBlockRows;

  int32_t first_digit[kSlotsEach], digits[kSlotsEach], most_digits = 0;
#pragma unroll
  for (int i = 0; i < kSlotsEach; ++i) {
    const int32_t slot = first_slot + warp * kSlotsEach + i;
    first_digit[i] = slot < band.end ? layout.slots[slot].first_digit : 0;
    digits[i] = slot < band.end ? layout.slots[slot].digits : 0;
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
      packed[i] = load_codes<kAnyTwoByte>(digit[i], first_row / kRowsEach + lane);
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

  const int half = threadIdx.x % 2, offset = band.at + tile + half * kSlotGroup;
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
      : features(round_up(sizeof(PlacedCounts), 16)),
        slots(features + most.features * sizeof(LaidFeature)),
        digits(slots + round_up(used_bytes(most) * sizeof(Slot), 16)),
        recipes(digits + (most.features + most.two_byte) * sizeof(Digit)),
        end(recipes + most.cells * sizeof(Recipe)) {}
};

}  // namespace

int64_t SlotRows::bytes(const LayoutCounts& most, int64_t rows, int32_t width) {
  return Offsets(most).end + round_up(rows, kBlockRows) * width;
}

int32_t SlotRows::width_within(const LayoutCounts& most, int64_t rows, int64_t room) {
  const int64_t each = (room - bytes(most, 0, 0)) / round_up(greater<int64_t>(rows, 1), kBlockRows);
  return clamped<int64_t>(each / kTileSlots * kTileSlots, kSlotGroup,
                          row_bytes_for(used_bytes(most)));
}

SlotRows::SlotRows(const LayoutCounts& most, int64_t rows, int32_t width)
    : rows_(round_up(rows, kBlockRows)),
      width_(width),
      is_whole_(used_bytes(most) <= width),
      tables_(Offsets(most).end),
      slot_rows_(rows_ * width) {
  const Offsets at(most);
  const uint8_t* const base = tables_.data();
  view_ = {reinterpret_cast<const PlacedCounts*>(base),
           reinterpret_cast<const LaidFeature*>(base + at.features),
           reinterpret_cast<const Slot*>(base + at.slots),
           reinterpret_cast<const Digit*>(base + at.digits),
           reinterpret_cast<const Recipe*>(base + at.recipes),
           slot_rows_.data()};
}

void SlotRows::fill(Layout layout) {
  used_ = used_bytes(layout.counts);
  moving_ = used_ > width_ ? lesser(width_, +kTileSlots) : 0;
  kept_ = moving_ ? width_ - moving_ : used_, loaded_ = 0;
  two_byte_from_ = used_ - 2 * layout.counts.two_byte;
  PlacedCounts counts{layout.counts, width_, 0};
  if (moving_) {
    counts.row_bytes = width_;
  } else {
    counts.two_byte_row_bytes = round_up(used_ - two_byte_from_, kSlotGroup);
    counts.two_byte_shift = (rows_ - 1) * two_byte_from_;
  }
  layout.slots.resize(two_byte_from_);
  for (const uint8_t* column : layout.two_byte_columns) {
    for (const uint8_t* half : {column, column + 1}) {
      layout.slots.push_back({int32_t(layout.digits.size()), 1});
      layout.digits.push_back({half, 16, 1});
    }
  }

  std::vector<uint8_t> tables;
  const auto append = [&]<class T>(const T* place, const std::vector<T>& table) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(table.data());
    tables.resize(reinterpret_cast<const uint8_t*>(place) - tables_.data());
    tables.insert(tables.end(), bytes, bytes + table.size() * sizeof(T));
  };
  append(view_.counts, std::vector{counts});
  append(view_.features, layout.features);
  append(view_.slots, layout.slots);
  append(view_.digits, layout.digits);
  append(view_.recipes, layout.recipes);
  tables_.upload(tables);
  if (moving_) return copy({0, width_, 0}, 0, width_);
  copy({0, counts.slots, 0}, 0, counts.row_bytes);
  copy({two_byte_from_, used_, 0}, rows_ * two_byte_from_, counts.two_byte_row_bytes);
}

// The band that the last visit left on the card comes first.
void SlotRows::for_each_band(const std::function<void(const Band&)>& visit) {
  if (kept_) visit({0, kept_, 0});
  const int32_t bands = moving_ ? ceil_div(used_ - kept_, moving_) : 0;
  for (int32_t turn = 0; turn < bands; ++turn) {
    if (turn) copy(moving_band(loaded_ = (loaded_ + 1) % bands), 0, width_);
    visit(moving_band(loaded_));
  }
}

Band SlotRows::moving_band(int32_t index) const {
  const int32_t first = kept_ + index * moving_;
  return {first, lesser(first + moving_, used_), kept_};
}

void SlotRows::copy(const Band& band, int64_t offset, int32_t row_bytes) const {
  const unsigned blocks = rows_ / kBlockRows * ceil_div(band.end - band.first, kTileSlots);
  DeviceLayout layout = view_;
  layout.slot_rows += offset;
  launch(band.end > two_byte_from_ ? slot_rows_kernel<true> : slot_rows_kernel<false>,
         {blocks, kThreads}, layout, band, row_bytes);
}

}  // namespace treemill
