// Copying rows from the host into one block of the backend's memory, each column in its own type.
#pragma once
#include "common/binning/columns.hpp"

namespace treemill {

class Upload {
 public:
  Upload(std::vector<ColumnView> columns, int64_t rows);

  int64_t bytes() const { return bytes_; }
  // Returns views of the copy. The host's buffers may be reused on return.
  std::vector<ColumnView> send(uint8_t* block) const;

 private:
  // `count` runs of `width` bytes, `stride` apart, to be laid end to end at `offset`.
  struct Copy {
    const uint8_t* address;
    int64_t stride, width, count, offset;

    void gather(int64_t begin, int64_t end, uint8_t* to) const;
  };
  // Where a column's values and validity lie in the block; -1 for nowhere.
  struct Offsets {
    int64_t values = -1, validity = -1;
  };

  int64_t add(const uint8_t* address, int64_t stride, int64_t width, int64_t count);
  void add_matrices(int64_t rows);
  void add_matrix(const std::vector<size_t>& members, int64_t rows);

  std::vector<ColumnView> columns_;
  std::vector<Offsets> offsets_;
  std::vector<Copy> copies_;
  int64_t bytes_ = 0;
};

}  // namespace treemill
