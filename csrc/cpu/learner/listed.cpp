#include "cpu/learner/listed.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/learner/search.hpp"
#include "common/threads.hpp"
#include "cpu/learner/alone.hpp"

namespace treemill {
namespace {

constexpr int64_t kMostShardEntries = 1 << 30;  // With one feature more, they still fit 32 bits.
constexpr int64_t kLeastShardEntries = 1 << 12;
constexpr int64_t kShardsAThread = 2;

}  // namespace

ListedFinder::ListedFinder(TreeState& tree)
    : tree_(tree),
      lines_(tree.setup.splits.size() + 1),
      has_shards_(tree.input.train.bins.lists.empty()) {}

void ListedFinder::make_shards() {
  const Setup& setup = tree_.setup;
  std::vector<int64_t> entries(setup.features);
  for (int32_t feature = 0; feature < setup.features; ++feature) {
    const FeatureView& view = setup.info[feature].view;
    if (view.coding.listed()) entries[feature] = view.list().size();
  }
  int32_t threads = thread_count();
  tree_.all_reduce(Combine::kSum, entries.data(), entries.size());
  tree_.all_reduce(Combine::kMax, &threads, 1);
  // A shard's work and memory grow with its entries and with its cells.
  int64_t total = 0;
  for (int32_t feature = 0; feature < setup.features; ++feature) {
    int64_t& own = entries[feature];
    total += own =
        own < setup.rules.min_data_in_leaf ? 0 : own + 2 * setup.info[feature].view.coding.bins;
  }
  const int64_t wanted =
      clamped<int64_t>(total / setup.total_rows / 4, threads, kShardsAThread * threads);
  const int64_t share = clamped(ceil_div(total, wanted), kLeastShardEntries, kMostShardEntries);
  int64_t filled = share, cells = 0;
  for (int32_t feature = 0; feature < setup.features; ++feature) {
    if (!entries[feature]) continue;
    if (filled >= share) shards_.emplace_back(), filled = cells = 0;
    const FeatureCoding& coding = setup.info[feature].view.coding;
    shards_.back().members.push_back({feature, uint32_t(cells), coding.bins, coding.default_bin});
    filled += entries[feature], cells += coding.bins;
  }
  parallel_tasks(shards_.size(), [&](int64_t shard, int) { fill_rows(shards_[shard]); });
  has_shards_ = true;
}

void ListedFinder::fill_rows(Shard& shard) const {
  const auto list = [&](const Member& member) {
    return tree_.setup.info[member.feature].view.list();
  };
  // Counting two places ahead leaves each row's start in place once its cells are written.
  std::vector<uint32_t>& starts = shard.row_starts;
  starts.resize(tree_.setup.rows + size_t{2});
  for (const Member& member : shard.members) {
    for (const ListEntry entry : list(member)) ++starts[entry.row() + 2];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  shard.row_cells.resize(starts.back());
  for (const Member& member : shard.members) {
    for (const ListEntry entry : list(member)) {
      shard.row_cells[starts[entry.row() + 1]++] = member.first_cell + entry.bin();
    }
  }
  shard.line_of_cell.resize(shard.members.back().first_cell + shard.members.back().bins);
}

void ListedFinder::list_root(Shard& shard) const {
  shard.tables.resize(greater<size_t>(shard.tables.size(), 1));
  Table& table = shard.tables[0] = std::exchange(shard.spare, {});
  table.runs.clear();
  table.cells.resize(shard.line_of_cell.size());
  uint32_t* cell = table.cells.data();
  for (int32_t index = 0; index < int32_t(shard.members.size()); ++index) {
    const auto [feature, first_cell, bins, default_bin] = shard.members[index];
    if (tree_.setup.feature_place(tree_.id, feature) >= tree_.setup.tree_features) continue;
    table.runs.push_back({index, bins - 1});
    for (int32_t bin = 0; bin < bins - 1; ++bin) *cell++ = first_cell + bin + (bin >= default_bin);
  }
  table.cells.resize(cell - table.cells.data());
  table.sums.resize((table.cells.size() + 1) * lines_);
}

// With `kLines` of 0, their number is not known when compiling.
template <int kLines>
void ListedFinder::add_rows(Shard& shard, std::span<const Entry> entries) const {
  const size_t lines = kLines ? kLines : lines_;
  int64_t few[kLines + 1];
  shard.scratch.resize(greater(shard.scratch.size(), lines));
  int64_t* __restrict const addend = kLines ? few : shard.scratch.data();
  int64_t* __restrict const sums = shard.built.data();
  const uint32_t *const starts = shard.row_starts.data(), *const cells = shard.row_cells.data();
  const uint32_t* const line_of_cell = shard.line_of_cell.data();
  addend[lines - 1] = 1;
  for (size_t i = 0; i < entries.size(); ++i) {
    __builtin_prefetch(starts + entries[lesser(i + 8, entries.size() - 1)].row);
    __builtin_prefetch(cells + starts[entries[lesser(i + 4, entries.size() - 1)].row]);
    const Entry entry = entries[i];
    for (const Pass& pass : tree_.passes) {
      const uint32_t word = pass.plane ? pass.word(entry.row) : entry.word;
      pass.emit(Pass::high_half(word), pass.low_half(word),
                [&](int32_t plane, int64_t sum) { addend[plane] = sum; });
    }
    for (size_t line = 0; line < lines; ++line) sums[lines + line] += addend[line];
    for (uint32_t at = starts[entry.row], end = starts[entry.row + 1]; at < end; ++at) {
      int64_t* const own = sums + line_of_cell[cells[at]] * lines;
      for (size_t line = 0; line < lines; ++line) own[line] += addend[line];
    }
  }
}

// Sums all workers' `entries` by the cells of a node's tables.
void ListedFinder::build(std::span<const Entry> entries, int32_t node) {
  size_t size = 0;
  for (const Shard& shard : shards_) size += lines_ + shard.tables[node].sums.size();
  built_.resize(greater(built_.size(), size));
  int64_t* next = built_.data();
  for (Shard& shard : shards_) {
    shard.built = {next, lines_ + shard.tables[node].sums.size()};
    next += shard.built.size();
  }
  parallel_tasks(shards_.size(), [&](int64_t index, int) {
    Shard& shard = shards_[index];
    const std::vector<uint32_t>& cells = shard.tables[node].cells;
    std::ranges::fill(shard.built, 0);
    if (cells.empty()) return;
    for (size_t i = 0; i < cells.size(); ++i) shard.line_of_cell[cells[i]] = i + 2;
    lines_ == 2   ? add_rows<2>(shard, entries)
    : lines_ == 3 ? add_rows<3>(shard, entries)
                  : add_rows<0>(shard, entries);
    for (const uint32_t cell : cells) shard.line_of_cell[cell] = 0;
  });
  for (size_t first = 0; first < size; first += kMostSummedCells) {
    tree_.all_reduce(Combine::kSum, &built_[first], lesser<size_t>(size - first, kMostSummedCells));
  }
}

// Gives one node what was built, and the other what is left of its parent's table, in place. The
// root is its own rest.
void ListedFinder::divide(Shard& shard, int32_t built_node, int32_t rest_node) const {
  Table& rest = shard.tables[rest_node];
  const size_t lines = lines_;
  const int64_t* const built = shard.built.data() + lines;
  // Keeps the filled cells of the features that can still be split. `to` may be `rest` itself.
  const auto keep = [&](const int64_t* sums, Table& to) {
    size_t runs = 0, kept = 0, first = 0;
    std::copy_n(sums, sums == to.sums.data() ? 0 : lines, to.sums.data());
    for (const Table::Run run : rest.runs) {
      const size_t before = kept, last = first + run.cells;
      int64_t count = 0;
      for (size_t i = first; i < last; ++i) count += sums[(i + 2) * lines - 1];
      for (size_t i = first; i < last && count >= tree_.setup.rules.min_data_in_leaf; ++i) {
        const bool is_filled = sums[(i + 2) * lines - 1];
        to.cells[kept] = rest.cells[i];
        for (size_t line = 0; line < lines; ++line)
          to.sums[(kept + 1) * lines + line] = sums[(i + 1) * lines + line];
        kept += is_filled;
      }
      if (kept > before) to.runs[runs++] = {run.member, int32_t(kept - before)};
      first = last;
    }
    to.runs.resize(runs), to.cells.resize(kept), to.sums.resize((kept + 1) * lines);
  };
  if (built_node == rest_node) return keep(built, rest);
  size_t filled = 1;
  for (size_t i = 0; i < rest.sums.size(); ++i) rest.sums[i] -= built[i];
  for (size_t i = 2 * lines - 1; i < rest.sums.size(); i += lines) filled += built[i] != 0;
  Table& own = shard.tables[built_node];
  own.runs.resize(rest.runs.size()), own.cells.resize(filled),
      own.sums.resize((filled + 1) * lines);
  keep(built, own);
  keep(rest.sums.data(), rest);
}

template <class Real>
Split ListedFinder::search(Shard& shard, const Node& node, const Member& member,
                           const int64_t* total, std::span<const uint32_t> cells,
                           const int64_t* sums) const {
  const Setup& setup = tree_.setup;
  const int64_t lines = lines_, count = cells.size();
  const auto bin_of = [&](int64_t i) { return int32_t(cells[i] - member.first_cell); };
  if (setup.splits.columns > 1 || setup.rules.extra_trees) {
    const int64_t size = member.bins * lines;
    shard.scratch.assign(size + SearchScratch::words(lines - 1, member.bins), 0);
    int64_t *const all = shard.scratch.data(), *const usual = all + member.default_bin * lines;
    std::copy_n(total, lines, usual);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t line = 0; line < lines; ++line)
        usual[line] -= all[bin_of(i) * lines + line] = sums[i * lines + line];
    }
    const auto histogram = [=](int32_t line, int32_t bin) { return all[bin * lines + line]; };
    return FeatureSearch<Real, Alone, decltype(histogram)>(
               setup, tree_.planes.data(), node, member.feature, {}, histogram, all + size)
        .run(nullptr);
  }
  const auto read = [=](const int64_t* own) {
    return Sums{own[0], own[1], int32_t(own[lines - 1])};
  };
  Sums usual = read(total), prefix{};
  for (int64_t i = 0; i < count; ++i) usual = usual - read(sums + i * lines);
  ThresholdScan<Real> scan(setup, node,
                           {setup, node.low, node.high, setup.info[member.feature].monotone},
                           tree_.planes[0].step, setup.splits.unit() ? 1 : tree_.planes[1].step,
                           read(total), bin_of(0) ? Sums{} : read(sums));
  const auto weigh = [&](int32_t bin, const Sums& own) {
    prefix = prefix + own;
    if (bin + 1 < member.bins) scan.weigh_bin(bin, prefix);
  };
  int64_t i = 0;
  for (; i < count && bin_of(i) < member.default_bin; ++i) weigh(bin_of(i), read(sums + i * lines));
  if (usual.count) weigh(member.default_bin, usual);
  for (; i < count; ++i) weigh(bin_of(i), read(sums + i * lines));
  return scan.result(setup, member.feature);
}

