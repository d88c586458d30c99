// Plain best-first growth, one split at a time. The GPU must arrive at the same trees.
#include <queue>
#include <utility>

#include "cpu/learner/histogram.hpp"
#include "cpu/learner/leaves.hpp"
#include "cpu/learner/slot_rows.hpp"
#include "cpu/learner/split.hpp"

namespace treemill {
namespace {

class CpuGrower : public Grower {
 public:
  explicit CpuGrower(GrowerInput input) : input_(std::move(input)) {
    if (!planner_.varies_by_tree()) lay_out();
  }

  void grow(int32_t round) override {
    for (int32_t output = 0; output < setup_.trees_per_round; ++output) {
      input_.poll();
      start({round, output});
      split_leaves();
      finish();
    }
  }

  GrownTrees take() override { return std::exchange(grown_, {}); }

 private:
  void lay_out() {
    tree_.layout = planner_.layout(tree_.id);
    fill_slot_rows(tree_.layout, setup_.rows, slot_rows_.data());
  }

  void start(TreeId id) {
    tree_.id = id;
    choose_gradient_scales(tree_);
    if (planner_.varies_by_tree()) lay_out();
    tree_.places.resize(setup_.features);
    for (const LaidFeature& laid : tree_.layout.features) {
      tree_.places[laid.feature] = setup_.feature_place(id, laid.feature);
    }
    tree_.nodes.assign(1, root_node(setup_, id));
    rows_.start();
  }

  Histogram* build_histogram(int32_t node) {
    Histogram& histogram = histograms_[node];
    if (!spare_.empty()) histogram.swap(spare_.back()), spare_.pop_back();
    builder_.build(rows_.entries(node), histogram);
    tree_.all_reduce(Combine::kSum, histogram.data(), histogram.size());
    return &histogram;
  }

  void release_histogram(int32_t node) {
    if (!histograms_[node].empty()) spare_.push_back(std::exchange(histograms_[node], {}));
  }

  void split_leaves() {
    std::vector<Node>& nodes = tree_.nodes;
    const auto later = [&](int32_t a, int32_t b) {
      const double gain_a = nodes[a].split.gain, gain_b = nodes[b].split.gain;
      return gain_a != gain_b ? gain_a < gain_b : lies_left_of(nodes.data(), b, a);
    };
    std::priority_queue<int32_t, std::vector<int32_t>, decltype(later)> open(later);
    const auto consider = [&](int32_t node) {
      nodes[node].split.exists() ? open.push(node) : release_histogram(node);
    };
    finder_.find({0, build_histogram(0)});
    consider(0);
    for (int32_t leaves = 2; leaves <= setup_.rules.num_leaves && !open.empty(); ++leaves) {
      input_.poll();
      const int32_t index = open.top(), left = nodes.size();
      open.pop();
      nodes[index].left = left;
      const Node parent = nodes[index];
      for (const bool right : {false, true})
        nodes.push_back(child_node(setup_, parent, index, right));
      rows_.split(index, finder_.categories(index));
      const bool right_is_smaller = parent.split.right_count < parent.split.left_count;
      const int32_t smaller = left + right_is_smaller, larger = left + !right_is_smaller;
      histograms_[larger].swap(histograms_[index]);
      if (leaves < setup_.rules.num_leaves && children_can_split(setup_, parent)) {
        finder_.find({smaller, build_histogram(smaller)}, {larger, &histograms_[larger]});
      }
      consider(smaller), consider(larger);
    }
    for (; !open.empty(); open.pop()) release_histogram(open.top());
  }

  void finish() {
    const std::vector<Node>& nodes = tree_.nodes;
    const TreeRecord record(setup_, record_.data());
    std::vector<int32_t> leaf_nodes, names;
    int32_t branches = 0;
    for (const Node& node : nodes) {
      if (!node.left) leaf_nodes.push_back(names.size());
      names.push_back(node.left ? branches++ : -int32_t(leaf_nodes.size()));
    }
    for (size_t index = 0; index < nodes.size(); ++index) {
      if (const int32_t left = nodes[index].left) {
        record.set_branch(setup_, names[index], nodes[index].split, finder_.categories(index),
                          names[left], names[left + 1]);
      }
    }
    *record.leaves = leaf_nodes.size();
    fitter_.fit(record, leaf_nodes, rows_);
    append_tree(grown_, record);
  }

  const GrowerInput input_;
  const OwnedSetup setup_{input_};
  const LayoutPlanner planner_{setup_, input_};
  TreeState tree_{setup_, input_};
  Buffer<uint8_t> slot_rows_{round_up(setup_.rows, kRowPadding) * planner_.most().row_bytes};
  Buffer<uint8_t> record_{TreeRecord::bytes(setup_)};
  HistogramBuilder builder_{tree_, slot_rows_.data()};
  SplitFinder finder_{tree_};
  RowPartition rows_{tree_};
  LeafFitter fitter_{tree_};
  std::vector<Histogram> histograms_{size_t(2 * setup_.rules.num_leaves)}, spare_;
  GrownTrees grown_;
};

}  // namespace

std::unique_ptr<Grower> make_grower(GrowerInput input) {
  return std::make_unique<CpuGrower>(std::move(input));
}

}  // namespace treemill
