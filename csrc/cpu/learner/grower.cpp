// Best-first growth, one split at a time. The GPU must arrive at the same trees.
// On a cluster each sum costs a round trip, so every node that may yet be split is expanded at
// once.
#include <algorithm>
#include <queue>
#include <utility>

#include "common/threads.hpp"
#include "cpu/learner/histogram.hpp"
#include "cpu/learner/leaves.hpp"
#include "cpu/learner/listed.hpp"
#include "cpu/learner/slot_rows.hpp"
#include "cpu/learner/split.hpp"

namespace treemill {
namespace {

constexpr int32_t kFewRows = 1 << 17;  // Threads gain little by sharing a tree of up to so many.

struct Later {
  const std::vector<Node>* nodes;

  bool operator()(int32_t a, int32_t b) const {
    const double gain_a = (*nodes)[a].split.gain, gain_b = (*nodes)[b].split.gain;
    return gain_a != gain_b ? gain_a < gain_b : lies_left_of(nodes->data(), b, a);
  }
};
using OpenNodes = std::priority_queue<int32_t, std::vector<int32_t>, Later>;

struct Expansion {
  int32_t node;
  bool is_last;  // Its children cannot be split, for want of leaves.
};

class CpuGrower : public Grower {
 public:
  explicit CpuGrower(GrowerInput input) : input_(std::move(input)) {
    if (!planner_.varies_by_tree()) lay_out();
  }

  const Setup& setup() const { return setup_; }
  bool has_workers() const { return bool(input_.all_reduce); }

