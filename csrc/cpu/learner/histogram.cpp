// A code's two sums and its count share one 64-bit word, so a row costs one addition a slot and a
// group's table fits the L1 cache. The count lies at the top: every 1,024th row carries out of the
// word, just before a sum could overflow, and the word is then spilled to a wider table.
#include "cpu/learner/histogram.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "cpu/loops.hpp"

namespace treemill {
namespace {

using Tally = HistogramBuilder::Tally;

constexpr int kCodes = 256;
constexpr int kSumBits = 26, kCountShift = 54, kSpillCount = 1 << (64 - kCountShift);
constexpr int kLineSlots = 64;  // The slots of one cache line are summed by one task.
constexpr int kBlockRows = 2048;
constexpr int64_t kLeastPartRows = 1024;
constexpr int32_t kBias = 0x8000;

TREEMILL_INLINE Tally unpack(uint64_t word) {
  constexpr uint64_t kMask = (uint64_t{1} << kSumBits) - 1;
  return {int64_t(word >> kSumBits & kMask), int64_t(word & kMask), int64_t(word >> kCountShift)};
}

TREEMILL_INLINE void add(Tally& total, const Tally& part) {
  total.high += part.high, total.low += part.low, total.count += part.count;
}

__attribute__((noinline, cold)) void spill(uint64_t& word, Tally& wide) {
  const Tally full = unpack(word);
  atomic_add(&wide.high, full.high);
  atomic_add(&wide.low, full.low);
  atomic_add(&wide.count, kSpillCount);
  word = 0;
}

template <int kSlots>
void add_rows(const uint8_t* slot_rows, int64_t stride, const Entry* entries,
              const uint64_t* addends, int count, uint64_t* table, Tally* spills) {
  constexpr int kAhead = 16;
  for (int i = 0; i < count; ++i) {
    __builtin_prefetch(slot_rows + entries[lesser(i + kAhead, count - 1)].row * stride);
    const uint8_t* codes = slot_rows + entries[i].row * stride;
    const uint64_t addend = addends[i];
#pragma GCC unroll 16
    for (int slot = 0; slot < kSlots; ++slot) {
      const size_t code = codes[slot];
      uint64_t& word = (table + slot * kCodes)[code];
      if (__builtin_add_overflow(word, addend, &word)) [[unlikely]] {
        spill(word, (spills + slot * kCodes)[code]);
      }
    }
  }
}

template <int... kLess>
constexpr auto row_adders(std::integer_sequence<int, kLess...>) {
  return std::array{add_rows<kLess + 1>...};
}

// Empties a table into three lines. Unless it `adds`, what they held is ignored.
TREEMILL_VECTORIZED void drain(uint64_t* __restrict packed, int codes, bool adds,
                               int64_t* __restrict high, int64_t* __restrict low,
                               int64_t* __restrict count) {
  for (int code = 0; code < codes; ++code) {
    Tally tally = unpack(packed[code]);
    if (adds) add(tally, {high[code], low[code], count[code]});
    high[code] = tally.high, low[code] = tally.low, count[code] = tally.count;
    packed[code] = 0;
  }
}

// Takes the biases off the sums. With one plane of 32 bits, `high` then has it whole.
TREEMILL_VECTORIZED void unbias(int codes, int64_t low_mask, bool joined, int64_t* __restrict high,
                                int64_t* __restrict low, const int64_t* __restrict count) {
  for (int code = 0; code < codes; ++code) {
    const int64_t bias = count[code] * kBias, upper = high[code] - bias;
    low[code] -= bias & low_mask;
    high[code] = joined ? upper * 65536 + low[code] : upper;
  }
}

// Sums a joint slot's codes into its features' cells.
TREEMILL_VECTORIZED void follow_recipes(const Recipe* recipes, int32_t cells,
                                        const int64_t* __restrict by_code,
                                        int64_t* __restrict line) {
  const int64_t all = std::reduce(by_code, by_code + kCodes);
  for (int32_t cell = 0; cell < cells; ++cell) {
    int64_t sum = 0;
    recipes[cell].for_each_code([&](int code) { sum += by_code[code]; });
    line[cell] = recipes[cell].complement ? all - sum : sum;
  }
}

}  // namespace

int64_t HistogramBuilder::table_index(int32_t part, int32_t pass, int32_t slot) const {
  return ((int64_t{part} * tree_.passes.size() + pass) * tree_.layout.counts.slots + slot) * kCodes;
}

void HistogramBuilder::build(std::span<const Entry> entries, Histogram& histogram) {
  const LayoutCounts& counts = tree_.layout.counts;
  const int64_t passes = tree_.passes.size(), lines = ceil_div(counts.slots, kLineSlots);
  const int64_t threads = thread_count(), tasks = greater<int64_t>(1, passes * lines);
  const int64_t even = tasks >= 4 * threads ? 1 : threads / std::gcd(tasks, threads);
  const int64_t parts = clamped<int64_t>(entries.size() / kLeastPartRows, 1, even);
  packed_.resize(greater<size_t>(packed_.size(), table_index(parts, 0, 0)));
  spills_.resize(greater<size_t>(spills_.size(), table_index(1, 0, 0)));
  histogram.resize(size_t(tree_.planes.size() + 1) * counts.cells);

  parallel_tasks(parts * passes * lines, [&](int64_t task, int) {
    const int64_t part = task / (passes * lines);
    const size_t begin = entries.size() * part / parts, end = entries.size() * (part + 1) / parts;
    fill(entries.subspan(begin, end - begin), part, task / lines % passes,
         task % lines * kLineSlots);
  });
  parallel_ranges(passes * counts.slots, 2, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      fold(i / counts.slots, i % counts.slots, parts, entries.size() >= kSpillCount, histogram);
    }
  });
  parallel_tasks(counts.two_byte, [&](int64_t i, int) {
    fill_two_byte(entries, tree_.layout.features[counts.features - 1 - i], histogram);
  });
}

