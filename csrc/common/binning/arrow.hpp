// Reading record batches through Arrow's C data interface.
#pragma once
#include "common/binning/columns.hpp"

namespace treemill {

// The leading members of the interface's two structs.
struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, child_count;
  const ArrowSchema* const* children;
  const ArrowSchema* dictionary;
};

struct ArrowArray {
  int64_t length, null_count, offset, buffer_count, child_count;
  const uint8_t* const* buffers;
  const ArrowArray* const* children;
  const ArrowArray* dictionary;
};

struct ArrowColumn {
  const ArrowSchema& field;
  const ArrowArray& array;
  int64_t offset;  // Of row 0 within the buffers.

  // Of its numbers, or of its indices if it has a dictionary.
  ColumnView view() const;
  ArrowColumn child(int64_t place) const;
  ArrowColumn dictionary() const {
    return {*field.dictionary, *array.dictionary, array.dictionary->offset};
  }
};

}  // namespace treemill
