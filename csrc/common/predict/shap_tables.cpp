#include "common/predict/shap_tables.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "common/predict/quadrature.hpp"

namespace treemill {
namespace {

// An output's trees together span this many bits of its sums. A term must stay below 2^51.
constexpr int kSpanBits = 44;

class TableMaker {
 public:
  TableMaker(const ForestArrays& forest, int32_t columns, int32_t outputs, bool interactions)
      : forest_(forest), outputs_(outputs), interactions_(interactions), last_edges_(columns) {}

  ShapTables make() && {
    const int64_t trees = forest_.tree_starts.size() - 1;
    const int64_t forks = (forest_.tree_starts.back() - trees) / 2;
    made_.forks.reserve(forks);
    made_.leaves.reserve(2 * forks * forest_.width);
    if (interactions_) made_.partner_starts.push_back(0);
    choose_units(trees);
    for (int64_t tree = 0; tree < trees; ++tree) add_tree(tree);
    return std::move(made_);
  }

 private:
  // The last edge on the path that tests some column. `way` is 0 if there is none.
  struct Edge {
    int32_t frame = 0, number = 0;
    int8_t way = 0;
    double share = 1;  // Of the training rows, through all such edges.
  };

  // A split on the path, which has been left for `done` of its children.
  struct Visit {
    int32_t node, number, frame;
    int done;
    Edge prior;
  };

  int32_t first_output(int64_t tree) const { return tree * forest_.width % outputs_; }
  bool is_leaf(int32_t node) const { return forest_.feature[root_ + node] < 0; }
  const float* value(int32_t node) const { return forest_.value + (root_ + node) * forest_.width; }

  // The taller comes first, so that frames are short while the walk is deep.
  std::array<int32_t, 2> children(int32_t node) const {
    const int32_t left = node + 1, right = forest_.right[root_ + node];
    if (heights_[left] < heights_[right]) return {right, left};
    return {left, right};
  }

  // A split that no training row reached divides evenly.
  double share(int32_t child, int32_t sibling) const {
    const double own = forest_.count[root_ + child], both = own + forest_.count[root_ + sibling];
    return both > 0 ? own / both : 0.5;
  }

  void choose_units(int64_t trees) {
    std::vector<double> spans(outputs_);
    for (int64_t tree = 0; tree < trees; ++tree) {
      root_ = forest_.tree_starts[tree];
      for (int32_t k = 0; k < forest_.width; ++k) {
        float low = INFINITY, high = -INFINITY;
        for (int32_t node = 0; root_ + node < forest_.tree_starts[tree + 1]; ++node) {
          if (!is_leaf(node)) continue;
          low = lesser(low, value(node)[k]);
          high = greater(high, value(node)[k]);
        }
        spans[first_output(tree) + k] += double{high} - low;
      }
    }
    for (const double span : spans) {
      made_.units.push_back(span > 0 ? std::ldexp(1.0, std::ilogb(span) + 1 - kSpanBits) : 1);
    }
  }

  void add_tree(int64_t tree) {
    root_ = forest_.tree_starts[tree];
    output_ = first_output(tree);
    measure(forest_.tree_starts[tree + 1] - root_);
    if (!is_leaf(0)) {
      const int32_t needed = ceil_div(most_columns_on_a_path(), 2);
      const int32_t passes = ceil_div(needed, kMostPoints);
      points_ = greater<int32_t>(kFewestPoints, ceil_div(needed, passes));
      const int64_t first_step = made_.steps.size(), first_fork = made_.forks.size();
      add_steps();
      add_passes(passes, first_step, first_fork);
      made_.steps.insert(made_.steps.end(), 2, 0);
    }
    made_.pass_starts.push_back(made_.passes.size());
  }

  // Finds each node's height and the tree's means. Parents come before their children.
  void measure(int32_t nodes) {
    heights_.assign(nodes, 0);
    for (int32_t node = nodes - 1; node >= 0; --node) {
      if (!is_leaf(node)) heights_[node] = 1 + heights_[children(node)[0]];
    }
    std::vector<double> reach(nodes, 1), means(forest_.width);
    for (int32_t node = 0; node < nodes; ++node) {
      if (is_leaf(node)) {
        for (int32_t k = 0; k < forest_.width; ++k) means[k] += reach[node] * value(node)[k];
        continue;
      }
      const auto [first, second] = children(node);
      reach[first] = reach[node] * share(first, second);
      reach[second] = reach[node] * share(second, first);
    }
    made_.means.insert(made_.means.end(), means.begin(), means.end());
  }

  int32_t most_columns_on_a_path() {
    uses_.resize(last_edges_.size());
    int32_t distinct = 0, most = 0;
    for (std::vector<int32_t> pending{0}; !pending.empty();) {
      const int32_t node = pending.back();  // Its complement stands for leaving it.
      pending.pop_back();
      if (node < 0) {
        distinct -= --uses_[forest_.feature[root_ + ~node]] == 0;
      } else if (!is_leaf(node)) {
        most = greater(most, distinct += uses_[forest_.feature[root_ + node]]++ == 0);
        pending.insert(pending.end(), {~node, node + 1, forest_.right[root_ + node]});
      }
    }
    return most;
  }

