// Views of the caller's buffers, and how a cell of one reads as float32.
#pragma once
#include <limits>
#include <vector>

#include "common/base.hpp"

namespace treemill {

enum class Storage : int32_t {
  kInt8,
  kUint8,
  kBool,
  kInt16,
  kUint16,
  kFloat16,
  kInt32,
  kUint32,
  kFloat32,
  kInt64,
  kUint64,
  kFloat64,
  kBit,
  kNull,
};
// Python's names for them: NumPy's, where it has the type.
constexpr const char* kStorageNames[] = {"i1", "u1", "b1", "i2", "u2", "f2",  "i4",
                                         "u4", "f4", "i8", "u8", "f8", "bit", "null"};

enum class Reading : int32_t { kPlain, kTime, kIndex, kCategory };

constexpr float kMissing = std::numeric_limits<float>::quiet_NaN();

struct LookupEntry {
  int64_t key;  // Ascending for a category; unused for a dictionary index.
  float value;
};

// NumPy's buffers need not be aligned, but those on a GPU are.
template <class T>
TREEMILL_INLINE T load(const uint8_t* cell) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(cell);
#else
  T value;
  memcpy(&value, cell, sizeof value);
  return value;
#endif
}

TREEMILL_INLINE float widen_half(uint32_t half) {
  const uint32_t size = half & 0x7fff;
  const uint32_t bits = size < 0x400    ? bit_cast<uint32_t>(float(int32_t(size)) * 0x1p-24f)
                        : size < 0x7c00 ? (size << 13) + (112 << 23)
                                        : size << 13 | 0x7f800000;
  return bit_cast<float>(bits | (half & 0x8000) << 16);
}

// For every storage that has whole bytes.
TREEMILL_INLINE float widen(Storage storage, const uint8_t* cell) {
  switch (storage) {
    case Storage::kInt8:
      return int8_t(*cell);
    case Storage::kUint8:
      return *cell;
    case Storage::kBool:
      return *cell != 0;
    case Storage::kInt16:
      return load<int16_t>(cell);
    case Storage::kUint16:
      return load<uint16_t>(cell);
    case Storage::kFloat16:
      return widen_half(load<uint16_t>(cell));
    case Storage::kInt32:
      return float(load<int32_t>(cell));
    case Storage::kUint32:
      return float(load<uint32_t>(cell));
    case Storage::kFloat32:
      return load<float>(cell);
    case Storage::kInt64:
      return float(load<int64_t>(cell));
    case Storage::kUint64:
      return float(load<uint64_t>(cell));
    case Storage::kFloat64:
      return float(load<double>(cell));
    default:
      return kMissing;
  }
}

TREEMILL_INLINE constexpr int cell_bytes(Storage storage) {
  return storage < Storage::kBit ? 1 << int(storage) / 3 : 0;
}

struct ColumnView {
  const uint8_t* address;
  int64_t stride;           // In bytes; 0 for bits.
  const uint8_t* validity;  // A bit for each row that is present, or null.
  int64_t first_bit;        // Of row 0, in the validity and in bit-packed values.
  Storage storage;
  Reading reading;
  int64_t origin;
  double unit;
  Span<const LookupEntry> lookup;

  TREEMILL_INLINE const uint8_t* cell(int64_t row) const { return address + row * stride; }

  TREEMILL_INLINE bool bit(const uint8_t* bits, int64_t row) const {
    return bits[(first_bit + row) >> 3] >> ((first_bit + row) & 7) & 1;
  }

  TREEMILL_INLINE bool present(int64_t row) const { return !validity || bit(validity, row); }

  // Whether `widen` gives the value of every row that is present.
  TREEMILL_INLINE bool plain() const {
    return reading == Reading::kPlain && storage < Storage::kBit;
  }

  TREEMILL_INLINE bool floating() const {
    return storage == Storage::kFloat16 || storage == Storage::kFloat32 ||
           storage == Storage::kFloat64;
  }

  // Whether two different values may read as the same float32.
  TREEMILL_INLINE bool rounds() const {
    return reading <= Reading::kTime && cell_bytes(storage) >= 4 && storage != Storage::kFloat32;
  }

