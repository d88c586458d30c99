#include <algorithm>

#include "common/binning/packing.hpp"
#include "cuda/runtime.cuh"

namespace treemill {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;
constexpr int kGroupRows = 32;  // So a group of a column is `bits` words.

// Rows [at, at + batch.rows) of the matrix, of which each block takes `block_rows`.
struct Placement {
  int64_t at, block_rows;

  __device__ int64_t block_top() const {
    return at / kGroupRows * kGroupRows + blockIdx.y * block_rows;
  }
};

// A block takes one column, and a thread one word at a time. It handles every kind of column.
__global__ void __launch_bounds__(kThreads)
    pack_column_kernel(BatchView batch, const PackTarget* targets, Placement place) {
  const ColumnView column = batch.columns[blockIdx.x];
  const PackTarget target = targets[blockIdx.x];
  const int each = 32 / target.bits;
  const int64_t top = place.block_top(),
                end = lesser(top + place.block_rows, place.at + batch.rows);
  for (int64_t word = top / each + threadIdx.x; word * each < end; word += kThreads) {
    const int64_t first = word * each - place.at;
    const int from = clamped<int64_t>(-first, 0, each),
              to = lesser<int64_t>(each, batch.rows - first);
    uint32_t codes = to - from < each ? target.words[word] : 0;
    for (int i = from; i < to; ++i) {
      codes |= uint32_t(target.bin(column, batch.row(first + i))) << i * target.bits;
    }
    target.words[word] = codes;
  }
}

// The four bins in the bytes of `quad`, side by side in 4 * bits bits.
template <int kBits>
__device__ __forceinline__ uint32_t squeeze(uint32_t quad) {
  constexpr uint32_t kPair = (1 << 2 * kBits) - 1;
  quad |= quad >> (8 - kBits);
  return (quad & kPair) | (quad >> 16 & kPair) << 2 * kBits;
}

template <int kBits>
__device__ __forceinline__ void store(const uint32_t (&quads)[8], uint32_t* column, int64_t group,
                                      bool whole) {
  constexpr int kQuads = 8 / kBits;
  uint32_t words[kBits] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i)
    words[i / kQuads] |= squeeze<kBits>(quads[i]) << i % kQuads * 4 * kBits;
  uint32_t* const to = column + group * kBits;
  if (!whole) {
#pragma unroll
    for (int i = 0; i < kBits; ++i) to[i] |= words[i];
  } else if constexpr (kBits == 2) {
    *reinterpret_cast<uint2*>(to) = {words[0], words[1]};
  } else {
#pragma unroll
    for (int i = 0; i < kBits; i += 4) {
      *reinterpret_cast<uint4*>(to + i) = {words[i], words[i + 1], words[i + 2], words[i + 3]};
    }
  }
}

// In these readers `own` is the lane's bank of shared memory: entry i is own[i * kWarp].
struct ByteReader {
  static __device__ uint32_t entry(const PackTarget& target, int i) { return target.table[i]; }
  static __device__ bool direct(const ColumnView& column) { return !column.validity; }
  static __device__ uint32_t fetch(const uint8_t* cell) { return *cell; }
  static __device__ uint32_t bin(const uint32_t* own, uint32_t pattern) {
    return own[pattern * kWarp];
  }
  static __device__ uint32_t bin(const uint32_t* own, const ColumnView& column, int64_t row) {
    return column.present(row) ? bin(own, *column.cell(row)) : 0;
  }
};

struct FloatReader {
  static __device__ uint32_t entry(const PackTarget& target, int i) {
    return bit_cast<uint32_t>(target.cuts[lesser(i, target.reach - 1)]);
  }
  static __device__ bool direct(const ColumnView& column) {
    return column.plain() && column.storage == Storage::kFloat32 && !column.validity;
  }
  static __device__ float fetch(const uint8_t* cell) { return load<float>(cell); }
  static __device__ uint32_t bin(const uint32_t* own, float value) {
    uint32_t below = 0;
#pragma unroll
    for (int step = 128 * kWarp; step >= kWarp; step /= 2) {
      below += bit_cast<float>(own[below + step - kWarp]) < value ? step : 0;
    }
    return value == value ? below / kWarp + 1 : 0;
  }
  static __device__ uint32_t bin(const uint32_t* own, const ColumnView& column, int64_t row) {
    return bin(own, column.value(row));
  }
};

