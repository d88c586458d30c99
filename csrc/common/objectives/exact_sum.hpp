// A sum of doubles as one long fixed-point integer. No order of additions changes it and it needs
// no scale, so workers can add up many rounds' metrics without first agreeing on a maximum.
#pragma once
#include "common/base.hpp"

namespace treemill {

// Limb i counts units of 2^(kLowestExponent + i * kLimbBits). The spare bits hold 2^35 terms.
// The last limb counts the terms that were too large or not numbers.
constexpr int kLimbs = 14, kLimbBits = 28, kLowestExponent = -168;

TREEMILL_INLINE void add_exactly(double term, int64_t* limbs) {
  constexpr uint64_t kHidden = uint64_t{1} << 52, kMask = (1 << kLimbBits) - 1;
  const uint64_t bits = bit_cast<uint64_t>(term);
  uint64_t mantissa = (bits & (kHidden - 1)) | kHidden;
  int position = int(bits >> 52 & 0x7ff) - 1075 - kLowestExponent;
  if (position < -52) return;
  if (position < 0) mantissa >>= -position, position = 0;
  const int limb = position / kLimbBits, shift = position % kLimbBits;
  if (limb + 3 >= kLimbs) {
    ++limbs[kLimbs - 1];
    return;
  }
  const int64_t sign = term < 0 ? -1 : 1;
  const uint64_t upper = mantissa >> (kLimbBits - shift);
  limbs[limb] += sign * int64_t(mantissa << shift & kMask);
  limbs[limb + 1] += sign * int64_t(upper & kMask);
  limbs[limb + 2] += sign * int64_t(upper >> kLimbBits);
}

// Exact sums, side by side in the backend's memory.
struct Ledger {
  Span<int64_t> limbs;

  int64_t* slot(int64_t index) const { return limbs.data + index * kLimbs; }
};

}  // namespace treemill
