// The first pass over the rows: each column's distinct values while they are few, and a sample.
#pragma once
#include "common/atomics.hpp"
#include "common/backend.hpp"
#include "common/binning/columns.hpp"
#include "common/random.hpp"

namespace treemill {

// LightGBM reads anything within this of zero as zero, so no cut may part such values.
constexpr float kZeroBand = 1e-35f;

// Keys sort as their values do. Missing is 0, and all of the zero band has one key.
TREEMILL_INLINE uint32_t sort_key(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), size = bits & 0x7fffffff;
  if (size > 0x7f800000) return 0;
  if (size <= bit_cast<uint32_t>(kZeroBand)) return 0x80000000;
  return bits ^ (uint32_t(int32_t(bits) >> 31) | 0x80000000);
}

TREEMILL_INLINE float key_value(uint32_t key) {
  return bit_cast<float>(key >> 31 ? key ^ 0x80000000 : ~key);
}

// Halfway between two values where that is possible; finite unless only -inf parts them.
TREEMILL_INLINE float cut_between(uint32_t low_key, uint32_t high_key) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const double low = key_value(low_key), high = key_value(high_key);
  float cut = (clamped(low, -kLargest, kLargest) + clamped(high, -kLargest, kLargest)) / 2;
  if (cut >= high) cut = low;
  if (cut < -kZeroBand || cut >= kZeroBand) return cut;
  return cut >= 0 ? kZeroBand : bit_cast<float>(bit_cast<uint32_t>(-kZeroBand) + 1);
}

// A hash of what a present value loses by becoming float32; 0 if it loses nothing.
TREEMILL_INLINE uint32_t remainder_hash(const ColumnView& column, int64_t row, float rounded) {
  int64_t key = 0, beyond_double = 0;
  column.exact_key(row, key);
  double exact = column.storage == Storage::kUint64 ? double(uint64_t(key)) : double(key);
  if (column.floating()) {
    exact = bit_cast<double>(key);
  } else if (column.reading == Reading::kTime) {
    exact = column.elapsed(key);
  } else if (exact <= -0x1p53 || exact >= 0x1p53) {
    beyond_double = key & 0xfff;
  }
  if (exact == rounded && !beyond_double) return 0;
  return mix64(mix64(bit_cast<uint64_t>(exact)) + beyond_double) | 1;
}

struct SetStatus {
  uint32_t size;
  uint32_t merges;  // Not zero if two different values had one key.
};

// An open-addressed set of keys that stops growing once it has more than `limit`.
struct DistinctSet {
  uint64_t* slots;  // A key in the high half and its remainder's hash in the low; 0 is free.
  SetStatus* status;
  int32_t capacity_bits;
  uint32_t limit;

  TREEMILL_INLINE bool overflowed() const { return latest(&status->size) > limit; }
  TREEMILL_INLINE uint32_t home(uint32_t key) const {
    return (key ^ key >> 15) * 0x9e3779b1 >> (32 - capacity_bits);
  }
  TREEMILL_INLINE uint32_t next(uint32_t slot) const {
    return (slot + 1) & ((1u << capacity_bits) - 1);
  }

  TREEMILL_INLINE bool contains(uint32_t key) const {
    for (uint32_t slot = home(key); !overflowed(); slot = next(slot)) {
      const uint64_t held = peek(slots + slot);
      if (held == 0 || held >> 32 == key) return held != 0;
    }
    return true;
  }

  // False if the set is found to have overflowed.
  TREEMILL_INLINE bool insert(uint32_t key, uint32_t remainder = 0) const {
    const uint64_t entry = uint64_t{key} << 32 | remainder;
    for (uint32_t slot = home(key), probes = 1;; slot = next(slot), ++probes) {
      uint64_t held = peek(slots + slot);
      if (held == entry) return true;
      if ((held == 0 || probes % 8 == 0) && overflowed()) return false;
      if (held == 0 && (held = claim(slots + slot, entry)) == 0) {
        return increment(&status->size) < limit;
      }
      if (held >> 32 != key) continue;
      if (held != entry && !peek(&status->merges)) increment(&status->merges);
      return true;
    }
  }

  TREEMILL_INLINE bool insert_cell(const ColumnView& column, int64_t row, float value) const {
    const uint32_t key = sort_key(value);
    return key == 0 || insert(key, column.rounds() ? remainder_hash(column, row, value) : 0);
  }
};

struct DistinctSets {
  DistinctSet first;

  TREEMILL_INLINE DistinctSet operator[](int64_t column) const {
    return {first.slots + (column << first.capacity_bits), first.status + column,
            first.capacity_bits, first.limit};
  }
};

void find_distinct(const Batch& batch, DistinctSets sets);

// The distinct values of the batches so far, for columns that have at most `limit`.
class DistinctValues {
 public:
  struct Entry {
    uint32_t column, key, remainder;
  };

  DistinctValues(int64_t width, int32_t limit);
  void add(const Batch& batch);
  std::vector<SetStatus> status() const { return status_.download(status_.size()); }
  std::vector<Entry> entries() const;  // In no order.

 private:
  Buffer<uint64_t> slots_;
  Buffer<SetStatus> status_;
  DistinctSets sets_;
};

// One row from each block of `step` row numbers, so that no batch or worker needs another's rows.
struct Sample {
  Span<uint32_t> keys;  // Shaped (columns, slots). A slot whose row is not kept stays missing.
  int64_t slots;
  int64_t step;
  int64_t first_row;  // The number of the batch's first row.

  TREEMILL_INLINE int64_t first_slot() const { return first_row / step; }
  TREEMILL_INLINE int64_t slots_in(const BatchView& batch) const {
    return lesser(slots, ceil_div(first_row + batch.span, step)) - first_slot();
  }

  // Counted from the batch's first row.
  TREEMILL_INLINE int64_t row(int64_t slot) const {
    const uint64_t pick = draw(stream_key(0, Purpose::kBinSample), slot) >> 32;
    return slot * step + int64_t(pick * step >> 32) - first_row;
  }
};

void fill_sample(const Batch& batch, Sample sample);

// Sorts the given columns of a sample, of which there is at least one.
void sort_columns(Span<uint32_t> keys, int64_t slots, const std::vector<int64_t>& columns);

// Shaped (columns, max_bin - 1), and padded with NaN. Overwrites the sample.
std::vector<float> quantile_cuts(Span<uint32_t> keys, int64_t slots,
                                 const std::vector<int64_t>& columns, int32_t max_bin);

}  // namespace treemill
