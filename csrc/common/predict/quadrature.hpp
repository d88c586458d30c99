// Gauss-Legendre rules on [0, 1], from basic operations alone, so that every host finds the same.
#pragma once
#include <numbers>
#include <vector>

namespace treemill {

struct QuadraturePoint {
  double at, weight;
};

// The rule that is exact for polynomials of degree below 2 * count.
inline std::vector<QuadraturePoint> gauss_legendre(int count) {
  std::vector<QuadraturePoint> rule;
  for (int root = 0; root < count; ++root) {
    const double angle = std::numbers::pi * (root + 0.75) / (count + 0.5);
    double x = 1, slope = 0;  // Newton's method starts at the angle's cosine.
    for (int n = 30; n > 0; n -= 2) x = 1 - x * angle * angle / (n * (n - 1));
    for (int turn = 0; turn < 8; ++turn) {
      double value = x, before = 1;
      for (int n = 2; n <= count; ++n) {
        const double next = ((2 * n - 1) * x * value - (n - 1) * before) / n;
        before = value;
        value = next;
      }
      slope = count * (x * value - before) / (x * x - 1);
      x -= value / slope;
    }
    rule.push_back({(1 - x) / 2, 1 / ((1 - x * x) * slope * slope)});
  }
  return rule;
}

}  // namespace treemill