  // A stored value without loss: an integer as itself, a float as the bits of a double.
  // False if the value is missing.
  TREEMILL_INLINE bool exact_key(int64_t row, int64_t& key) const {
    if (storage == Storage::kNull || !present(row)) return false;
    const uint8_t* const at = cell(row);
    if (floating()) {
      const double value = storage == Storage::kFloat64 ? load<double>(at) : widen(storage, at);
      key = value == 0 ? 0 : bit_cast<int64_t>(value);
      return value == value;
    }
    key = storage == Storage::kBit      ? bit(address, row)
          : cell_bytes(storage) == 8    ? load<int64_t>(at)
          : storage == Storage::kInt32  ? int64_t{load<int32_t>(at)}
          : storage == Storage::kUint32 ? int64_t{load<uint32_t>(at)}
                                        : int64_t(widen(storage, at));
    return true;
  }

  TREEMILL_INLINE double elapsed(int64_t time) const {
    const uint64_t ticks = uint64_t(time) - uint64_t(origin);
    return (time < origin ? -double(0 - ticks) : double(ticks)) / unit;
  }

  TREEMILL_INLINE float value(int64_t row) const {
    if (plain()) return present(row) ? widen(storage, cell(row)) : kMissing;
    int64_t key;
    if (!exact_key(row, key)) return kMissing;
    if (reading == Reading::kPlain) return float(key);
    if (reading == Reading::kTime) return key == INT64_MIN ? kMissing : float(elapsed(key));
    if (reading == Reading::kIndex) {
      return key >= 0 && key < lookup.size ? lookup[key].value : kMissing;
    }
    if (lookup.empty()) return kMissing;
    const LookupEntry* entry = lookup.data;
    for (int32_t left = lookup.size; left > 1; left -= left / 2) {
      entry += entry[left / 2].key <= key ? left / 2 : 0;
    }
    return entry->key == key ? entry->value : kMissing;
  }
};

// What a kernel needs of a batch. All of it is in the backend's memory.
struct BatchView {
  Span<const ColumnView> columns;
  int64_t span;
  int64_t rows;         // How many of the span's rows are kept.
  const int64_t* kept;  // Ascending, or null for all.

  TREEMILL_INLINE int64_t row(int64_t index) const { return kept ? kept[index] : index; }

  TREEMILL_INLINE bool keeps(int64_t wanted) const {
    if (wanted < 0 || wanted >= span || rows == 0) return false;
    if (!kept) return true;
    int64_t index = 0;
    for (int64_t left = rows; left > 1; left -= left / 2) {
      index += row(index + left / 2) <= wanted ? left / 2 : 0;
    }
    return row(index) == wanted;
  }
};

// It cannot be copied, since `view` may point into `columns`.
class Batch {
 public:
  // The lookups are on the host. Kernels on a GPU can take the batch once it has been placed.
  Batch(std::vector<ColumnView> columns, int64_t span, int64_t rows, const int64_t* kept);
  Batch(const Batch&) = delete;

  int64_t width() const { return view.columns.size; }
  bool row_major() const;  // Whether most columns lie among others, and not each on its own.

  // Copies the views and their lookups, not the rows, to that many bytes of the backend's memory.
  int64_t placed_bytes() const;
  void place(uint8_t* block);

  const std::vector<ColumnView> columns;  // The host's copy.
  BatchView view;
};

// Writes the kept rows as a C-ordered matrix.
void write_floats(const Batch& batch, Span<float> matrix);

struct ValueCounts {
  std::vector<int64_t> keys, counts;
};

// The `exact_key`s of the first column, in no order.
ValueCounts count_values(const Batch& batch);

// Copies the values at the positions in `order`, from each of so many lines.
void take_values(Span<const float> values, int64_t lines, Span<const int64_t> order,
                 Span<float> taken);

// Sets the flags of the numbers that a validation fraction takes. With no `numbers`, they count up
// from `first`.
void hold_out(Span<const int64_t> numbers, int64_t first, double fraction, uint64_t seed,
              Span<bool> flags);

}  // namespace treemill