// For row-major data with bins of at most 8 bits. Lanes take neighbouring columns, so a warp reads
// along a row, and each lane writes a whole group of its column at once.
template <class Reader>
__global__ void __launch_bounds__(kThreads)
    pack_row_kernel(BatchView batch, const PackTarget* targets, Placement place) {
  __shared__ uint32_t entries[256 * kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t feature = int64_t{blockIdx.x} * kWarp + lane;
  const PackTarget target = targets[lesser(feature, batch.columns.size - 1)];
  uint32_t* const own = entries + lane;
  for (int i = warp * kWarp; i < (warp + 1) * kWarp; ++i) own[i * kWarp] = Reader::entry(target, i);
  __syncthreads();
  if (feature >= batch.columns.size) return;

  const ColumnView column = batch.columns[feature];
  const bool direct = !batch.kept && Reader::direct(column);
  const int64_t top = place.block_top(),
                end = lesser(top + place.block_rows, place.at + batch.rows);
  for (int64_t group = top / kGroupRows + warp; group * kGroupRows < end; group += kWarps) {
    const int64_t first = group * kGroupRows - place.at;
    const bool whole = first >= 0 && first + kGroupRows <= batch.rows;
    uint32_t quads[8] = {};
    if (direct && whole) {
      const uint8_t* cell = column.cell(first);
      decltype(Reader::fetch(cell)) cells[kGroupRows];
#pragma unroll
      for (int i = 0; i < kGroupRows; ++i, cell += column.stride) cells[i] = Reader::fetch(cell);
#pragma unroll
      for (int i = 0; i < kGroupRows; ++i) quads[i / 4] |= Reader::bin(own, cells[i]) << i % 4 * 8;
    } else {
#pragma unroll 1
      for (int64_t i = first; i < first + kGroupRows; ++i) {
        const uint32_t bin = i >= 0 && i < batch.rows ? Reader::bin(own, column, batch.row(i)) : 0;
        // Shifting the whole group along keeps it in registers, which an index would not.
#pragma unroll
        for (int j = 0; j < 8; ++j)
          quads[j] = __byte_perm(quads[j], j < 7 ? quads[j + 1] : bin, 0x4321);
      }
    }
    if (target.bits == 2) store<2>(quads, target.words, group, whole);
    if (target.bits == 4) store<4>(quads, target.words, group, whole);
    if (target.bits == 8) store<8>(quads, target.words, group, whole);
  }
}

}  // namespace

void pack_rows(const Batch& batch, Span<const PackTarget> targets, int32_t widest_bits,
               int64_t at) {
  const bool by_row = widest_bits <= 8 && batch.row_major();
  const bool bytes = std::ranges::all_of(batch.columns, [](const ColumnView& column) {
    return column.plain() && cell_bytes(column.storage) == 1;
  });
  auto kernel = pack_column_kernel;
  if (by_row) kernel = pack_row_kernel<FloatReader>;
  if (by_row && bytes) kernel = pack_row_kernel<ByteReader>;
  const int64_t rows = at % kGroupRows + batch.view.rows;
  const unsigned across = by_row ? ceil_div(batch.width(), kWarp) : batch.width();
  const int64_t down = ceil_div(current_card().multiprocessors * 64, across);
  const int64_t block_rows = round_up(ceil_div(rows, down), by_row ? 1024 : 4096);
  launch(kernel, {dim3(across, ceil_div(rows, block_rows)), kThreads}, batch.view, targets.data,
         Placement{at, block_rows});
}

}  // namespace treemill
