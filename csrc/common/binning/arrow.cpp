#include "common/binning/arrow.hpp"

#include <string>
#include <string_view>

#include "common/backend.hpp"

namespace treemill {
namespace {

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

ColumnView ArrowColumn::view() const {
  ColumnView column{};
  column.storage = storage_of(field);
  if (column.storage == Storage::kNull) return column;
  column.stride = cell_bytes(column.storage);
  column.first_bit = offset;
  column.address = array.buffers[1] + offset * column.stride;
  column.validity = array.null_count ? array.buffers[0] : nullptr;
  return column;
}

ArrowColumn ArrowColumn::child(int64_t place) const {
  if (place < 0 || place >= array.child_count) throw std::out_of_range("there is no such column");
  return {*field.children[place], *array.children[place], offset + array.children[place]->offset};
}

}  // namespace treemill