void ListedFinder::search(Shard& shard, int side, int32_t index) const {
  const Setup& setup = tree_.setup;
  const Node& node = tree_.nodes[index];
  const Table& table = shard.tables[index];
  Split& best = shard.best[side] = node.split;
  if (!can_split(setup, node.depth, node.count)) return;
  size_t first = 0;
  for (const Table::Run run : table.runs) {
    const Member& member = shard.members[run.member];
    const std::span cells(&table.cells[first], run.cells);
    const int64_t *const total = table.sums.data(), *const sums = total + (first + 1) * lines_;
    const Split split = setup.rules.float32_gain
                            ? search<float>(shard, node, member, total, cells, sums)
                            : search<double>(shard, node, member, total, cells, sums);
    if (split.beats(best) && may_use(setup, tree_.nodes.data(), node, member.feature,
                                     setup.feature_place(tree_.id, member.feature))) {
      best = split;
    }
    first += run.cells;
  }
}

void ListedFinder::take_best(int side, int32_t node) {
  Split& best = tree_.nodes[node].split;
  for (const Shard& shard : shards_) {
    if (shard.best[side].beats(best)) best = shard.best[side];
  }
}

void ListedFinder::find_root(std::span<const Entry> entries) {
  if (!has_shards_) make_shards();
  if (shards_.empty()) return;
  parallel_tasks(shards_.size(), [&](int64_t shard, int) { list_root(shards_[shard]); });
  build(entries, 0);
  parallel_tasks(shards_.size(), [&](int64_t shard, int) {
    divide(shards_[shard], 0, 0);
    search(shards_[shard], 0, 0);
  });
  take_best(0, 0);
}

void ListedFinder::find(int32_t smaller, std::span<const Entry> entries, int32_t larger) {
  if (shards_.empty()) return;
  build(entries, larger);
  parallel_tasks(shards_.size(), [&](int64_t shard, int) {
    divide(shards_[shard], smaller, larger);
    search(shards_[shard], 0, smaller);
    search(shards_[shard], 1, larger);
  });
  take_best(0, smaller), take_best(1, larger);
}

void ListedFinder::hand_down(int32_t parent, int32_t child) {
  for (Shard& shard : shards_) {
    shard.tables.resize(greater(shard.tables.size(), tree_.nodes.size()));
    shard.tables[child] = std::exchange(shard.tables[parent], {});
  }
}

// The next root takes the largest table's memory.
void ListedFinder::release(int32_t node) {
  for (Shard& shard : shards_) {
    if (size_t(node) >= shard.tables.size()) continue;
    Table table = std::exchange(shard.tables[node], {});
    if (table.sums.capacity() > shard.spare.sums.capacity()) shard.spare = std::move(table);
  }
}

}  // namespace treemill
