#include "common/binning/columns.hpp"

#include "common/atomics.hpp"
#include "common/random.hpp"
#include "portable/loops.hpp"

namespace treemill {
namespace {

// Counts by key. Zero marks a free slot, so that key has the extra slot at the end.
struct CountTable {
  uint64_t* keys;
  int64_t* counts;  // Several copies, or the threads would all wait on a frequent value's count.
  uint32_t* size;
  int64_t capacity, copies;

  TREEMILL_INLINE bool crowded() const { return latest(size) > capacity / 2; }

  // Negative once the table is crowded.
  TREEMILL_INLINE int64_t slot_of(uint64_t key) const {
    if (key == 0) return capacity;
    for (uint64_t probe = mix64(key), tries = 1;; ++probe, ++tries) {
      const int64_t slot = probe & (capacity - 1);
      uint64_t held = peek(keys + slot);
      if (held == key) return slot;
      if ((held == 0 || tries % 8 == 0) && crowded()) return -1;
      if (held == 0 && (held = claim(keys + slot, key)) == 0) increment(size);
      if (held == 0 || held == key) return slot;
    }
  }
};

void fill(CountTable table, BatchView batch) {
  for_each(batch.rows, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    int64_t key;
    if (!batch.columns[0].exact_key(batch.row(index), key)) return;
    const int64_t slot = table.slot_of(key), copy = index >> 10 & (table.copies - 1);
    if (slot >= 0) atomic_add(table.counts + copy * (table.capacity + 1) + slot, 1);
  });
  for_each(table.capacity + 1, [=] TREEMILL_HOST_DEVICE(int64_t slot) {
    for (int64_t copy = 1; copy < table.copies; ++copy) {
      table.counts[slot] += table.counts[copy * (table.capacity + 1) + slot];
    }
  });
}

}  // namespace

ValueCounts count_values(const Batch& batch) {
  for (int64_t capacity = 1 << 11;; capacity *= 16) {
    int64_t copies = 1;
    while (copies * capacity < lesser<int64_t>(batch.view.rows / 16, 1 << 18)) copies *= 2;
    Buffer<uint64_t> keys(capacity + 1);
    Buffer<int64_t> counts(copies * (capacity + 1));
    const Buffer<uint32_t> size(std::vector<uint32_t>{0});
    keys.zero();
    counts.zero();
    fill({keys.data(), counts.data(), size.data(), capacity, copies}, batch.view);
    if (size.download(1)[0] > capacity / 2) continue;
    const std::vector<uint64_t> held = keys.download(capacity + 1);
    const std::vector<int64_t> totals = counts.download(capacity + 1);
    ValueCounts result;
    for (int64_t slot = 0; slot <= capacity; ++slot) {
      if (totals[slot] == 0) continue;
      result.keys.push_back(held[slot]);
      result.counts.push_back(totals[slot]);
    }
    return result;
  }
}

void take_values(Span<const float> values, int64_t lines, Span<const int64_t> order,
                 Span<float> taken) {
  const int64_t rows = values.size / lines;
  for_each(order.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    for (int64_t line = 0; line < lines; ++line) {
      taken[line * order.size + index] = values[line * rows + order[index]];
    }
  });
}

void hold_out(Span<const int64_t> numbers, int64_t first, double fraction, uint64_t seed,
              Span<bool> flags) {
  const uint64_t key = stream_key(seed, Purpose::kValidSplit), bound = fraction * 0x1p53;
  for_each(flags.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    flags[index] = draw(key, numbers.empty() ? first + index : numbers[index]) >> 11 < bound;
  });
}

}  // namespace treemill
