#include "common/binning/entries.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/binning/sorted_keys.hpp"
#include "common/threads.hpp"

namespace treemill {
namespace {

constexpr uint32_t kZeroKey = 0x80000000;
constexpr int32_t kRareBins = 2 * kFewestSampled;
constexpr int64_t kBlockColumns = 32;  // Frequent columns often lie together, so tasks are small.

// Calls work(block, first, last, thread) for runs of columns that cover `count`.
template <class Work>
void for_each_block(int64_t count, const Work& work) {
  parallel_tasks(ceil_div(count, kBlockColumns), [&](int64_t block, int thread) {
    work(block, block * kBlockColumns, lesser(count, (block + 1) * kBlockColumns), thread);
  });
}

// `distinct` is sorted, and has zero's key.
void add_rare_cuts(const std::vector<uint32_t>& distinct, int32_t max_bin,
                   std::vector<float>& cuts) {
  const int64_t count = distinct.size(), most = lesser(max_bin, kRareBins) - 1;
  const int64_t zero = std::ranges::lower_bound(distinct, kZeroKey) - distinct.begin();
  std::vector<int64_t> firsts;  // Of each bin but the lowest.
  for (const int64_t first : {zero + 1, zero}) {
    if (first > 0 && first < count && int64_t(firsts.size()) < most) firsts.push_back(first);
  }
  const int64_t parts = most - firsts.size() + 1;
  for (int64_t part = 1; part < parts; ++part) firsts.push_back(part * count / parts);
  std::ranges::sort(firsts);
  int64_t previous = 0;
  for (const int64_t first : firsts) {
    if (first > previous) cuts.push_back(cut_between(distinct[first - 1], distinct[first]));
    previous = first;
  }
}

// One thread's survey of a column at a time.
class ColumnSurvey {
 public:
  ColumnSurvey(const StoredEntries& entries, Span<const RowUse> uses, int32_t max_bin)
      : entries_(entries), uses_(uses), max_bin_(max_bin) {
    for (int64_t row = 0; row < uses.size; ++row) {
      trained_rows_ += uses[row] != RowUse::kNone, sampled_rows_ += uses[row] == RowUse::kSampled;
    }
  }

  // Returns whether the column lost bins by rounding.
  bool add_cuts(int64_t column, std::vector<float>& cuts) {
    read(column);
    std::ranges::sort(seen_);
    distinct_.clear();
    bool merges = false;
    for (size_t i = 0; i < seen_.size(); ++i) {
      const uint32_t key = seen_[i] >> 32;
      if (distinct_.empty() || key != distinct_.back()) {
        distinct_.push_back(key);
      } else {
        merges |= seen_[i] != seen_[i - 1];
      }
    }
    if (distinct_.size() > size_t(max_bin_)) {
      add_quantiles(cuts);
      return false;
    }
    for (size_t i = 1; i < distinct_.size(); ++i) {
      cuts.push_back(cut_between(distinct_[i - 1], distinct_[i]));
    }
    return merges && distinct_.size() < size_t(max_bin_);
  }

 private:
  void read(int64_t column) {
    const ColumnView& values = entries_.values;
    int64_t trained_zeros = trained_rows_;
    seen_.clear(), sample_.clear(), sampled_zeros_ = sampled_rows_;
    for (int64_t at = entries_.starts[column]; at < entries_.starts[column + 1]; ++at) {
      const RowUse use = uses_[entries_.rows[at]];
      if (use == RowUse::kNone) continue;
      const float value = values.value(at);
      const uint32_t key = sort_key(value);
      --trained_zeros, sampled_zeros_ -= use == RowUse::kSampled && key != kZeroKey;
      if (key == 0) continue;
      seen_.push_back(uint64_t{key} << 32 |
                      (values.rounds() ? remainder_hash(values, at, value) : 0));
      if (use == RowUse::kSampled && key != kZeroKey) sample_.push_back(key);
    }
    if (trained_zeros) seen_.push_back(uint64_t{kZeroKey} << 32);
  }

  void add_quantiles(std::vector<float>& cuts) {
    const bool is_thin = sampled_zeros_ && sample_.size() < kFewestSampled;
    std::ranges::sort(sample_);
    sample_.insert(std::ranges::lower_bound(sample_, kZeroKey), sampled_zeros_, kZeroKey);
    found_.resize(max_bin_);
    const SortedKeys sorted{sample_.data(), int32_t(sample_.size())};
    const int32_t bins = sorted.count ? sorted.divide(max_bin_, found_.data()) : 1;
    if (is_thin && bins < max_bin_) return add_rare_cuts(distinct_, max_bin_, cuts);
    cuts.insert(cuts.end(), found_.begin(), found_.begin() + bins - 1);
  }

