#include "common/learner/tree_record.hpp"

#include <algorithm>

namespace treemill {

void append_tree(GrownTrees& trees, const TreeRecord& record) {
  const int64_t first = trees.tree_starts.back(), end = first + 2 * *record.leaves - 1;
  trees.tree_starts.push_back(end);
  trees.feature.resize(end, -1);
  trees.value.resize(end * record.width);
  [end](auto&... arrays) { (arrays.resize(end), ...); }(trees.right, trees.bin, trees.missing_left,
                                                        trees.count, trees.hessian, trees.gain);
  struct Pending {
    int32_t child;
    int64_t right_of;  // -1 for a left child.
  };
  std::vector<Pending> pending{{*record.leaves > 1 ? 0 : ~0, -1}};
  for (int64_t node = first; node < end; ++node) {
    const auto [child, right_of] = pending.back();
    pending.pop_back();
    if (right_of >= 0) trees.right[right_of] = node - first;
    if (child < 0) {
      std::copy_n(record.values + int64_t{~child} * record.width, record.width,
                  &trees.value[node * record.width]);
      trees.count[node] = record.counts[~child];
      trees.hessian[node] = record.hessians[~child];
    } else {
      const Test& test = record.tests[child];
      trees.feature[node] = test.feature;
      trees.gain[node] = record.gains[child];
      if (test.categorical) {
        const uint16_t* bins = record.categories + int64_t{child} * record.category_limit;
        for (int32_t i = 0; i < test.bin; ++i) trees.categories.push_back(bins[i] - 1);
        std::sort(trees.categories.end() - test.bin, trees.categories.end());
      } else {
        trees.bin[node] = test.bin;
        trees.missing_left[node] = test.missing_left;
      }
      pending.push_back({test.right, node});
      pending.push_back({test.left, -1});
    }
    trees.category_starts.push_back(trees.categories.size());
  }
  for (int64_t node = end - 1; node >= first; --node) {
    if (trees.feature[node] < 0) continue;
    const int64_t right = first + trees.right[node];
    trees.count[node] = trees.count[node + 1] + trees.count[right];
    trees.hessian[node] = trees.hessian[node + 1] + trees.hessian[right];
  }
}

}  // namespace treemill
