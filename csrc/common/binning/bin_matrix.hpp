// Binned rows, stored by column.
//
// Bin 0 of every feature is "missing". A numeric value's bin is 1 + the number of cuts below it,
// and a category's is 1 + its code. A column packs one code a row, low bits first. A feature
// either owns a column, whose codes are then its bins, or shares a merged one with features that
// are never away from their default bins in the same row.
//
// A rare feature may have a list instead: its rows that are away from its default bin.
#pragma once
#include <span>
#include <vector>

#include "common/base.hpp"

namespace treemill {

// Columns hold a multiple of this many rows. The padding is zeros.
constexpr int64_t kRowPadding = 1024;

struct StoredColumn {
  int64_t offset;  // In bytes; a multiple of 256.
  int32_t bits;    // 2, 4, 8 or 16. A merged column takes at most 8.
  int32_t codes;
};

// A row and its bin, as one number that sorts by the row.
struct ListEntry {
  uint64_t both;

  static ListEntry of(int64_t row, int32_t bin) { return {uint64_t(row) << 16 | bin}; }
  TREEMILL_INLINE int64_t row() const { return both >> 16; }
  TREEMILL_INLINE int32_t bin() const { return both & 0xffff; }
};

struct FeatureCoding {
  int32_t column;  // Or the complement of a list's number.
  int32_t bins;
  int32_t first_code;   // If merged, bins other than the default take `bins - 1` codes from here.
  int32_t default_bin;  // -1 for a feature that owns its column.

  TREEMILL_INLINE bool merged() const { return default_bin >= 0; }
  TREEMILL_INLINE bool listed() const { return column < 0; }

  TREEMILL_INLINE int32_t bin_of(int32_t code) const {
    if (!merged()) return code;
    const int32_t own = code - first_code;
    return own < 0 || own >= bins - 1 ? default_bin : own + (own >= default_bin);
  }
};

TREEMILL_INLINE int32_t stored_code(const uint8_t* column, int32_t bits, int64_t row) {
  if (bits == 16) return reinterpret_cast<const uint16_t*>(column)[row];
  const int64_t bit = row * bits;
  return (column[bit >> 3] >> (bit & 7)) & ((1 << bits) - 1);
}

// All that a kernel needs to read one feature.
struct FeatureView {
  const uint8_t* column;
  int32_t bits;  // For a list, its length.
  FeatureCoding coding;

  TREEMILL_INLINE int32_t bin(int64_t row) const {
    return coding.listed() ? listed_bin(row) : coding.bin_of(stored_code(column, bits, row));
  }

  TREEMILL_INLINE const ListEntry* entries() const {
    return reinterpret_cast<const ListEntry*>(column);
  }
  std::span<const ListEntry> list() const { return {entries(), size_t(bits)}; }

  TREEMILL_INLINE int32_t listed_bin(int64_t row) const {
    if (!bits) return coding.default_bin;
    const ListEntry* entry = entries();
    for (int32_t left = bits; left > 1; left -= left / 2) {
      entry += entry[left / 2].row() <= row ? left / 2 : 0;
    }
    return entry->row() == row ? entry->bin() : coding.default_bin;
  }
};

struct BinMatrix {
  int64_t rows;
  Span<uint8_t> data;
  std::vector<StoredColumn> columns;
  std::vector<FeatureCoding> features;
  std::vector<int64_t> lists;  // Where in `data` each starts, counted in entries; then their end.

  std::vector<FeatureView> views() const;
  void validate() const;  // A DataError unless every column and code range lies in bounds.
};

}  // namespace treemill
