// Path-dependent SHAP values by quadrature: the one walk of a tree that both backends call.
//
// Let each column be known with chance t. A split on a known column follows the row, and one on an
// unknown column divides as the training rows did. A column's SHAP value is the derivative of the
// expected score by its own chance, integrated over t from 0 to 1. That is a polynomial, so
// Gauss-Legendre points give it exactly: half as many as a path has distinct columns.
//
// At a split, let z be the share of training rows that earlier splits on its column let through,
// and F = z (1 - t) + t. With r the share that takes the first child,
//
//   pull          1 - r if the row takes the first child, and -r if it takes the second; but 0 if
//                 it left the path at one of those earlier splits
//   chance        r + pull * t / F, of going on to the first child
//   contribution  pull * z / F^2 * (the chance of reaching the split)
//                      * (the first child's expected value - the second's)
//
// The quotients are tables, so a row needs only multiplies and adds. Every row takes the same steps
// through a tree, which suits both vector units and warps. Contributions are summed as integers.
#pragma once
#include "common/base.hpp"

namespace treemill {

// A pass over a tree takes so many points at once. A tree that needs more takes several passes.
constexpr int kFewestPoints = 3, kMostPoints = 5;

// A split, whose first child is the taller. A way is 1 for that child, -1 for the second, and 0 for
// a row that has left the path on this column. While a walk is below a split, it keeps a frame of
// words for it: the way, the chances of reaching it, and then the first child's expected values.
struct alignas(16) Fork {
  float threshold;  // For a set of categories, a bound above its codes.
  int32_t column;
  uint32_t set;  // The set's first word, or 0.
  float first_share, second_share;
  int32_t frame;
  int32_t prior_frame;  // Of the nearest split above on the same column.
  int8_t prior_way;     // From that split to this one, or 0 if there is none.
  int8_t left_way;
  bool missing_left;
};

// A step is a fork's number within its tree, times kMoves, plus one of these.
enum Move : uint32_t {
  kOpen,       // Test the row, and go down to the first child.
  kTurn,       // Come back from the first child, and go down to the second.
  kCloseBoth,  // Come back from the second child.
  kCloseOne,   // Come back from the first child, beside which is a leaf.
  kTwig,       // Test the row at a fork of two leaves.
  kMoves = 8
};

struct alignas(8) PointFactors {
  float known;   // t / F
  float weight;  // z / F^2, times the point's weight
};

// For interactions: another column on the path to a fork, and the last split on it.
struct alignas(16) Partner {
  int32_t frame;
  float way;
  int32_t edge;  // Twice that fork's number, plus 1 for its second child.
  int32_t cell;
};

struct ShapPass {
  int64_t first_step, first_fork;
  int64_t first_factor;  // Its factors are [fork][point], and its slopes [edge][point].
  int32_t steps, points;
  int32_t output;                  // The first, for vector leaves.
  float stray_slope[kMostPoints];  // -1 / (1 - t): the slope for a row that has left the path.
};

// A column that counts towards a feature, wholly or by half.
struct Credit {
  int32_t column, halves;
};

// Each row and output has `cells` sums: one for each column, and then for each pair if wanted.
struct ShapForest {
  const ShapPass* passes;
  const uint32_t* steps;  // Two spare ones follow each tree's, so that a walk may read ahead.
  const Fork* forks;
  const float* leaves;  // [fork][child][width], less the tree's mean and in the output's unit.
  const PointFactors* factors;
  const uint32_t* sets;
  const int64_t* partner_starts;  // For each fork. Null without interactions.
  const Partner* partners;
  const float* slopes;           // (1 - z) / F after an edge: the derivative of log F.
  const int32_t* credit_starts;  // For each feature.
  const Credit* credits;
  const double* units;  // For each output, what 1 in a sum stands for.
  int32_t columns, features, outputs, width, cells, frame_words;

