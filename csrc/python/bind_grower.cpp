#include <chrono>

#include "common/learner/grower.hpp"
#include "python/bindings.hpp"

namespace treemill {
namespace {

using GradientPair =
    py::typing::Tuple<Span<const float>, Span<const float>>;  // The second: hessians.
using BinsAndScores = py::typing::Tuple<BinMatrix, Span<float>>;
using AllReduceFunction = py::typing::Callable<void(py::str, py::int_, py::int_, py::int_)>;
using RefitParts =
    py::typing::Tuple<Span<int32_t>, Span<double>, py::typing::Callable<void(py::int_, py::int_)>>;
using py::typing::Optional;

Gradients gradients_of(const py::tuple& pair) {
  return {pair[0].attr("shape")[py::int_(0)].cast<int32_t>(), pair[1].is_none(),
          pair[0].cast<Span<const float>>(), pair[1].cast<Span<const float>>()};
}

ScoredRows scored_rows_of(const py::tuple& pair) {
  return {pair[0].cast<BinMatrix>(), pair[1].cast<Span<float>>()};
}

// Runs Python's signal handlers, but seldom: taking the GIL may mean waiting for another thread.
class SignalPoll {
 public:
  void operator()() {
    const Clock::time_point now = Clock::now();
    if (now - last_ < std::chrono::milliseconds(100)) return;
    last_ = now;
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals()) throw py::error_already_set();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

// Holds every Python object that the grower borrows, so that none is released without the GIL.
struct BoundGrower {
  py::tuple borrowed;
  std::unique_ptr<Grower> grower;
};

BoundGrower bind(const GrowthRules& rules, std::vector<bool> categorical,
                 std::vector<int8_t> monotone, std::vector<std::vector<int32_t>> interactions,
                 BinsAndScores train, std::vector<BinsAndScores> valid, GradientPair values,
                 Optional<GradientPair> splits, Optional<py::array_t<int32_t>> query_of_row,
                 Optional<py::array_t<uint8_t>> chosen_rows, int64_t first_row, int64_t total_rows,
                 Optional<AllReduceFunction> all_reduce, Optional<RefitParts> refit,
                 std::optional<int64_t> room) {
  GrowerInput input;
  input.rules = rules;
  input.features = {std::move(categorical), std::move(monotone), std::move(interactions)};
  input.train = scored_rows_of(train);
  for (const py::tuple& pair : valid) input.valid.push_back(scored_rows_of(pair));
  input.values = gradients_of(values);
  input.splits_are_values = splits.is_none();
  input.splits = splits.is_none() ? input.values : gradients_of(splits);
  input.query_of_row = query_of_row.cast<Span<const int32_t>>();
  input.chosen_rows = chosen_rows.cast<Span<const uint8_t>>();
  input.first_row = first_row;
  input.total_rows = total_rows;
  input.room = room.value_or(input.room);
  input.poll = SignalPoll();
  if (!all_reduce.is_none()) {
    input.all_reduce = [call = py::handle(all_reduce)](Combine how, void* data, int64_t count,
                                                       int bytes) {
      const py::gil_scoped_acquire gil;
      call(how == Combine::kSum ? "sum" : "max", reinterpret_cast<uintptr_t>(data), count, bytes);
    };
  }
  if (!refit.is_none()) {
    const py::tuple parts = refit;
    input.refit = {parts[0].cast<Span<int32_t>>(), parts[1].cast<Span<double>>(),
                   [call = py::handle(parts[2])](int32_t tree, int32_t leaves) {
                     const py::gil_scoped_acquire gil;
                     call(tree, leaves);
                   }};
  }
  return {
      py::make_tuple(train, valid, values, splits, query_of_row, chosen_rows, all_reduce, refit),
      make_grower(std::move(input))};
}

struct BoundCrew {
  py::tuple borrowed;
  std::unique_ptr<Crew> crew;
};

BoundCrew enlist(py::typing::List<BoundGrower> members) {
  std::vector<Grower*> growers;
  for (const py::handle member : members)
    growers.push_back(member.cast<BoundGrower&>().grower.get());
  return {py::tuple(members), make_crew(growers)};
}

py::typing::Dict<py::str, py::array> take(BoundGrower& bound) {
  GrownTrees trees;
  {
    const py::gil_scoped_release released;
    trees = bound.grower->take();
  }
  return py::dict(
      "tree_starts"_a = to_numpy(std::move(trees.tree_starts)),
      "category_starts"_a = to_numpy(std::move(trees.category_starts)),
      "count"_a = to_numpy(std::move(trees.count)),
      "feature"_a = to_numpy(std::move(trees.feature)),
      "right"_a = to_numpy(std::move(trees.right)), "bin"_a = to_numpy(std::move(trees.bin)),
      "categories"_a = to_numpy(std::move(trees.categories)),
      "missing_left"_a = to_numpy(std::move(trees.missing_left)).attr("view")("bool"),
      "value"_a = to_numpy(std::move(trees.value)),
      "hessian"_a = to_numpy(std::move(trees.hessian)), "gain"_a = to_numpy(std::move(trees.gain)));
}

}  // namespace

void bind_grower(py::module_& module) {
  py::class_<GrowthRules>(module, "GrowthRules", py::module_local())
      .def(py::init())
      .def_readwrite("num_leaves", &GrowthRules::num_leaves)
      .def_readwrite("max_depth", &GrowthRules::max_depth)
      .def_readwrite("min_data_in_leaf", &GrowthRules::min_data_in_leaf)
      .def_readwrite("min_data_per_group", &GrowthRules::min_data_per_group)
      .def_readwrite("max_cat_threshold", &GrowthRules::max_cat_threshold)
      .def_readwrite("max_cat_to_onehot", &GrowthRules::max_cat_to_onehot)
      .def_readwrite("gradient_bits", &GrowthRules::gradient_bits)
      .def_readwrite("float32_gain", &GrowthRules::float32_gain)
      .def_readwrite("extra_trees", &GrowthRules::extra_trees)
      .def_readwrite("path_smooth", &GrowthRules::path_smooth)
      .def_readwrite("vector_leaves", &GrowthRules::vector_leaves)
      .def_readwrite("learning_rate", &GrowthRules::learning_rate)
      .def_readwrite("min_sum_hessian_in_leaf", &GrowthRules::min_sum_hessian_in_leaf)
      .def_readwrite("lambda_l1", &GrowthRules::lambda_l1)
      .def_readwrite("lambda_l2", &GrowthRules::lambda_l2)
      .def_readwrite("min_gain_to_split", &GrowthRules::min_gain_to_split)
      .def_readwrite("max_delta_step", &GrowthRules::max_delta_step)
      .def_readwrite("largest_leaf", &GrowthRules::largest_leaf)
      .def_readwrite("cat_smooth", &GrowthRules::cat_smooth)
      .def_readwrite("cat_l2", &GrowthRules::cat_l2)
      .def_readwrite("feature_fraction", &GrowthRules::feature_fraction)
      .def_readwrite("feature_fraction_bynode", &GrowthRules::feature_fraction_bynode)
      .def_readwrite("bagging_fraction", &GrowthRules::bagging_fraction)
      .def_readwrite("seed", &GrowthRules::seed);

  using py::arg;
  py::class_<BoundGrower>(module, "Grower", py::module_local())
      .def(py::init(&bind), arg("rules"), py::kw_only(), arg("categorical"),
           arg("monotone") = py::tuple(), arg("interactions") = py::tuple(), arg("train"),
           arg("valid") = py::tuple(), arg("values"), arg("splits") = py::none(),
           arg("query_of_row") = py::none(), arg("chosen_rows") = py::none(), arg("first_row") = 0,
           arg("total_rows"), arg("all_reduce") = py::none(), arg("refit") = py::none(),
           arg("room") = py::none())
      .def("take", take);
  py::class_<BoundCrew>(module, "Crew", py::module_local())
      .def(py::init(&enlist), "growers"_a)
      .def(
          "grow", [](BoundCrew& bound, int32_t round) { bound.crew->grow(round); }, ReleaseGil(),
          "round"_a);
}

}  // namespace treemill
