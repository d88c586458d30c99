// Gradients as integers: a few stochastic bits to choose splits, and up to 47 to set leaves.
#pragma once
#include "common/learner/setup.hpp"

namespace treemill {

// Orders like the value's magnitude, as an integer that workers can take the maximum of.
TREEMILL_INLINE int32_t magnitude(float value, bool hessian) {
  return hessian && value < 0 ? INT32_MAX : bit_cast<int32_t>(value) & INT32_MAX;
}

TREEMILL_INLINE bool is_usable(int32_t magnitude) { return magnitude < 0x7f800000; }

// Keeps every scale a normal float, whatever was measured.
TREEMILL_INLINE float largest_value(int32_t magnitude) {
  return is_usable(magnitude) ? greater(bit_cast<float>(magnitude), 0x1p-70f) : 1.f;
}

// A value becomes a 32-bit fixed-point number, whose `shift` low bits are then rounded off.
struct Plane {
  const float* values;
  double step;  // The worth of one unit of a sum.
  float multiplier;
  int16_t shift;
  bool hessian;

  Plane() = default;
  TREEMILL_INLINE Plane(GradientSource source, int32_t magnitude, int32_t bits) {
    const int32_t fraction = source.hessian ? 15 : 16;
    const int32_t levels = (1 << (lesser(bits, 16) - !source.hessian)) - 1;
    values = source.values, hessian = source.hessian;
    shift = bits == 32 ? 0 : fraction;
    // The margin keeps a rounded product within the top level.
    multiplier = float(double(levels) * (1 << fraction) * (1 - 0x1p-22) / largest_value(magnitude));
    step = (1 << shift) / double(multiplier);
  }

  TREEMILL_INLINE int32_t quantized(float value, uint32_t noise16) const {
    return (int32_t(value * multiplier) + int32_t(noise16 >> (16 - shift))) >> shift;
  }

  TREEMILL_INLINE bool is_below_one_step(float value) const {
    return greater(value, -value) * multiplier < float(1 << shift);
  }
};

// gradient_bits="auto" takes 32 bits for a tree if, in any plane, most of the values that are not
// zero would be lost in one 16-bit step. A fixed sample of rows decides.
struct Census {
  static constexpr int32_t kSample = 1024;

  int32_t nonzero, drowned;

  TREEMILL_INLINE bool wants_32_bits() const { return 2 * drowned > nonzero; }

  // The local row that a draw picks, or -1 if there is none on this worker.
  TREEMILL_INLINE static int32_t row(const Setup& setup, TreeId tree, int32_t index) {
    const uint64_t random = draw32(setup.key(Purpose::kCensus, tree), index);
    const int32_t global = setup.total_rows <= kSample ? index : random * setup.total_rows >> 32;
    const int32_t local = global - setup.first_row;
    return local >= 0 && local < setup.rows ? local : -1;
  }
};

// One sweep over the rows sums the two halves of a 32-bit word for each row. They hold two planes,
// or one plane of 32 bits, or an odd plane and a 1 that counts the row.
struct Pass {
  enum Kind : int8_t { kTwoPlanes, kOneWidePlane, kPlaneAndCount, kCountOnly };

  Plane high, low;
  uint64_t key;
  uint32_t first_row;
  int32_t plane;  // That of `high`; `low` is the next.
  Kind kind;

  // The passes that hold planes.
  TREEMILL_INLINE static int32_t count(int32_t planes, int32_t bits) {
    return bits == 32 ? planes : (planes + 1) / 2;
  }

  Pass() = default;
  TREEMILL_INLINE Pass(const Setup& setup, TreeId tree, const Plane* planes, int32_t bits,
                       int32_t index)
      : key(draw(setup.key(Purpose::kRounding, tree), index)),
        first_row(setup.first_row),
        plane(bits == 32 ? index : 2 * index) {
    const int32_t size = setup.splits.size();
    kind = plane >= size       ? kCountOnly
           : bits == 32        ? kOneWidePlane
           : plane + 1 == size ? kPlaneAndCount
                               : kTwoPlanes;
    high = planes[kind == kCountOnly ? 0 : plane];
    low = kind == kTwoPlanes ? planes[plane + 1] : high;
  }

  TREEMILL_INLINE bool low_is_signed() const { return kind == kTwoPlanes && !low.hessian; }

  // The word, given the row's values in `high` and `low`.
  TREEMILL_INLINE uint32_t word(uint32_t row, float first, float second) const {
    const uint32_t noise = draw32(key, first_row + row);
    const uint32_t upper = high.quantized(first, noise & 0xffff);
    const uint32_t lower = kind == kTwoPlanes ? low.quantized(second, noise >> 16) & 0xffff : 1;
    return kind == kOneWidePlane ? upper : upper << 16 | lower;
  }

  TREEMILL_INLINE uint32_t word(uint32_t row) const {
    return word(row, high.values[row], low.values[row]);
  }

  // The high half is always signed: an unsigned hessian is either `low`, or has only 31 bits.
  TREEMILL_INLINE static int32_t high_half(uint32_t word) { return int32_t(word) >> 16; }
  TREEMILL_INLINE int32_t low_half(uint32_t word) const {
    return low_is_signed() ? int32_t(int16_t(word)) : int32_t(word & 0xffff);
  }

  // Calls store(plane, sum) for the planes of this pass, given the sums of the two halves.
  template <class Store>
  TREEMILL_INLINE void emit(int64_t high_sum, int64_t low_sum, const Store& store) const {
    if (kind == kCountOnly) return;
    store(plane, kind == kOneWidePlane ? high_sum * 65536 + low_sum : high_sum);
    if (kind == kTwoPlanes) store(plane + 1, low_sum);
  }
};

// A row of a node, with its word of pass 0 so that deep nodes need not fetch it.
struct alignas(8) Entry {
  uint32_t row, word;
};

// Value gradients are scaled by a power of two, so those near the largest lose no bit.
struct ValuePlane {
  const float* values;
  float multiplier;

  ValuePlane() = default;
  TREEMILL_INLINE ValuePlane(GradientSource source, int32_t magnitude, int32_t total_rows) {
    int32_t bits = 47;
    while (total_rows >> (63 - bits)) --bits;
    const int32_t exponent = (bit_cast<int32_t>(largest_value(magnitude)) >> 23) - 127;
    values = source.values;
    multiplier = bit_cast<float>((bits - 1 - exponent + 127) << 23);
  }

  TREEMILL_INLINE int64_t fixed(uint32_t row) const { return int64_t(values[row] * multiplier); }
  TREEMILL_INLINE double real(int64_t sum) const { return double(sum) / double(multiplier); }
};

}  // namespace treemill
