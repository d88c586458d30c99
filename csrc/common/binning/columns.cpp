#include "common/binning/columns.hpp"

#include <algorithm>
#include <cstdlib>

#include "common/backend.hpp"

namespace treemill {

Batch::Batch(std::vector<ColumnView> views, int64_t span, int64_t rows, const int64_t* kept)
    : columns(std::move(views)),
      view{{columns.data(), int64_t(columns.size())}, span, rows, kept} {}

bool Batch::row_major() const {
  const auto interleaved = [](const ColumnView& column) {
    return std::abs(column.stride) > cell_bytes(column.storage);
  };
  return 2 * std::ranges::count_if(columns, interleaved) > width();
}

int64_t Batch::placed_bytes() const {
  int64_t bytes = width() * sizeof(ColumnView);
  for (const ColumnView& column : columns) bytes += column.lookup.size * sizeof(LookupEntry);
  return bytes;
}

void Batch::place(uint8_t* block) {
  std::vector<uint8_t> image(placed_bytes());
  int64_t end = width() * sizeof(ColumnView);
  for (int64_t i = 0; i < width(); ++i) {
    ColumnView column = columns[i];
    const int64_t bytes = column.lookup.size * sizeof(LookupEntry);
    if (bytes) memcpy(&image[end], column.lookup.data, bytes);
    column.lookup.data = reinterpret_cast<const LookupEntry*>(block + end);
    memcpy(&image[i * sizeof column], &column, sizeof column);
    end += bytes;
  }
  backend::upload_in_parts(block, end, [&](int64_t first, int64_t last, uint8_t* to) {
    memcpy(to, &image[first], last - first);
  });
  view.columns.data = reinterpret_cast<const ColumnView*>(block);
}

}  // namespace treemill