  TREEMILL_INLINE int64_t results_per_row() const {
    return int64_t{outputs} * (features + 1) * (partner_starts ? features + 1 : 1);
  }
};

TREEMILL_INLINE int32_t pair_cell(int32_t columns, int32_t one, int32_t other) {
  const int64_t high = greater(one, other);
  return int32_t(columns + high * (high - 1) / 2 + lesser(one, other));
}

// Takes Rows::kLanes rows through one pass, for one value of its leaves. `Rows` gives
//
//   column(c), word(w)   a column's values, and a word of the frames, for each lane
//   add(cell, terms)     rounds each lane's term to the nearest integer, and adds it to its sum
template <int kPoints, class Rows>
class ShapWalk {
 public:
  TREEMILL_INLINE ShapWalk(const ShapForest& forest, const ShapPass& pass, int32_t value,
                           const Rows& rows)
      : forest_(forest), pass_(pass), value_(value), rows_(rows) {}

  TREEMILL_INLINE void run() {
    const uint32_t* steps = forest_.steps + pass_.first_step;
    const Fork* forks = forest_.forks + pass_.first_fork;
    const PointFactors* factors = forest_.factors + pass_.first_factor;
    const int32_t count = pass_.steps;
    for (int q = 0; q < kPoints; ++q) fill(carried_[q], 1);
    // Reading ahead takes two loads out of each step's chain of waits.
    uint32_t step = steps[0], next_step = steps[1];
    Fork next = forks[step / kMoves];
    for (int32_t i = 0; i < count; ++i) {
      const Fork fork = next;
      const uint32_t move = step % kMoves, number = step / kMoves;
      step = next_step;
      next = forks[step / kMoves];
      next_step = steps[i + 2];
      for (int q = 0; q < kPoints; ++q) factors_[q] = factors[int64_t{number} * kPoints + q];
      take(fork, number, move);
    }
  }

 private:
  static constexpr int kLanes = Rows::kLanes;
  using Lanes = float[kLanes];
  using Points = Lanes[kPoints];

  TREEMILL_INLINE void take(const Fork& fork, uint32_t number, uint32_t move) {
    const int32_t reach_word = fork.frame + 1, first_word = reach_word + kPoints;
    const int64_t leaf = (pass_.first_fork + number) * 2 * forest_.width + value_;
    Points reach, first, second;
    if (move == kOpen) {
      test(fork);
      copy(rows_.word(fork.frame), way_);
      store(reach_word, carried_);
      descend(carried_, fork.first_share, 1);
    } else if (move == kTurn) {
      recall(fork);
      store(first_word, carried_);
      load(reach, reach_word);
      descend(reach, fork.second_share, -1);
    } else if (move == kTwig) {
      spread(first, forest_.leaves[leaf]);
      spread(second, forest_.leaves[leaf + forest_.width]);
      test(fork);
      close(fork, number, carried_, first, second);
    } else if (move == kCloseOne) {
      spread(second, forest_.leaves[leaf + forest_.width]);
      recall(fork);
      load(reach, reach_word);
      close(fork, number, reach, carried_, second);
    } else {
      recall(fork);
      load(reach, reach_word);
      load(first, first_word);
      close(fork, number, reach, first, carried_);
    }
  }

  TREEMILL_INLINE void test(const Fork& fork) {
    const float* x = rows_.column(fork.column);
    const float left = fork.left_way, prior_way = fork.prior_way, threshold = fork.threshold;
    if (fork.set) {
      for (int i = 0; i < kLanes; ++i) {
        const bool listed = (x[i] >= 0) & (x[i] < threshold);
        const uint32_t code = int32_t(listed ? x[i] : 0.f);
        const uint32_t member = forest_.sets[fork.set + code / 32] >> code % 32 & listed;
        way_[i] = float(2 * int32_t(member) - 1) * left;
      }
    } else {
      const float missing = fork.missing_left ? left : -left;
      for (int i = 0; i < kLanes; ++i) {
        const float present = x[i] <= threshold ? left : -left;
        way_[i] = x[i] == x[i] ? present : missing;
      }
    }
    if (fork.prior_way) {
      const float* prior = rows_.word(fork.prior_frame);
      for (int i = 0; i < kLanes; ++i) way_[i] = prior[i] == prior_way ? way_[i] : 0.f;
    }
    set_pull(fork);
  }

  TREEMILL_INLINE void recall(const Fork& fork) {
    copy(way_, rows_.word(fork.frame));
    set_pull(fork);
  }

  TREEMILL_INLINE void set_pull(const Fork& fork) {
    const float first = fork.first_share, second = fork.second_share;
    for (int i = 0; i < kLanes; ++i) pull_[i] = way_[i] * (way_[i] > 0 ? second : first);
  }

