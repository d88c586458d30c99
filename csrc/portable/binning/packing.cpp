#include "common/binning/packing.hpp"

#include <algorithm>
#include <bit>

#include "portable/loops.hpp"

namespace treemill {
namespace {

// Tables for more 16-bit columns than this fall out of the cache, and lose to a search.
constexpr int64_t kMostWideTables = 128;

// 256 bit patterns of one feature's table.
struct TablePage {
  int32_t feature;
  Storage storage;
  int32_t first_pattern;
};

void fill_tables(Span<const TablePage> pages, const PackTarget* targets, uint16_t* tables) {
  for_each(pages.size * 256, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const TablePage page = pages[index / 256];
    const uint64_t pattern = page.first_pattern + index % 256;
    const float value = widen(page.storage, reinterpret_cast<const uint8_t*>(&pattern));
    tables[index] = targets[page.feature].bin_of(value);
  });
}

}  // namespace

Packer::Packer(const BinMatrix& matrix, const std::vector<float>& cuts) : rows_(matrix.rows) {
  std::vector<float> padded;
  auto next = cuts.begin();
  for (const FeatureCoding& feature : matrix.features) {
    const StoredColumn& column = matrix.columns[feature.column];
    const int32_t count = greater(feature.bins - 2, 0), reach = std::bit_ceil(count + 1u);
    if (feature.merged() || count > cuts.end() - next) throw DataError("The cuts do not fit.");
    padded.insert(padded.end(), next, next + count);
    padded.insert(padded.end(), reach - count, std::numeric_limits<float>::infinity());
    next += count;
    const auto words = reinterpret_cast<uint32_t*>(matrix.data.data + column.offset);
    targets_.push_back({words, nullptr, nullptr, column.bits, reach});
    widest_bits_ = greater(widest_bits_, column.bits);
  }
  cuts_ = Buffer<float>(padded);
  const float* placed = cuts_.data();
  for (PackTarget& target : targets_) target.cuts = placed, placed += target.reach;
  placed_targets_ = Buffer<PackTarget>(int64_t(targets_.size()));
}

void Packer::add(const Batch& batch, int64_t at) {
  if (batch.width() != placed_targets_.size() || at < 0 || at + batch.view.rows > rows_) {
    throw DataError("The source changed while it was being read. Read it again.");
  }
  if (batch.view.rows == 0 || batch.width() == 0) return;
  std::vector<Storage> storages;
  for (const ColumnView& column : batch.columns) {
    storages.push_back(column.plain() ? column.storage : Storage::kNull);
  }
  if (storages != tabulated_) tabulate(storages);
  pack_rows(batch, placed_targets_.span(), widest_bits_, at);
}

void Packer::tabulate(const std::vector<Storage>& storages) {
  const auto wide = std::ranges::count_if(storages, [](Storage s) { return cell_bytes(s) == 2; });
  std::vector<TablePage> pages;
  for (int32_t feature = 0; feature < int32_t(storages.size()); ++feature) {
    const int bytes = cell_bytes(storages[feature]);
    const int32_t patterns = bytes == 1 ? 256 : bytes == 2 && wide <= kMostWideTables ? 65536 : 0;
    for (int32_t first = 0; first < patterns; first += 256) {
      pages.push_back({feature, storages[feature], first});
    }
    targets_[feature].table = nullptr;
  }
  tables_ = Buffer<uint16_t>(int64_t(pages.size()) * 256);
  for (size_t page = 0; page < pages.size(); ++page) {
    if (pages[page].first_pattern) continue;
    targets_[pages[page].feature].table = tables_.data() + page * 256;
  }
  placed_targets_.upload(targets_);
  fill_tables(Buffer<TablePage>(pages).span(), placed_targets_.data(), tables_.data());
  tabulated_ = storages;
}

}  // namespace treemill
