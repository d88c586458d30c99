#include "common/learner/setup.hpp"

#include <string>

namespace treemill {
namespace {

void check_shapes(const GrowerInput& input) {
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw DataError(std::string("The learner's input has the wrong shape: ") + what);
  };
  const BinMatrix& bins = input.train.bins;
  const int64_t outputs = input.values.columns;
  for (const Gradients& pair : {input.values, input.splits}) {
    require(pair.columns > 0 && pair.gradient.size == pair.columns * bins.rows, "gradients.");
    require(pair.unit_hessian || pair.hessian.size == pair.gradient.size, "hessians.");
  }
  require(input.rules.vector_leaves || input.splits.columns == outputs, "split gradients.");
  require(input.train.scores.size == outputs * bins.rows, "scores.");
  for (const ScoredRows& valid : input.valid) {
    require(valid.scores.size == outputs * valid.bins.rows, "validation scores.");
    require(valid.bins.features.size() == bins.features.size(), "validation features.");
  }
  const FeatureRules& features = input.features;
  require(!bins.features.empty() && features.categorical.size() == bins.features.size(),
          "features.");
  require(features.monotone.empty() || features.monotone.size() == bins.features.size(),
          "monotone constraints.");
  for (const auto& group : features.interactions) {
    for (const size_t feature : group) require(feature < bins.features.size(), "interactions.");
  }
  require(input.query_of_row.empty() || input.query_of_row.size == bins.rows, "queries.");
  require(input.chosen_rows.empty() || input.chosen_rows.size == bins.rows, "chosen rows.");
  require(input.first_row >= 0 && input.first_row + bins.rows <= input.total_rows, "row counts.");
  const int64_t trees = input.rules.vector_leaves ? 1 : outputs;
  require(!input.refit.compute || input.refit.leaf_of_row.size == trees * bins.rows,
          "refitted leaves.");
}

GrowthRules attainable(GrowthRules rules, int64_t rows) {
  rules.min_data_in_leaf = greater(rules.min_data_in_leaf, 1);
  int64_t leaves = lesser<int64_t>(rules.num_leaves, rows / rules.min_data_in_leaf);
  if (rules.max_depth > 0 && rules.max_depth < 31) {
    leaves = lesser(leaves, int64_t{1} << rules.max_depth);
  }
  if (leaves > kMaxLeaves) {
    throw ConfigError("A tree may have at most " + std::to_string(kMaxLeaves) +
                      " leaves. Lower num_leaves or max_depth.");
  }
  rules.num_leaves = greater<int64_t>(leaves, 2);
  const int32_t deepest = rules.num_leaves - 1;
  rules.max_depth = rules.max_depth > 0 ? lesser(rules.max_depth, deepest) : deepest;
  return rules;
}

int32_t share_of(int32_t count, double fraction) {
  return clamped(int32_t(count * fraction + 0.5), 1, count);
}

}  // namespace

OwnedSetup::OwnedSetup(const GrowerInput& input) : Setup{} {
  if (input.total_rows > kMaxRows) {
    throw DataError("There are " + std::to_string(input.total_rows) + " training rows, but sums " +
                    "over more than " + std::to_string(kMaxRows) + " could overflow 64 bits. " +
                    "Train on a sample.");
  }
  check_shapes(input);
  rules = attainable(input.rules, input.total_rows);
  refitted_leaves = input.refit.values.size / input.values.columns;
  if (input.refit.compute && refitted_leaves < rules.num_leaves) {
    throw DataError("The learner's input has the wrong shape: refitted values.");
  }
  splits = {input.splits, rules.vector_leaves ? input.splits.columns : 1};
  values = {input.values, rules.vector_leaves ? input.values.columns : 1};
  // Pointers cannot tell on a worker with no rows, and all workers must measure the same sources.
  first_value_source = input.splits_are_values ? 0 : splits.size();
  rows = input.train.bins.rows, first_row = input.first_row, total_rows = input.total_rows;
  trees_per_round = rules.vector_leaves ? 1 : input.values.columns;
  features = input.train.bins.features.size();
  tree_features = share_of(features, rules.feature_fraction);
  node_features = share_of(tree_features, rules.feature_fraction_bynode);
  query_of_row = input.query_of_row.data;
  chosen_rows = input.chosen_rows.data;

  const auto& [categorical, monotone, interactions] = input.features;
  std::vector<FeatureInfo> table;
  for (const FeatureView& view : input.train.bins.views()) {
    const size_t feature = table.size();
    table.push_back({view, monotone.empty() ? int8_t{0} : monotone[feature], categorical[feature]});
    any_monotone |= table.back().monotone != 0;
    if (categorical[feature]) {
      category_limit =
          greater(category_limit, clamped(rules.max_cat_threshold, 1, view.coding.bins));
    }
  }
  if (any_monotone && (splits.columns > 1 || values.columns > 1)) {
    throw ConfigError("Monotone constraints need one tree per output, not vector leaves.");
  }
  info_ = Buffer(table);
  info = info_.data();

  group_words = ceil_div(interactions.size(), 32);
  std::vector<uint32_t> members(size_t(features) * group_words);
  for (size_t group = 0; group < interactions.size(); ++group) {
    for (const size_t feature : interactions[group]) {
      members[feature * group_words + group / 32] |= 1u << group % 32;
    }
  }
  groups_ = Buffer(members);
  groups = groups_.data();
}

void throw_bad_gradients(int32_t round) {
  throw DataError("In round " + std::to_string(round) +
                  " a gradient or hessian is not finite, or a hessian is negative. Check the "
                  "objective and the scale of the labels and weights, or lower learning_rate.");
}

}  // namespace treemill
