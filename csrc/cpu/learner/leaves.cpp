#include "cpu/learner/leaves.hpp"

#include "cpu/loops.hpp"

namespace treemill {

LeafFitter::LeafFitter(const TreeState& tree)
    : tree_(tree),
      own_leaves_(tree.input.refit.compute ? 0 : tree.setup.rows),
      leaf_of_row_(own_leaves_.data()),
      train_views_(tree.input.train.bins.views()) {
  for (const ScoredRows& valid : tree.input.valid) valid_views_.push_back(valid.bins.views());
}

void LeafFitter::fit(const TreeRecord& record, const std::vector<int32_t>& leaf_nodes,
                     std::vector<Share> shares, std::span<const Entry> outside_bag) {
  shares.push_back({outside_bag, -1});
  const Setup& setup = tree_.setup;
  const Refit& refit = tree_.input.refit;
  const int32_t output = tree_.id.output;
  if (refit.compute) leaf_of_row_ = refit.leaf_of_row.data + int64_t{output} * setup.rows;
  const bool smooths = setup.rules.path_smooth > 0;
  std::vector<int64_t> by_leaf = sum(leaf_nodes.size(), shares);
  std::vector<int64_t> by_branch(smooths * tree_.nodes.size() * (setup.values.size() + 1));
  const LeafSums sums{tree_.nodes.data(), tree_.value_planes.data(), by_leaf.data(),
                      by_branch.data()};
  for (size_t leaf = 0; smooths && leaf < leaf_nodes.size(); ++leaf) {
    sums.add_to_branches(setup, leaf, leaf_nodes[leaf],
                         [](int64_t* total, int64_t term) { *total += term; });
  }
  if (refit.compute) refit.compute(output, leaf_nodes.size());
  for (size_t leaf = 0; leaf < leaf_nodes.size(); ++leaf) {
    record.set_leaf(setup, leaf, leaf_nodes[leaf], sums, refit.values.data, output);
  }
  score(record, outside_bag);
}

// Notes each row's leaf first, so that the gradients and scores are then read in order.
std::vector<int64_t> LeafFitter::sum(int64_t leaves, const std::vector<Share>& shares) {
  constexpr size_t kPieceRows = 16384;
  const int64_t planes = tree_.value_planes.size();
  std::vector<int64_t> sums(leaves * (planes + 1));
  std::vector<Share> pieces;
  for (const auto [entries, leaf] : shares) {
    if (leaf >= 0) sums[leaf * (planes + 1) + planes] += entries.size();
    for (size_t at = 0; at < entries.size(); at += kPieceRows) {
      pieces.push_back({entries.subspan(at, lesser(kPieceRows, entries.size() - at)), leaf});
    }
  }
  int32_t* const leaf_of_row = leaf_of_row_;
  parallel_tasks(pieces.size(), [&](int64_t index, int) {
    const Share piece = pieces[index];
    for (const Entry entry : piece.entries) leaf_of_row[entry.row] = piece.leaf;
  });
  parallel_ranges(tree_.setup.rows, 16 * leaves + 4096, [&](int64_t begin, int64_t end, int) {
    for (int64_t index = 0; index < planes; ++index) {
      const ValuePlane plane = tree_.value_planes[index];
      std::vector<int64_t> local(leaves + 1);
      for (int64_t row = begin; row < end; ++row) local[leaf_of_row[row] + 1] += plane.fixed(row);
      for (int64_t leaf = 0; leaf < leaves; ++leaf) {
        atomic_add(&sums[leaf * (planes + 1) + index], local[leaf + 1]);
      }
    }
  });
  tree_.all_reduce(Combine::kSum, sums.data(), sums.size());
  return sums;
}

void LeafFitter::score(const TreeRecord& record, std::span<const Entry> outside) {
  const int32_t output = tree_.id.output;
  int32_t* const leaf_of_row = leaf_of_row_;
  for_each(outside.size(), [=, views = train_views_.data()](int64_t i) {
    leaf_of_row[outside[i].row] = record.leaf_of(views, outside[i].row);
  });
  const int64_t count = tree_.setup.rows;
  for (int64_t column = 0; column < record.width; ++column) {
    float* const scores = tree_.input.train.scores.data + (output + column) * count;
    for_each(count, [=, values = record.values + column, width = int64_t{record.width}](
                        int64_t row) { scores[row] += values[leaf_of_row[row] * width]; });
  }
  for (size_t set = 0; set < valid_views_.size(); ++set) {
    const ScoredRows& valid = tree_.input.valid[set];
    for_each(valid.bins.rows, [=, &valid, views = valid_views_[set].data()](int64_t row) {
      record.add_leaf(record.leaf_of(views, row), valid.scores.data, valid.bins.rows, output, row);
    });
  }
}

}  // namespace treemill
