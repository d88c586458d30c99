// exp and log from IEEE basic operations, so that both devices return the same bits.
#pragma once
#include "common/base.hpp"

namespace treemill {

// Within 2 ulp. The argument is held to [-87, 88], where the result is a normal number.
TREEMILL_INLINE float exact_exp(float x) {
  constexpr float kRounder =
      12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits.
  x = clamped(x, -87.f, 88.f);
  const float shifted = x * 1.44269504f + kRounder;
  const float k = shifted - kRounder;
  const float r = (x - k * 0.693145752f) - k * 1.42860682e-6f;
  float series = 1.f / 5040;
  series = series * r + 1.f / 720;
  series = series * r + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  const float power = bit_cast<float>((bit_cast<uint32_t>(shifted) + 127) << 23);
  return (1.f + (r + r * r * series)) * power;
}

// To a relative 1e-15. The argument is held to [-700, 700].
TREEMILL_INLINE double precise_exp(double x) {
  constexpr double kRounder = 0x1.8p52;
  x = clamped(x, -700., 700.);
  const double shifted = x * 1.4426950408889634 + kRounder, k = shifted - kRounder;
  const double r = (x - k * 0x1.62e42fp-1) - k * 0x1.df473de6af279p-26;  // log 2, in two parts
  double series = 1;
  for (int n = 13; n > 0; --n) series = 1 + series * r * (1. / n);
  return series * bit_cast<double>((bit_cast<uint64_t>(shifted) + 1023) << 52);
}

// For positive normal numbers, to a relative 1e-15.
TREEMILL_INLINE double exact_log(double x) {
  constexpr uint64_t kSqrtHalf = 0x3fe6a09e667f3bcd;
  const int64_t exponent = int64_t(bit_cast<uint64_t>(x) - kSqrtHalf) >> 52;
  const double m = bit_cast<double>(bit_cast<uint64_t>(x) - (uint64_t(exponent) << 52));
  const double s = (m - 1) / (m + 1), square = s * s;
  double series = 0;
  for (int odd = 19; odd >= 3; odd -= 2) series = (series + 1. / odd) * square;
  return double(int32_t(exponent)) * 0.6931471805599453 + 2 * (s + s * series);
}

TREEMILL_INLINE float sigmoid(float x) { return 1.f / (1.f + exact_exp(-x)); }

TREEMILL_INLINE float magnitude(float x) {
  return bit_cast<float>(bit_cast<uint32_t>(x) << 1 >> 1);
}

// Integers that sort as their floats do. Both zeros get the same one.
TREEMILL_INLINE uint32_t sortable_bits(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x + 0.f);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

TREEMILL_INLINE float from_sortable_bits(uint32_t bits) {
  return bit_cast<float>(bits >> 31 ? bits ^ 1u << 31 : ~bits);
}

}  // namespace treemill
