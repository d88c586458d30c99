#include "common/predict/predictor.hpp"

#include <algorithm>
#include <cmath>

namespace treemill {
namespace {

class ForestPacker {
 public:
  explicit ForestPacker(const ForestArrays& forest) : forest_(forest) {
    if (forest.tree_starts.back() > INT32_MAX / 8) {
      throw ConfigError("A model of over 268 million nodes cannot predict; train fewer rounds.");
    }
    nodes.reserve(forest.tree_starts.back());
    values.reserve(forest.tree_starts.back() * forest.width);
    for (size_t tree = 0; tree + 1 < forest.tree_starts.size(); ++tree) {
      add_tree(forest.tree_starts[tree], forest.tree_starts[tree + 1]);
    }
  }

  std::vector<PackedTree> trees;
  std::vector<PackedNode> nodes;
  std::vector<float> values;
  std::vector<uint32_t> sets{0};

 private:
  struct Pending {
    int64_t node;
    int32_t depth;
    uint32_t first_leaf;
  };

  void add_tree(int64_t begin, int64_t end) {
    const uint32_t root = nodes.size();
    std::vector<Pending> queue{{begin, 0, 0}};
    queue.reserve(end - begin);
    for (uint32_t next = 0; next < queue.size(); ++next) {
      const auto [node, depth, first_leaf] = queue[next];
      const float* value = forest_.value + node * forest_.width;
      values.insert(values.end(), value, value + forest_.width);
      if (forest_.feature[node] < 0) {
        nodes.push_back({NAN, first_leaf, 0, root + next});
        continue;
      }
      nodes.push_back(test_of(node, root + queue.size()));
      const int64_t right = begin + forest_.right[node];
      Pending children[] = {{node + 1, depth + 1, first_leaf},
                            {right, depth + 1, first_leaf + uint32_t(right - node) / 2}};
      if (!forest_.missing_left[node]) std::swap(children[0], children[1]);
      queue.insert(queue.end(), children, children + 2);
    }
    trees.push_back({root, queue.back().depth});
  }

  // Rows pass the test if they take the side that missing values do not.
  PackedNode test_of(int64_t node, uint32_t first) {
    const int32_t feature = forest_.feature[node];
    const int32_t* codes = forest_.categories + forest_.category_starts[node];
    const int32_t* codes_end = forest_.categories + forest_.category_starts[node + 1];
    if (codes != codes_end) {
      const uint32_t word = sets.size();
      sets.resize(word + codes_end[-1] / 32 + 1);
      std::for_each(codes, codes_end, [&](int32_t c) { sets[word + c / 32] |= 1u << c % 32; });
      return {float(codes_end[-1] + 1), word, ~feature, first};
    }
    const float threshold = forest_.threshold[node];
    if (!forest_.missing_left[node]) return {-threshold, 1u << 31, feature, first};
    const float above = std::isnan(threshold) ? -INFINITY : std::nextafter(threshold, INFINITY);
    return {above, 0, feature, first};
  }

  const ForestArrays& forest_;
};

}  // namespace

Predictor::Predictor(const ForestArrays& forest, const std::vector<float>& base_scores,
                     int32_t features)
    : base_scores_(base_scores) {
  const ForestPacker packed(forest);
  trees_ = Buffer(packed.trees);
  nodes_ = Buffer(packed.nodes);
  values_ = Buffer(packed.values);
  sets_ = Buffer(packed.sets);
  view_ = {.trees = trees_.data(),
           .nodes = nodes_.data(),
           .values = values_.data(),
           .sets = sets_.data(),
           .base_scores = base_scores_.data(),
           .features = features,
           .outputs = int32_t(base_scores.size()),
           .width = forest.width,
           .categorical = packed.sets.size() > 1};
}

PredictionJob Predictor::checked_job(Span<const float> matrix, int32_t first_tree,
                                     int32_t last_tree, int64_t results,
                                     int64_t results_per_row) const {
  const int64_t rows = matrix.size / view_.features;
  if (rows * view_.features != matrix.size || rows * results_per_row != results || first_tree < 0 ||
      first_tree > last_tree || last_tree > trees_.size()) {
    throw std::invalid_argument("the matrix, the trees and the result do not fit the forest");
  }
  return {matrix.data, rows, first_tree, last_tree, nullptr, nullptr};
}

void Predictor::score(Span<const float> matrix, int32_t first_tree, int32_t last_tree,
                      Span<float> scores) const {
  PredictionJob job = checked_job(matrix, first_tree, last_tree, scores.size, view_.outputs);
  job.scores = scores.data;
  if (!scores.empty()) run_prediction(view_, job);
}

void Predictor::locate(Span<const float> matrix, int32_t first_tree, int32_t last_tree,
                       Span<int32_t> leaves) const {
  PredictionJob job =
      checked_job(matrix, first_tree, last_tree, leaves.size, last_tree - first_tree);
  job.leaves = leaves.data;
  if (!leaves.empty()) run_prediction(view_, job);
}

}  // namespace treemill
