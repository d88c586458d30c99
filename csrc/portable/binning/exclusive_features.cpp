#include "common/binning/exclusive_features.hpp"

#include <algorithm>

#include "common/atomics.hpp"
#include "portable/loops.hpp"

namespace treemill {
namespace {

constexpr int kBlockRows = 32;  // So a block of a column is `bits` words.

TREEMILL_INLINE int lowest_bit(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __ffs(word) - 1;
#else
  return __builtin_ctz(word);
#endif
}

// A feature where it lies now, with the coding that it is to have.
struct Member {
  const uint32_t* words;
  int32_t bits;
  int32_t feature;
  FeatureCoding coding;

  // Calls visit(row in the block, bin) for the rows that are away from the default.
  template <class Visit>
  TREEMILL_INLINE void for_away(int64_t block, int64_t rows, const Visit& visit) const {
    const uint32_t mask = (1u << bits) - 1, defaults = 0xffffffff / mask * coding.default_bin;
    const int shift = lowest_bit(bits);
    for (int word = 0; word < bits; ++word) {
      const uint32_t codes = words[block * bits + word];
      for (uint32_t away = codes ^ defaults; away;) {
        const int place = lowest_bit(away) & -bits, row = (word * 32 + place) >> shift;
        if (block * kBlockRows + row < rows) visit(row, int32_t(codes >> place & mask));
        away &= ~(mask << place);
      }
    }
  }
};

// The features of each new column.
struct Groups {
  Buffer<Member> members;
  Buffer<int32_t> starts;

  Groups(const BinMatrix& from, const std::vector<FeatureCoding>& layout) {
    std::vector<Member> list;
    for (const FeatureView& view : from.views()) {
      const auto words = reinterpret_cast<const uint32_t*>(view.column);
      list.push_back({words, view.bits, int32_t(list.size()), layout[list.size()]});
    }
    std::ranges::stable_sort(list, {}, [](const Member& member) { return member.coding.column; });
    std::vector<int32_t> firsts{0};
    for (size_t i = 1; i <= list.size(); ++i) {
      if (i == list.size() || list[i].coding.column != list[i - 1].coding.column) {
        firsts.push_back(i);
      }
    }
    members = Buffer<Member>(list);
    starts = Buffer<int32_t>(firsts);
  }
};

struct Counted {
  FeatureView view;
  int64_t* counts;
};

void count_listed(Span<const Counted> features, int64_t all_rows, Span<const int64_t> rows) {
  Buffer<int64_t> placed(all_rows);
  placed.zero();
  int64_t* const times = placed.data();
  for_each(rows.size, [=] TREEMILL_HOST_DEVICE(int64_t i) { atomic_add(times + rows[i], 1); });
  for_each(features.size, [=] TREEMILL_HOST_DEVICE(int64_t feature) {
    const auto [view, counts] = features[feature];
    int64_t rest = rows.size;
    for (int32_t i = 0; i < view.bits; ++i) {
      const ListEntry entry = view.entries()[i];
      if (const int64_t taken = times[entry.row()]) counts[entry.bin()] += taken, rest -= taken;
    }
    counts[view.coding.default_bin] += rest;
  });
}

}  // namespace

std::vector<uint16_t> read_bins(const BinMatrix& matrix, const std::vector<int64_t>& features,
                                const std::vector<int64_t>& rows) {
  const std::vector<FeatureView> all = matrix.views();
  std::vector<FeatureView> chosen;
  for (const int64_t feature : features) chosen.push_back(all.at(feature));
  const Buffer<FeatureView> placed_views(chosen);
  const Buffer<int64_t> placed_rows(rows);
  const Buffer<uint16_t> result(placed_views.size() * placed_rows.size());
  const FeatureView* const views = placed_views.data();
  const Span<int64_t> picks = placed_rows.span();
  uint16_t* const bins = result.data();
  for_each(result.size(), [=] TREEMILL_HOST_DEVICE(int64_t index) {
    bins[index] = views[index / picks.size].bin(picks[index % picks.size]);
  });
  return result.download(result.size());
}

void count_bins(const BinMatrix& matrix, Span<const int64_t> rows, Span<int64_t> counts) {
  std::vector<Counted> packed, listed;
  int64_t start = 0;
  for (const FeatureView& view : matrix.views()) {
    (view.coding.listed() ? listed : packed).push_back({view, counts.data + start});
    start += view.coding.bins;
  }
  if (start != counts.size) throw std::invalid_argument("the counts do not fit the bins");
  const Buffer<Counted> placed(packed);
  const Counted* const features = placed.data();
  for_each(placed.size() * rows.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const Counted& own = features[index / rows.size];
    atomic_add(own.counts + own.view.bin(rows[index % rows.size]), 1);
  });
  if (!listed.empty()) count_listed(Buffer(listed).span(), matrix.rows, rows);
}

