#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "common/binning/survey.hpp"
#include "cuda/loops.cuh"

namespace treemill {

// A segmented sort gives each column one block, which leaves most of the card idle on narrow
// data. So a few columns at a time are sorted as one array, each key behind its column's place.
void sort_columns(Span<uint32_t> keys, int64_t slots, const std::vector<int64_t>& columns) {
  constexpr int64_t kGroupKeys = 1 << 21;
  const int64_t count = columns.size(), each = clamped<int64_t>(kGroupKeys / slots, 1, count);
  const int end_bit = 32 + std::bit_width(uint64_t(each - 1));
  const int64_t room = round_up(each * slots, 32);
  size_t bytes = 0;
  cub::DoubleBuffer<uint64_t> buffers(nullptr, nullptr);
  check(cub::DeviceRadixSort::SortKeys(nullptr, bytes, buffers, int(room), 0, end_bit));
  const Buffer<uint64_t> scratch(2 * room + int64_t(bytes) / 8 + 1);
  const Buffer<int64_t> placed(columns);
  for (int64_t first = 0; first < count; first += each) {
    const int64_t* const group = placed.data() + first;
    const int size = lesser(each, count - first) * slots;
    const auto cell = [=] TREEMILL_HOST_DEVICE(uint32_t index) {
      return group[index / uint32_t(slots)] * slots + index % uint32_t(slots);
    };
    uint64_t* const tagged = scratch.data();
    for_each(size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
      tagged[index] = uint64_t{uint32_t(index) / uint32_t(slots)} << 32 | keys[cell(index)];
    });
    buffers = {tagged, tagged + room};
    check(cub::DeviceRadixSort::SortKeys(tagged + 2 * room, bytes, buffers, size, 0, end_bit));
    const uint64_t* const sorted = buffers.Current();
    for_each(size, [=] TREEMILL_HOST_DEVICE(int64_t index) { keys[cell(index)] = sorted[index]; });
  }
}

}  // namespace treemill
