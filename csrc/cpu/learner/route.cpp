#include "cpu/learner/route.hpp"

#include <algorithm>
#include <atomic>

#include "common/threads.hpp"

namespace treemill {
namespace {

constexpr int kRoutedRows = 2048;

// Integer sums ignore order, so each block claims its places as it finishes. `read(begin, count,
// spare)` gives a block's entries. Returns where the right side starts.
template <class Read, class GoesLeft>
int64_t partition(int64_t first, int64_t last, Entry* out, const Read& read,
                  const GoesLeft& goes_left) {
  std::atomic<int64_t> front = first, back = last;
  parallel_ranges(last - first, kRoutedRows, [&](int64_t begin, int64_t end, int) {
    Entry spare[kRoutedRows], left[kRoutedRows], right[kRoutedRows];
    const GoesLeft test = goes_left;
    for (; begin < end; begin += kRoutedRows) {
      const int count = lesser<int64_t>(kRoutedRows, end - begin);
      const Entry* entries = read(first + begin, count, spare);
      int64_t lefts = 0;
      for (int64_t i = 0; i < count; ++i) {
        const Entry entry = left[lefts] = right[i - lefts] = entries[i];
        lefts += test(entry.row);
      }
      std::copy_n(left, lefts, out + front.fetch_add(lefts));
      std::copy_n(right, count - lefts, out + (back -= count - lefts));
    }
  });
  return front;
}

TREEMILL_VECTORIZED void make_entries(const Pass pass, uint32_t first_row, int count,
                                      Entry* __restrict entries) {
  const float *high = pass.high.values + first_row, *low = pass.low.values + first_row;
  for (int i = 0; i < count; ++i) {
    entries[i].row = first_row + i;
    entries[i].word = pass.word(first_row + i, high[i], low[i]);
  }
}

template <int kBits>
auto code_test(const uint8_t* column, const uint8_t* goes_left) {
  return [=](uint32_t row) { return goes_left[stored_code(column, kBits, row)]; };
}

}  // namespace

RowPartition::RowPartition(const TreeState& tree)
    : tree_(tree), buffers_{Buffer<Entry>(tree.setup.rows), Buffer<Entry>(tree.setup.rows)} {}

void RowPartition::start() {
  const Bag bag = tree_.setup.bag(tree_.id);
  const Pass& pass = tree_.passes[0];
  Entry* const out = buffers_[0].data();
  int64_t inside = tree_.setup.rows;
  if (bag.is_everything()) {
    parallel_ranges(inside, kRoutedRows, [&](int64_t begin, int64_t end, int) {
      make_entries(pass, begin, end - begin, out + begin);
    });
  } else {
    const auto read = [&](int64_t begin, int count, Entry* spare) {
      make_entries(pass, begin, count, spare);
      return spare;
    };
    inside = partition(0, inside, out, read, [bag](uint32_t row) { return bag.holds(row); });
  }
  ranges_.assign(1, {0, inside});
}

void RowPartition::split(int32_t index, const uint16_t* categories) {
  const Node& node = tree_.nodes[index];
  const FeatureInfo& info = tree_.setup.info[node.split.feature];
  const FeatureCoding& coding = info.view.coding;
  std::vector<uint8_t> by_bin(coding.bins);
  for (int32_t i = 0; i < node.split.bin; ++i) by_bin[info.categorical ? categories[i] : i + 1] = 1;
  by_bin[0] = node.split.missing_left;

  const auto [begin, end] = ranges_[index];
  const Entry* in = buffers_[node.depth % 2].data();
  const auto by = [&, begin = begin, end = end](auto test) {
    return partition(
        begin, end, buffers_[1 - node.depth % 2].data(),
        [in](int64_t at, int, Entry*) { return in + at; }, test);
  };
  int64_t middle;
  if (coding.listed()) {
    const uint8_t usual = by_bin[coding.default_bin];
    departs_.resize(tree_.setup.rows);
    for (const ListEntry entry : info.view.list())
      departs_[entry.row()] = by_bin[entry.bin()] ^ usual;
    middle = by([usual, departs = departs_.data()](uint32_t row) { return departs[row] ^ usual; });
    for (const ListEntry entry : info.view.list()) departs_[entry.row()] = 0;
  } else {
    const auto [column, bits, _] = info.view;
    goes_left_.resize(size_t{1} << bits);
    for (int32_t code = 0; code < tree_.input.train.bins.columns[coding.column].codes; ++code) {
      goes_left_[code] = by_bin[coding.bin_of(code)];
    }
    middle = bits == 2   ? by(code_test<2>(column, goes_left_.data()))
             : bits == 4 ? by(code_test<4>(column, goes_left_.data()))
             : bits == 8 ? by(code_test<8>(column, goes_left_.data()))
                         : by(code_test<16>(column, goes_left_.data()));
  }
  ranges_.resize(node.left + 2);
  ranges_[node.left] = {begin, middle};
  ranges_[node.left + 1] = {middle, end};
}

std::span<const Entry> RowPartition::entries(int32_t node) const {
  const Entry* buffer = buffers_[tree_.nodes[node].depth % 2].data();
  return {buffer + ranges_[node].begin, buffer + ranges_[node].end};
}

std::span<const Entry> RowPartition::outside_bag() const {
  return {buffers_[0].data() + ranges_[0].end, buffers_[0].data() + tree_.setup.rows};
}

}  // namespace treemill