  // `spare` holds histograms that no tree is using. Growers share them, to keep them in the cache.
  void grow(int32_t round, std::vector<Histogram>& spare) {
    spare_.swap(spare);
    for (int32_t output = 0; output < setup_.trees_per_round; ++output) {
      input_.poll();
      start({round, output});
      finish(split_leaves());
    }
    spare_.swap(spare);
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

  // Gives the nodes their histograms of all workers' rows.
  void build_histograms(const std::vector<int32_t>& wanted) {
    for (const int32_t node : wanted) {
      input_.poll();
      if (!spare_.empty()) histograms_[node].swap(spare_.back()), spare_.pop_back();
      builder_.build(rows_.entries(node), histograms_[node]);
    }
    for (size_t first = 0, last = 0; input_.all_reduce && first < wanted.size(); first = last) {
      for (message_.clear(); last < wanted.size() && message_.size() < kMostSummedCells; ++last) {
        const Histogram& own = histograms_[wanted[last]];
        message_.insert(message_.end(), own.begin(), own.end());
      }
      tree_.all_reduce(Combine::kSum, message_.data(), message_.size());
      for (const int64_t* sums = message_.data(); first < last; ++first) {
        Histogram& own = histograms_[wanted[first]];
        std::copy_n(sums, own.size(), own.begin());
        sums += own.size();
      }
    }
  }

  void release_histogram(int32_t node) {
    if (!histograms_[node].empty()) spare_.push_back(std::exchange(histograms_[node], {}));
    listed_.release(node);
  }

  // Returns the nodes that are split. Others may have been expanded in vain.
  std::vector<int32_t> split_leaves() {
    OpenNodes open(Later{&tree_.nodes});
    std::vector<int32_t> branches;
    histograms_.resize(1);
    build_histograms({0});
    finder_.find({0, &histograms_[0]});
    listed_.find_root(rows_.entries(0));
    if (tree_.nodes[0].split.exists()) open.push(0);
    for (int32_t left = setup_.rules.num_leaves - 1; left > 0 && !open.empty(); --left) {
      const int32_t best = open.top();
      if (!tree_.nodes[best].left) {
        expand(input_.all_reduce ? look_ahead(open, left)
                                 : std::vector{Expansion{best, left == 1}});
      }
      branches.push_back(best);
      take_best(open);
    }
    for (size_t node = 0; node < histograms_.size(); ++node) release_histogram(node);
    return branches;
  }

  void take_best(OpenNodes& open) const {
    const int32_t left = tree_.nodes[open.top()].left;
    open.pop();
    for (int32_t child = left; left && child < left + 2; ++child) {
      if (tree_.nodes[child].split.exists()) open.push(child);
    }
  }

  // The unexpanded nodes among the next `left` to be split, as far as is known. What is not known
  // yet can only push a node back, so no other will ever be split.
  std::vector<Expansion> look_ahead(OpenNodes open, int32_t left) {
    std::vector<Expansion> wanted;
    std::vector<bool> is_wanted(tree_.nodes.size());
    for (; left > 0 && !open.empty(); --left, take_best(open)) {
      if (!tree_.nodes[open.top()].left) wanted.push_back({open.top(), left == 1});
      is_wanted[open.top()] = true;
    }
    for (size_t node = 0; node < is_wanted.size(); ++node) {
      if (!is_wanted[node]) release_histogram(node);
    }
    return wanted;
  }

  // Gives the nodes children, with their rows and their best splits.
  void expand(const std::vector<Expansion>& wanted) {
    std::vector<Node>& nodes = tree_.nodes;
    std::vector<int32_t> smaller, larger;
    for (const auto [index, is_last] : wanted) {
      input_.poll();
      const int32_t left = nodes[index].left = nodes.size();
      const Node parent = nodes[index];
      for (const bool right : {false, true}) {
        nodes.push_back(child_node(setup_, parent, index, right));
      }
      rows_.split(index, finder_.categories(index));
      histograms_.resize(nodes.size());
      if (!is_last && children_can_split(setup_, parent)) {
        const bool right_is_smaller = parent.split.right_count < parent.split.left_count;
        smaller.push_back(left + right_is_smaller), larger.push_back(left + !right_is_smaller);
        histograms_[larger.back()].swap(histograms_[index]);
        listed_.hand_down(index, larger.back());
      }
      release_histogram(index);
    }
    build_histograms(smaller);
    for (size_t i = 0; i < smaller.size(); ++i) {
      finder_.find({smaller[i], &histograms_[smaller[i]]}, {larger[i], &histograms_[larger[i]]});
      listed_.find(smaller[i], rows_.entries(smaller[i]), larger[i]);
      for (const int32_t child : {smaller[i], larger[i]}) {
        if (!nodes[child].split.exists()) release_histogram(child);
      }
    }
  }

  void finish(const std::vector<int32_t>& branches) {
    const std::vector<Node>& nodes = tree_.nodes;
    const TreeRecord record(setup_, record_.data());
    // A branch's number, or else ~ the number of the leaf that the node is or lies below.
    std::vector<int32_t> names(nodes.size(), -1), leaf_nodes;
    std::vector<LeafFitter::Share> shares;
    for (size_t branch = 0; branch < branches.size(); ++branch) names[branches[branch]] = branch;
    for (int32_t index = 0; index < int32_t(nodes.size()); ++index) {
      if (names[index] >= 0) continue;
      const bool is_leaf = index == 0 || names[nodes[index].parent] >= 0;
      names[index] = is_leaf ? ~int32_t(leaf_nodes.size()) : names[nodes[index].parent];
      if (is_leaf) leaf_nodes.push_back(index);
      if (!nodes[index].left) shares.push_back({rows_.entries(index), ~names[index]});
    }
    for (const int32_t index : branches) {
      const int32_t left = nodes[index].left;
      record.set_branch(setup_, names[index], nodes[index].split, finder_.categories(index),
                        names[left], names[left + 1]);
    }
    *record.leaves = leaf_nodes.size();
    fitter_.fit(record, leaf_nodes, shares, rows_.outside_bag());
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
  ListedFinder listed_{tree_};
  RowPartition rows_{tree_};
  LeafFitter fitter_{tree_};
  std::vector<Histogram> histograms_, spare_;
  Histogram message_;
  GrownTrees grown_;
};

// Gives each thread whole models if they are small or many. Otherwise all threads share each tree.
class CpuCrew : public Crew {
 public:
  explicit CpuCrew(const std::vector<Grower*>& growers) {
    for (Grower* grower : growers) growers_.push_back(static_cast<CpuGrower*>(grower));
    // The threads end closer together if the largest trees come first.
    std::ranges::stable_sort(growers_, std::greater(), [](const CpuGrower* grower) {
      return grower->setup().rules.num_leaves;
    });
  }

  void grow(int32_t round) override {
    const int64_t count = growers_.size(), threads = thread_count();
    const bool many = count >= 4 * threads;
    const bool apart =
        count > 1 && std::ranges::all_of(growers_, [&](const CpuGrower* grower) {
          return !grower->has_workers() && (many || grower->setup().rows <= kFewRows);
        });
    spares_.resize(greater<size_t>(spares_.size(), threads));
    if (!apart) {
      for (CpuGrower* grower : growers_) grower->grow(round, spares_[0]);
      return;
    }
    parallel_tasks(count, [&](int64_t index, int thread) {
      const OneThread alone;
      growers_[index]->grow(round, spares_[thread]);
    });
  }

 private:
  struct OneThread {
    const int before = backend::set_threads(1);
    ~OneThread() { backend::set_threads(before); }
  };

  std::vector<CpuGrower*> growers_;
  std::vector<std::vector<Histogram>> spares_;
};

}  // namespace

std::unique_ptr<Crew> make_crew(const std::vector<Grower*>& growers) {
  return std::make_unique<CpuCrew>(growers);
}

std::unique_ptr<Grower> make_grower(GrowerInput input) {
  return std::make_unique<CpuGrower>(std::move(input));
}

}  // namespace treemill
