#include <cub/device/device_segmented_radix_sort.cuh>

#include "common/survey.hpp"
#include "cuda/runtime.cuh"

namespace treemill {

const uint32_t* sort_columns(Span<uint32_t> keys, int64_t slots,
                             const std::vector<int64_t>& columns, Buffer<uint32_t>& spare) {
  const int count = columns.size();
  std::vector<int> bounds(2 * count);
  for (int i = 0; i < count; ++i) {
    bounds[i] = columns[i] * slots;
    bounds[count + i] = bounds[i] + slots;
  }
  const Buffer<int> placed(bounds);
  spare = Buffer<uint32_t>(keys.size);
  cub::DoubleBuffer<uint32_t> buffers(keys.data, spare.data());
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceSegmentedRadixSort::SortKeys(scratch, bytes, buffers, keys.size, count,
                                                  placed.data(), placed.data() + count));
  };
  sort(nullptr);
  sort(Buffer<uint8_t>(int64_t(bytes) + 1).data());
  return buffers.Current();
}

}  // namespace treemill
