#include "common/binning/columns.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "common/backend.hpp"

namespace treemill {
namespace {

// The leading members of the two structs of Arrow's C data interface.
struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, child_count;
  const ArrowSchema* const* children;
};

struct ArrowArray {
  int64_t length, null_count, offset, buffer_count, child_count;
  const uint8_t* const* buffers;
  const ArrowArray* const* children;
};

Storage storage_of(const ArrowSchema& field) {
  constexpr std::string_view kLetters = "cC?sSeiIflLgbn";  // In the order of Storage.
  const std::string_view format = field.format;
  if (format.size() == 1 && kLetters.find(format) != kLetters.npos) {
    return Storage(kLetters.find(format));
  }
  if (format == "tdD" || format == "tts" || format == "ttm") return Storage::kInt32;
  if (format.starts_with('t') && !format.starts_with("ti")) return Storage::kInt64;
  throw DataError(std::string("Column '") + (field.name ? field.name : "") +
                  "' does not hold numbers. Cast it, or leave it out with exclude.");
}

}  // namespace

bool Batch::row_major() const {
  const auto interleaved = [](const ColumnView& column) {
    return std::abs(column.stride) > cell_bytes(column.storage);
  };
  return 2 * std::ranges::count_if(columns, interleaved) > width();
}

int64_t describe_arrow(const void* schema, const void* array, std::vector<ColumnView>& columns) {
  const auto& fields = *static_cast<const ArrowSchema*>(schema);
  const auto& parent = *static_cast<const ArrowArray*>(array);
  for (int64_t i = 0; i < parent.child_count; ++i) {
    const ArrowArray& child = *parent.children[i];
    ColumnView& column = columns.emplace_back();
    column.storage = storage_of(*fields.children[i]);
    if (column.storage == Storage::kNull) continue;
    column.stride = cell_bytes(column.storage);
    column.first_bit = parent.offset + child.offset;
    column.address = child.buffers[1] + column.first_bit * column.stride;
    column.validity = child.null_count ? child.buffers[0] : nullptr;
  }
  return parent.length;
}

}  // namespace treemill
