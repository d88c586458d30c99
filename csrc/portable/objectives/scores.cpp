// The scores that training starts from.
#include "common/objectives/objectives.hpp"
#include "portable/loops.hpp"

namespace treemill {
namespace {

TREEMILL_INLINE bool goes_left(const StoredTrees& trees, int64_t node, int32_t bin) {
  int64_t low = trees.category_starts[node], high = trees.category_starts[node + 1];
  if (low < high) {
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (trees.categories[middle] < bin ? low : high) = middle;
    }
    return trees.categories[low] == bin - 1;
  }
  if (bin == 0) return trees.missing_left[node];
  // A threshold is one of the cuts, so the cut above a bin goes where all its values go.
  const int32_t feature = trees.feature[node];
  const int64_t cut = trees.cut_starts[feature] + bin - 1;
  return cut < trees.cut_starts[feature + 1] && trees.cuts[cut] <= trees.threshold[node];
}

}  // namespace

void start_scores(Span<const float> base_scores, Span<const float> offsets, Span<float> scores) {
  const int64_t rows = scores.size / base_scores.size, stride = offsets.size > rows ? rows : 0;
  for_each(rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    for (int64_t k = 0; k < base_scores.size; ++k) {
      scores[k * rows + row] = base_scores[k] + (offsets.empty() ? 0 : offsets[k * stride + row]);
    }
  });
}

void add_trees(const StoredTrees& trees, int64_t first, int64_t last, const BinMatrix& bins,
               Span<float> scores) {
  // Few rows would leave most threads idle, so they walk many trees at once.
  constexpr int64_t kMostWalks = 1 << 21;
  const Buffer<FeatureView> owned(bins.views());
  const Span<FeatureView> views = owned.span();
  const int64_t rows = bins.rows;
  const int64_t at_once = clamped<int64_t>(kMostWalks / greater<int64_t>(rows, 1), 1,
                                           greater<int64_t>(last - first, 1));
  const Buffer<int32_t> found(at_once * rows);
  int32_t* const leaves = found.data();  // Counted in nodes from the root.
  for (; first < last; first += at_once) {
    const int64_t count = lesser(at_once, last - first);
    for_each(count * rows, [=] TREEMILL_HOST_DEVICE(int64_t walk) {
      const int64_t root = trees.tree_starts[first + uint32_t(walk) / uint32_t(rows)];
      const int64_t row = uint32_t(walk) % uint32_t(rows);
      int64_t node = root;
      while (trees.feature[node] >= 0) {
        const bool left = goes_left(trees, node, views[trees.feature[node]].bin(row));
        node = left ? node + 1 : root + trees.right[node];
      }
      leaves[walk] = node - root;
    });
    const int32_t first_output = first * trees.leaf_width % trees.outputs;
    for_each(rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
      int32_t output = first_output;
      for (int64_t tree = 0; tree < count; ++tree) {
        const int64_t node = trees.tree_starts[first + tree] + leaves[tree * rows + row];
        for (int32_t k = 0; k < trees.leaf_width; ++k) {
          scores[output++ * rows + row] += trees.value[node * trees.leaf_width + k];
        }
        if (output == trees.outputs) output = 0;
      }
    });
  }
  backend::synchronize();
}

}  // namespace treemill
