// Turning batches of values into the packed columns of a BinMatrix.
#pragma once
#include "common/backend.hpp"
#include "common/binning/bin_matrix.hpp"
#include "common/binning/columns.hpp"

namespace treemill {

// How one feature's values become bins, and where those go.
struct PackTarget {
  uint32_t* words;
  const float* cuts;      // `reach` of them, a power of two; the last at least is +inf padding.
  const uint16_t* table;  // The bin of each stored bit pattern, or null.
  int32_t bits;
  int32_t reach;

  TREEMILL_INLINE int32_t bin_of(float value) const {
    int32_t below = 0;
    for (int32_t step = reach / 2; step; step /= 2) {
      below += cuts[below + step - 1] < value ? step : 0;
    }
    return value == value ? below + 1 : 0;
  }

  TREEMILL_INLINE int32_t bin(const ColumnView& column, int64_t row) const {
    if (!table) return bin_of(column.value(row));
    if (!column.present(row)) return 0;
    const uint8_t* const cell = column.cell(row);
    return table[cell_bytes(column.storage) == 1 ? *cell : load<uint16_t>(cell)];
  }
};

// Puts the batch's kept rows at row `at`. Words that other batches share are ORed into.
void pack_rows(const Batch& batch, Span<const PackTarget> targets, int32_t widest_bits, int64_t at);

class Packer {
 public:
  // Each feature of `matrix` owns a column of zeros. `cuts` holds `bins - 2` for each in turn.
  Packer(const BinMatrix& matrix, const std::vector<float>& cuts);
  void add(const Batch& batch, int64_t at);

 private:
  void tabulate(const std::vector<Storage>& storages);

  int64_t rows_;
  int32_t widest_bits_ = 0;
  std::vector<PackTarget> targets_;
  std::vector<Storage> tabulated_;
  Buffer<float> cuts_;
  Buffer<uint16_t> tables_;
  Buffer<PackTarget> placed_targets_;
};

}  // namespace treemill