void HistogramBuilder::fill(std::span<const Entry> entries, int32_t part, int32_t pass_index,
                            int32_t first_slot) {
  static constexpr auto kAdders = row_adders(std::make_integer_sequence<int, kSlotGroup>());
  const LayoutCounts& counts = tree_.layout.counts;
  const Pass pass = tree_.passes[pass_index];
  const uint32_t bias = uint32_t{kBias} << 16 | (pass.low_is_signed() ? kBias : 0);
  const int32_t end_slot = lesser(first_slot + kLineSlots, counts.slots);
  for (size_t begin = 0; begin < entries.size(); begin += kBlockRows) {
    const Entry* block = &entries[begin];
    const int count = lesser<size_t>(kBlockRows, entries.size() - begin);
    uint64_t addends[kBlockRows];
    for (int i = 0; i < count; ++i) {
      const uint64_t word = (pass_index ? pass.word(block[i].row) : block[i].word) ^ bias;
      addends[i] = uint64_t{1} << kCountShift | word >> 16 << kSumBits | (word & 0xffff);
    }
    for (int32_t slot = first_slot; slot < end_slot; slot += kSlotGroup) {
      kAdders[lesser(kSlotGroup, end_slot - slot) - 1](
          slot_rows_ + slot, counts.row_bytes, block, addends, count,
          &packed_[table_index(part, pass_index, slot)],
          &spills_[table_index(0, pass_index, slot)]);
    }
  }
}

void HistogramBuilder::fold(int32_t pass_index, int32_t slot_index, int32_t parts, bool spilled,
                            Histogram& histogram) {
  const Slot& slot = tree_.layout.slots[slot_index];
  const Pass pass = tree_.passes[pass_index];
  const int64_t cells = tree_.layout.counts.cells;
  int64_t* const sums = &histogram[slot.first_cell];
  int64_t* const lines[3] = {
      sums + pass.plane * cells,
      pass.kind == Pass::kTwoPlanes ? sums + (pass.plane + 1) * cells : nullptr,
      pass_index == 0 ? sums + tree_.planes.size() * cells : nullptr};
  // A slot whose codes are its cells is unpacked straight into the histogram.
  const bool direct = slot.first_recipe < 0;
  int64_t scratch[3][kCodes];
  const auto line = [&](int i) { return direct && lines[i] ? lines[i] : scratch[i]; };
  int64_t *const high = line(0), *const low = line(1), *const count = line(2);
  const int codes = direct ? slot.cells : kCodes;
  Tally* spills = &spills_[table_index(0, pass_index, slot_index)];
  for (int code = 0; spilled && code < codes; ++code) {
    const Tally tally = std::exchange(spills[code], {});
    high[code] = tally.high, low[code] = tally.low, count[code] = tally.count;
  }
  for (int32_t part = 0; part < parts; ++part) {
    drain(&packed_[table_index(part, pass_index, slot_index)], codes, spilled || part, high, low,
          count);
  }
  unbias(codes, -int64_t{pass.low_is_signed()}, pass.kind == Pass::kOneWidePlane, high, low, count);
  for (int i = 0; !direct && i < 3; ++i) {
    if (lines[i])
      follow_recipes(&tree_.layout.recipes[slot.first_recipe], slot.cells, scratch[i], lines[i]);
  }
}

void HistogramBuilder::fill_two_byte(std::span<const Entry> entries, const LaidFeature& laid,
                                     Histogram& histogram) const {
  const int64_t cells = tree_.layout.counts.cells, planes = tree_.planes.size();
  const auto* bins = reinterpret_cast<const uint16_t*>(tree_.setup.info[laid.feature].view.column);
  int64_t* const sums = &histogram[laid.first_cell];
  for (int64_t line = 0; line <= planes; ++line) {
    std::fill_n(sums + line * cells, round_up(laid.bins, kCellGroup), 0);
  }
  for (const Pass& pass : tree_.passes) {
    for (const Entry entry : entries) {
      int64_t* const cell = sums + bins[entry.row];
      const uint32_t word = pass.plane ? pass.word(entry.row) : entry.word;
      pass.emit(Pass::high_half(word), pass.low_half(word),
                [&](int32_t plane, int64_t sum) { cell[plane * cells] += sum; });
      if (pass.plane == 0) ++cell[planes * cells];
    }
  }
}

}  // namespace treemill