  const StoredEntries& entries_;
  Span<const RowUse> uses_;
  int32_t max_bin_;
  int64_t trained_rows_ = 0, sampled_rows_ = 0, sampled_zeros_ = 0;
  std::vector<uint64_t> seen_;  // Keys, above their remainders' hashes.
  std::vector<uint32_t> distinct_, sample_;
  std::vector<float> found_;
};

template <class T>
std::vector<T> joined(std::vector<std::vector<T>> blocks) {
  size_t size = 0;
  for (const std::vector<T>& block : blocks) size += block.size();
  std::vector<T> whole;
  whole.reserve(size);
  for (std::vector<T>& block : blocks) {
    whole.insert(whole.end(), block.begin(), block.end());
    std::vector<T>().swap(block);
  }
  return whole;
}

// Makes `count` lists. visit(list, emit) is called twice, and gives `emit` a maker of each entry.
template <class Visit>
Lists make_lists(int64_t count, const Visit& visit) {
  Lists lists{std::vector<int64_t>(count + 1), {}};
  for_each_block(count, [&](int64_t, int64_t first, int64_t last, int) {
    for (int64_t list = first; list < last; ++list) {
      visit(list, [&](const auto&) { ++lists.starts[list + 1]; });
    }
  });
  std::partial_sum(lists.starts.begin(), lists.starts.end(), lists.starts.begin());
  lists.entries = std::make_unique_for_overwrite<ListEntry[]>(lists.starts.back());
  for_each_block(count, [&](int64_t, int64_t first, int64_t last, int) {
    for (int64_t list = first; list < last; ++list) {
      ListEntry *const begin = lists.entries.get() + lists.starts[list], *end = begin;
      visit(list, [&](const auto& entry) { *end++ = entry(); });
      if (!std::ranges::is_sorted(begin, end, {}, &ListEntry::both)) {
        std::ranges::sort(begin, end, {}, &ListEntry::both);
      }
    }
  });
  return lists;
}

int32_t bin_among(const float* cuts, int32_t count, float value) {
  const float* below = cuts;
  for (; count > 1; count -= count / 2) below += below[count / 2 - 1] < value ? count / 2 : 0;
  return value == value ? 1 + (below - cuts) + (count && *below < value) : 0;
}

}  // namespace

EntryCuts cuts_from_entries(const StoredEntries& entries, Span<const RowUse> uses,
                            int32_t max_bin) {
  const int64_t count = entries.chosen.size;
  EntryCuts found{{}, std::vector<int32_t>(count), std::vector<uint8_t>(count)};
  std::vector<ColumnSurvey> surveys(thread_count(), {entries, uses, max_bin});
  std::vector<std::vector<float>> blocks(ceil_div(count, kBlockColumns));
  for_each_block(count, [&](int64_t block, int64_t first, int64_t last, int thread) {
    for (int64_t i = first; i < last; ++i) {
      const size_t before = blocks[block].size();
      found.merges[i] = surveys[thread].add_cuts(entries.chosen[i], blocks[block]);
      found.counts[i] = blocks[block].size() - before;
    }
  });
  found.cuts = joined(std::move(blocks));
  return found;
}

std::vector<float> rare_cuts(Span<const float> values, int32_t max_bin) {
  std::vector<uint32_t> keys{kZeroKey};
  for (int64_t i = 0; i < values.size; ++i) {
    if (const uint32_t key = sort_key(values[i])) keys.push_back(key);
  }
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  std::vector<float> cuts;
  add_rare_cuts(keys, max_bin, cuts);
  return cuts;
}

Lists list_bins(const StoredEntries& entries, Span<const int32_t> places, Span<const float> cuts,
                Span<const int64_t> cut_starts) {
  return make_lists(entries.chosen.size, [&](int64_t list, const auto& emit) {
    const float* const own = cuts.data + cut_starts[list];
    const int32_t count = cut_starts[list + 1] - cut_starts[list], zero = bin_among(own, count, 0);
    const float low = zero > 1 ? own[zero - 2] : kMissing;  // No value is at or below NaN.
    const float high = zero <= count ? own[zero - 1] : kMissing;
    const int64_t column = entries.chosen[list];
    for (int64_t at = entries.starts[column]; at < entries.starts[column + 1]; ++at) {
      const int32_t place = places[entries.rows[at]];
      if (place < 0) continue;
      const float value = entries.values.value(at);
      if (value <= low || value > high || value != value) {
        emit([&] { return ListEntry::of(place, bin_among(own, count, value)); });
      }
    }
  });
}

Lists take_listed_rows(const BinMatrix& from, Span<const int64_t> order) {
  // A row may be taken several times, so its places form a chain.
  std::vector<int32_t> first(from.rows, -1), next(order.size);
  for (int64_t place = order.size - 1; place >= 0; --place) {
    next[place] = std::exchange(first[order[place]], place);
  }
  const auto* const entries = reinterpret_cast<const ListEntry*>(from.data.data);
  return make_lists(from.lists.size() - 1, [&](int64_t list, const auto& emit) {
    for (int64_t at = from.lists[list]; at < from.lists[list + 1]; ++at) {
      for (int32_t place = first[entries[at].row()]; place >= 0; place = next[place]) {
        emit([&] { return ListEntry::of(place, entries[at].bin()); });
      }
    }
  });
}

void pack_lists(const BinMatrix& from, const BinMatrix& to) {
  const std::vector<FeatureView> views = from.views();
  parallel_tasks(views.size(), [&](int64_t feature, int) {
    if (!views[feature].coding.listed()) return;
    const StoredColumn& column = to.columns[to.features[feature].column];
    const auto words = reinterpret_cast<uint32_t*>(to.data.data + column.offset);
    const uint32_t usual = views[feature].coding.default_bin;
    const uint32_t usuals = 0xffffffff / ((1u << column.bits) - 1) * usual;
    const int64_t bits = from.rows * column.bits;
    std::fill_n(words, bits / 32, usuals);
    if (bits % 32) words[bits / 32] = usuals & ((1u << bits % 32) - 1);
    for (const ListEntry entry : views[feature].list()) {
      const int64_t bit = entry.row() * column.bits;
      words[bit / 32] ^= (entry.bin() ^ usual) << bit % 32;
    }
  });
}

}  // namespace treemill
