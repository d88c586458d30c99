#include "common/predict/explainer.hpp"

#include "common/predict/shap_tables.hpp"

namespace treemill {
namespace {

constexpr int64_t kMostPairedColumns = 65535;  // Their cells are numbered in 31 bits.

}  // namespace

Explainer::Explainer(const ForestArrays& forest, const std::vector<float>& base_scores,
                     const std::vector<std::vector<int32_t>>& owners, int32_t features,
                     bool interactions)
    : base_scores_(base_scores) {
  const int64_t columns = owners.size();
  if (interactions && columns > kMostPairedColumns) {
    throw ConfigError("Interactions take at most 65,535 columns; explain the model without them.");
  }
  std::vector<std::vector<Credit>> by_feature(features);
  for (int32_t column = 0; column < columns; ++column) {
    for (const int32_t owner : owners[column]) {
      by_feature.at(owner).push_back({column, owners[column].size() == 1 ? 2 : 1});
    }
  }
  std::vector<int32_t> credit_starts{0};
  std::vector<Credit> credits;
  for (const std::vector<Credit>& own : by_feature) {
    credits.insert(credits.end(), own.begin(), own.end());
    credit_starts.push_back(credits.size());
  }

  ShapTables tables = make_shap_tables(forest, columns, base_scores.size(), interactions);
  means_ = std::move(tables.means);
  pass_starts_ = std::move(tables.pass_starts);
  const auto place = [](auto& buffer, const auto& host) { return (buffer = Buffer(host)).data(); };
  view_ = {.passes = place(passes_, tables.passes),
           .steps = place(steps_, tables.steps),
           .forks = place(forks_, tables.forks),
           .leaves = place(leaves_, tables.leaves),
           .factors = place(factors_, tables.factors),
           .sets = place(sets_, tables.sets),
           .partner_starts = place(partner_starts_, tables.partner_starts),
           .partners = place(partners_, tables.partners),
           .slopes = place(slopes_, tables.slopes),
           .credit_starts = place(credit_starts_, credit_starts),
           .credits = place(credits_, credits),
           .units = place(units_, tables.units),
           .columns = int32_t(columns),
           .features = features,
           .outputs = int32_t(base_scores.size()),
           .width = forest.width,
           .cells = int32_t(interactions ? columns * (columns + 1) / 2 : columns),
           .frame_words = tables.frame_words};
}

std::vector<float> Explainer::biases(int32_t first_tree, int32_t last_tree) const {
  std::vector<double> totals(view_.outputs);
  if (first_tree == 0) totals.assign(base_scores_.begin(), base_scores_.end());
  for (int64_t i = int64_t{first_tree} * view_.width; i < int64_t{last_tree} * view_.width; ++i) {
    totals[i % view_.outputs] += means_[i];
  }
  return {totals.begin(), totals.end()};
}

void Explainer::explain(Span<const float> matrix, int32_t first_tree, int32_t last_tree,
                        Span<float> results) const {
  const int64_t rows = matrix.size / view_.columns;
  if (rows * view_.columns != matrix.size || rows * view_.results_per_row() != results.size ||
      first_tree < 0 || first_tree > last_tree || last_tree >= int64_t(pass_starts_.size())) {
    throw std::invalid_argument("the matrix, the trees and the result do not fit the forest");
  }
  if (rows == 0) return;
  const Buffer<float> placed(biases(first_tree, last_tree));
  run_explanation(view_, {matrix.data, rows, pass_starts_[first_tree], pass_starts_[last_tree],
                          placed.data(), results.data});
}

}  // namespace treemill