  // Leaves the chances of reaching a child in `carried_`.
  TREEMILL_INLINE void descend(const Points& reach, float share, float way) {
    for (int q = 0; q < kPoints; ++q) {
      const float known = way * factors_[q].known;
      for (int i = 0; i < kLanes; ++i) carried_[q][i] = reach[q][i] * (share + known * pull_[i]);
    }
  }

  // Adds the fork's contribution, and leaves its expected values in `carried_`.
  TREEMILL_INLINE void close(const Fork& fork, uint32_t number, const Points& reach,
                             const Points& first, const Points& second) {
    Points terms;
    Lanes total{};
    for (int q = 0; q < kPoints; ++q) {
      const PointFactors at = factors_[q];
      for (int i = 0; i < kLanes; ++i) {
        const float gap = first[q][i] - second[q][i];
        terms[q][i] = reach[q][i] * at.weight * gap;
        total[i] = q ? total[i] + terms[q][i] : terms[q][i];
        carried_[q][i] = second[q][i] + gap * (fork.first_share + at.known * pull_[i]);
      }
    }
    for (int i = 0; i < kLanes; ++i) total[i] *= pull_[i];
    rows_.add(fork.column, total);
    if (forest_.partner_starts) add_pairs(pass_.first_fork + number, terms);
  }

  // A second derivative, by a column above, multiplies each point's term by that column's slope.
  TREEMILL_INLINE void add_pairs(int64_t fork, const Points& terms) {
    const float* slopes = forest_.slopes + 2 * pass_.first_factor;
    const int64_t end = forest_.partner_starts[fork + 1];
    Lanes stray, total;
    weigh(stray, terms, pass_.stray_slope);
    for (int64_t at = forest_.partner_starts[fork]; at < end; ++at) {
      const Partner partner = forest_.partners[at];
      const float* way = rows_.word(partner.frame);
      weigh(total, terms, slopes + int64_t{partner.edge} * kPoints);
      for (int i = 0; i < kLanes; ++i) {
        total[i] = pull_[i] * (way[i] == partner.way ? total[i] : stray[i]);
      }
      rows_.add(partner.cell, total);
    }
  }

  static TREEMILL_INLINE void weigh(Lanes& total, const Points& terms, const float* slopes) {
    for (int i = 0; i < kLanes; ++i) total[i] = terms[0][i] * slopes[0];
    for (int q = 1; q < kPoints; ++q) {
      for (int i = 0; i < kLanes; ++i) total[i] += terms[q][i] * slopes[q];
    }
  }

  TREEMILL_INLINE void store(int32_t word, const Points& from) const {
    for (int q = 0; q < kPoints; ++q) copy(rows_.word(word + q), from[q]);
  }
  TREEMILL_INLINE void load(Points& to, int32_t word) const {
    for (int q = 0; q < kPoints; ++q) copy(to[q], rows_.word(word + q));
  }
  static TREEMILL_INLINE void spread(Points& to, float value) {
    for (int q = 0; q < kPoints; ++q) fill(to[q], value);
  }
  static TREEMILL_INLINE void fill(Lanes& to, float value) {
    for (int i = 0; i < kLanes; ++i) to[i] = value;
  }
  static TREEMILL_INLINE void copy(float* __restrict to, const float* __restrict from) {
    for (int i = 0; i < kLanes; ++i) to[i] = from[i];
  }

  const ShapForest& forest_;
  const ShapPass& pass_;
  const int32_t value_;
  const Rows& rows_;
  PointFactors factors_[kPoints];
  Points carried_;  // On the way down the chances of reaching a node, and up its expected values.
  Lanes way_, pull_;
};

template <class Rows>
TREEMILL_INLINE void walk_pass(const ShapForest& forest, const ShapPass& pass, int32_t value,
                               const Rows& rows) {
  static_assert(kFewestPoints == 3 && kMostPoints == 5);
  if (pass.points == 3) return ShapWalk<3, Rows>(forest, pass, value, rows).run();
  if (pass.points == 4) return ShapWalk<4, Rows>(forest, pass, value, rows).run();
  ShapWalk<5, Rows>(forest, pass, value, rows).run();
}

}  // namespace treemill
