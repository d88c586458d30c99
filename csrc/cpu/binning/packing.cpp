#include "common/binning/packing.hpp"

#include <algorithm>

#include "cpu/binning/columns.hpp"

namespace treemill {
namespace {

template <class Pattern>
void look_up(const uint16_t* table, const ColumnView column, const TileRows rows, uint16_t* bins) {
  rows.each([&](int64_t i, int64_t row) { bins[i] = table[load<Pattern>(column.cell(row))]; });
  if (!column.validity) return;
  rows.each([&](int64_t i, int64_t row) { bins[i] *= column.bit(column.validity, row); });
}

// PackTarget::bin_of for a tile. Few cuts are counted with vector instructions; many are searched
// for several values at once, so that the loads overlap.
TREEMILL_VECTORIZED void search(const PackTarget target, const float* values, int64_t count,
                                uint16_t* bins) {
  constexpr int kLanes = 8;
  int32_t below[kTileRows];
  if (target.reach <= 32) {
    std::fill_n(below, count, 0);
    for (int32_t cut = 0; cut < target.reach - 1; ++cut) {
      for (int64_t i = 0; i < count; ++i) below[i] += target.cuts[cut] < values[i];
    }
  } else {
    for (int64_t i = 0; i < count; i += kLanes) {
      const float* ends[kLanes];
      std::fill_n(ends, kLanes, target.cuts);
      for (int64_t step = target.reach / 2; step; step /= 2) {
#pragma GCC unroll 8
        for (int lane = 0; lane < kLanes; ++lane) {
          ends[lane] += step & -int64_t{ends[lane][step - 1] < values[i + lane]};
        }
      }
      for (int lane = 0; lane < kLanes; ++lane) below[i + lane] = ends[lane] - target.cuts;
    }
  }
  for (int64_t i = 0; i < count; ++i) bins[i] = values[i] == values[i] ? below[i] + 1 : 0;
}

template <int kBits>
TREEMILL_INLINE void squeeze(const uint16_t* bins, uint8_t* bytes) {
  constexpr int kEach = 8 / kBits;
  for (int i = 0; i < kTileRows / kEach; ++i) {
    uint8_t byte = 0;
    for (int j = 0; j < kEach; ++j) byte |= bins[i * kEach + j] << j * kBits;
    bytes[i] = byte;
  }
}

// A whole tile is only written: reading fresh memory first would fault each page in twice.
TREEMILL_VECTORIZED void store(const PackTarget target, const uint16_t* bins, int64_t tile,
                               bool whole) {
  uint8_t bytes[2 * kTileRows];
  const int64_t size = kTileRows * target.bits / 8;
  if (target.bits == 2) squeeze<2>(bins, bytes);
  if (target.bits == 4) squeeze<4>(bins, bytes);
  if (target.bits == 8) squeeze<8>(bins, bytes);
  if (target.bits == 16) memcpy(bytes, bins, size);
  uint8_t* const stored = reinterpret_cast<uint8_t*>(target.words) + tile * size;
  if (whole) return void(memcpy(stored, bytes, size));
  for (int64_t i = 0; i < size; ++i) stored[i] |= bytes[i];
}

}  // namespace

void pack_rows(const Batch& batch, Span<const PackTarget> targets, int32_t, int64_t at) {
  for_each_tile(batch, batch.view.rows, at, [&](int64_t feature, int64_t begin, int64_t end) {
    const ColumnView& column = batch.columns[feature];
    const PackTarget& target = targets[feature];
    const TileRows rows(batch.view, begin, end);
    uint16_t tile[kTileRows];
    if (rows.count < kTileRows) std::ranges::fill(tile, 0);
    uint16_t* const bins = tile + (at + begin) % kTileRows;
    if (!target.table) {
      float values[kTileRows];
      std::fill(values + rows.count, values + kTileRows, 0);
      read_floats(column, rows, values);
      search(target, values, rows.count, bins);
    } else if (cell_bytes(column.storage) == 1) {
      look_up<uint8_t>(target.table, column, rows, bins);
    } else {
      look_up<uint16_t>(target.table, column, rows, bins);
    }
    store(target, tile, (at + begin) / kTileRows, rows.count == kTileRows);
  });
}

}  // namespace treemill