void take_rows(const BinMatrix& from, Span<const int64_t> order, const BinMatrix& to) {
  for (size_t column = 0; column < from.columns.size(); ++column) {
    const int32_t bits = from.columns[column].bits, each = 32 / bits;
    const uint8_t* const source = from.data.data + from.columns[column].offset;
    const auto words = reinterpret_cast<uint32_t*>(to.data.data + to.columns[column].offset);
    for_each(ceil_div(order.size, each), [=] TREEMILL_HOST_DEVICE(int64_t word) {
      uint32_t codes = 0;
      for (int32_t i = 0; i < each && word * each + i < order.size; ++i) {
        codes |= uint32_t(stored_code(source, bits, order[word * each + i])) << i * bits;
      }
      words[word] = codes;
    });
  }
}

std::vector<int64_t> find_conflicts(const BinMatrix& from,
                                    const std::vector<FeatureCoding>& layout) {
  const Groups groups(from, layout);
  const Member* const members = groups.members.data();
  const int32_t* const starts = groups.starts.data();
  const int64_t rows = from.rows, blocks = ceil_div(rows, kBlockRows);
  Buffer<int64_t> placed(int64_t(layout.size()));
  placed.zero();
  int64_t* const rows_from_end = placed.data();
  for_each((groups.starts.size() - 1) * blocks, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const int64_t group = index / blocks, block = index % blocks;
    uint32_t taken = 0;
    for (int32_t i = starts[group]; i < starts[group + 1] && members[i].coding.merged(); ++i) {
      int64_t* const first = rows_from_end + members[i].feature;
      members[i].for_away(block, rows, [&](int row, int32_t) {
        const int64_t distance = rows - (block * kBlockRows + row);
        if (taken >> row & 1 && distance > peek(first)) atomic_max(first, distance);
        taken |= 1u << row;
      });
    }
  });
  std::vector<int64_t> conflicts = placed.download(placed.size());
  for (int64_t& row : conflicts) row = row ? rows - row : -1;
  return conflicts;
}

void write_merged(const BinMatrix& from, const BinMatrix& to) {
  const Groups groups(from, to.features);
  const Buffer<StoredColumn> placed_columns(to.columns);
  const Member* const members = groups.members.data();
  const int32_t* const starts = groups.starts.data();
  const StoredColumn* const columns = placed_columns.data();
  const int64_t rows = from.rows, blocks = ceil_div(rows, kBlockRows);
  uint8_t* const data = to.data.data;
  for_each(placed_columns.size() * blocks, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const int64_t group = index / blocks, block = index % blocks;
    const int32_t bits = columns[group].bits;
    uint32_t* const words =
        reinterpret_cast<uint32_t*>(data + columns[group].offset) + block * bits;
    for (int32_t i = starts[group]; i < starts[group + 1]; ++i) {
      const Member member = members[i];
      if (!member.coding.merged()) {
        for (int word = 0; word < bits; ++word) words[word] = member.words[block * bits + word];
        continue;
      }
      member.for_away(block, rows, [&](int row, int32_t bin) {
        const uint32_t code = member.coding.first_code + bin - (bin > member.coding.default_bin);
        words[row * bits / 32] |= code << row * bits % 32;
      });
    }
  });
}

}  // namespace treemill