  void add_steps() {
    shares_.clear();
    std::vector<Visit> path{add_fork(0, 0)};
    while (!path.empty()) {
      const Visit at = path.back();
      const auto child = children(at.node);
      const int32_t column = forest_.feature[root_ + at.node];
      const int splits = !is_leaf(child[0]) + !is_leaf(child[1]);
      if (at.done == splits) {
        made_.steps.push_back(at.number * kMoves +
                              std::array{kTwig, kCloseOne, kCloseBoth}[splits]);
        if (splits && !at.prior.way) path_columns_.pop_back();
        last_edges_[column] = at.prior;
        path.pop_back();
        continue;
      }
      made_.steps.push_back(at.number * kMoves + (at.done ? kTurn : kOpen));
      if (!at.done && !at.prior.way) path_columns_.push_back(column);
      last_edges_[column] = {at.frame, 2 * at.number + at.done, int8_t(at.done ? -1 : 1),
                             shares_[at.number][1 + at.done]};
      const int32_t frame_end = at.frame + 1 + (1 + at.done) * points_;
      made_.frame_words = greater(made_.frame_words, frame_end);
      ++path.back().done;
      path.push_back(add_fork(child[at.done], frame_end));
    }
  }

  Visit add_fork(int32_t node, int32_t frame) {
    const int32_t column = forest_.feature[root_ + node];
    const auto [first, second] = children(node);
    const double first_share = share(first, second), second_share = share(second, first);
    const Edge prior = last_edges_[column];
    made_.forks.push_back({.threshold = forest_.threshold[root_ + node],
                           .column = column,
                           .set = 0,
                           .first_share = float(first_share),
                           .second_share = float(second_share),
                           .frame = frame,
                           .prior_frame = prior.frame,
                           .prior_way = prior.way,
                           .left_way = int8_t(first == node + 1 ? 1 : -1),
                           .missing_left = forest_.missing_left[root_ + node]});
    add_set(node, made_.forks.back());
    add_leaf(first);
    add_leaf(second);
    if (interactions_) add_partners(column);
    shares_.push_back({prior.share, prior.share * first_share, prior.share * second_share});
    return {node, int32_t(shares_.size()) - 1, frame, 0, prior};
  }

  void add_set(int32_t node, Fork& fork) {
    const int32_t* codes = forest_.categories + forest_.category_starts[root_ + node];
    const int32_t* end = forest_.categories + forest_.category_starts[root_ + node + 1];
    if (codes == end) return;
    fork.set = made_.sets.size();
    fork.threshold = end[-1] + 1;
    made_.sets.resize(fork.set + end[-1] / 32 + 1);
    std::for_each(codes, end, [&](int32_t c) { made_.sets[fork.set + c / 32] |= 1u << c % 32; });
  }

  // Only differences between leaves matter, and without the mean they keep more digits.
  void add_leaf(int32_t node) {
    const double* means = made_.means.data() + made_.means.size() - forest_.width;
    for (int32_t k = 0; k < forest_.width; ++k) {
      const double centred = is_leaf(node) ? value(node)[k] - means[k] : 0;
      made_.leaves.push_back(centred / made_.units[output_ + k]);
    }
  }

  void add_partners(int32_t column) {
    for (const int32_t other : path_columns_) {
      if (other == column) continue;
      const Edge& edge = last_edges_[other];
      const int32_t cell = pair_cell(last_edges_.size(), column, other);
      made_.partners.push_back({edge.frame, float(edge.way), edge.number, cell});
    }
    made_.partner_starts.push_back(made_.partners.size());
  }

  void add_passes(int32_t passes, int64_t first_step, int64_t first_fork) {
    std::vector<QuadraturePoint>& rule = rules_[passes * points_];
    if (rule.empty()) rule = gauss_legendre(passes * points_);
    for (int32_t number = 0; number < passes; ++number) {
      const QuadraturePoint* points = rule.data() + number * points_;
      ShapPass pass{.first_step = first_step,
                    .first_fork = first_fork,
                    .first_factor = int64_t(made_.factors.size()),
                    .steps = int32_t(made_.steps.size() - first_step),
                    .points = points_,
                    .output = output_,
                    .stray_slope = {}};
      for (int q = 0; q < points_; ++q) pass.stray_slope[q] = -1 / (1 - points[q].at);
      made_.passes.push_back(pass);
      for (const auto& shares : shares_) add_factors(shares, points);
    }
  }

  void add_factors(const std::array<double, 3>& shares, const QuadraturePoint* points) {
    const auto inverse = [&](double z, int q) { return 1 / (z + (1 - z) * points[q].at); };
    for (int q = 0; q < points_; ++q) {
      const double z = shares[0], by = inverse(z, q);
      made_.factors.push_back({float(points[q].at * by), float(points[q].weight * z * by * by)});
    }
    for (int child = 1; interactions_ && child <= 2; ++child) {
      const double z = shares[child];
      for (int q = 0; q < points_; ++q) made_.slopes.push_back((1 - z) * inverse(z, q));
    }
  }

  const ForestArrays& forest_;
  const int32_t outputs_;
  const bool interactions_;
  ShapTables made_;
  std::map<int32_t, std::vector<QuadraturePoint>> rules_;

  // Of the tree in hand, whose nodes are counted from its root.
  int64_t root_ = 0;
  int32_t output_ = 0, points_ = 0;
  std::vector<int32_t> heights_;
  std::vector<std::array<double, 3>> shares_;  // Each fork's z: above it, and at each child.

  // Of the path in hand.
  std::vector<Edge> last_edges_;  // For each column.
  std::vector<int32_t> uses_;     // For each column.
  std::vector<int32_t> path_columns_;
};

}  // namespace

ShapTables make_shap_tables(const ForestArrays& forest, int32_t columns, int32_t outputs,
                            bool interactions) {
  return TableMaker(forest, columns, outputs, interactions).make();
}

}  // namespace treemill
