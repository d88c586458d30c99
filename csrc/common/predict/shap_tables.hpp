// The tables that shap.hpp walks, as the host builds them.
#pragma once
#include "common/predict/predictor.hpp"
#include "common/predict/shap.hpp"

namespace treemill {

// ShapForest describes the fields that it shares.
struct ShapTables {
  std::vector<ShapPass> passes;
  std::vector<uint32_t> steps, sets{0};
  std::vector<Fork> forks;
  std::vector<float> leaves, slopes;
  std::vector<PointFactors> factors;
  std::vector<int64_t> partner_starts;
  std::vector<Partner> partners;
  std::vector<double> units;
  int32_t frame_words = 0;

  std::vector<double> means;            // [tree][width]: the mean leaf over the training rows.
  std::vector<int64_t> pass_starts{0};  // For each tree. One of a single leaf has no pass.
};

ShapTables make_shap_tables(const ForestArrays& forest, int32_t columns, int32_t outputs,
                            bool interactions);

}  // namespace treemill
