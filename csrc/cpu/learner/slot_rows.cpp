#include "cpu/learner/slot_rows.hpp"

#include "common/threads.hpp"

namespace treemill {
namespace {

constexpr int kRows = kRowPadding;
using Bytes = uint8_t __attribute__((vector_size(kSlotGroup)));

// Four rows to a word: a slot's codes stay below 256, so no byte carries into the next.
TREEMILL_INLINE void add_digit(const Digit& digit, int64_t first_row, uint32_t* __restrict words) {
  const uint8_t* from = digit.column + first_row * digit.bits / 8;
  const uint32_t weight = digit.weight;
  const auto add = [&](const auto* packed, auto spread) {
    for (int i = 0; i < kRows / 4; ++i) words[i] += spread(packed[i]) * weight;
  };
  if (digit.bits == 8) {
    add(reinterpret_cast<const uint32_t*>(from), [](uint32_t x) { return x; });
  } else if (digit.bits == 4) {
    add(reinterpret_cast<const uint16_t*>(from), [](uint32_t x) { return spread_codes(x, 4); });
  } else {
    add(from, [](uint32_t x) { return spread_codes(x, 2); });
  }
}

// Four perfect shuffles transpose 16 x 16 bytes.
TREEMILL_INLINE void transpose(Bytes (&lines)[kSlotGroup]) {
  for (int round = 0; round < 4; ++round) {
    Bytes mixed[kSlotGroup];
    for (int i = 0; i < kSlotGroup / 2; ++i) {
      const Bytes a = lines[i], b = lines[i + kSlotGroup / 2];
      mixed[2 * i] = Bytes{a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3],
                           a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
      mixed[2 * i + 1] = Bytes{a[8],  b[8],  a[9],  b[9],  a[10], b[10], a[11], b[11],
                               a[12], b[12], a[13], b[13], a[14], b[14], a[15], b[15]};
    }
    memcpy(lines, mixed, sizeof mixed);
  }
}

TREEMILL_VECTORIZED void fill_block(const Layout& layout, int64_t first_row, uint8_t* slot_rows) {
  const int64_t stride = layout.counts.row_bytes;
  for (int32_t group = 0; group < layout.counts.slots; group += kSlotGroup) {
    alignas(64) uint32_t words[kSlotGroup][kRows / 4] = {};
    for (int32_t i = 0; i < lesser(kSlotGroup, layout.counts.slots - group); ++i) {
      const Slot& slot = layout.slots[group + i];
      for (int32_t digit = 0; digit < slot.digits; ++digit) {
        add_digit(layout.digits[slot.first_digit + digit], first_row, words[i]);
      }
    }
    for (int row = 0; row < kRows; row += kSlotGroup) {
      Bytes lines[kSlotGroup];
      for (int i = 0; i < kSlotGroup; ++i) memcpy(&lines[i], &words[i][row / 4], sizeof(Bytes));
      transpose(lines);
      for (int i = 0; i < kSlotGroup; ++i) {
        memcpy(slot_rows + (first_row + row + i) * stride + group, &lines[i], sizeof(Bytes));
      }
    }
  }
}

}  // namespace

void fill_slot_rows(const Layout& layout, int64_t rows, uint8_t* slot_rows) {
  parallel_ranges(rows, kRows, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; row += kRows) fill_block(layout, row, slot_rows);
  });
}

}  // namespace treemill
