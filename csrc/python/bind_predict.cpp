#include <optional>

#include "common/predict/explainer.hpp"
#include "common/predict/predictor.hpp"
#include "python/bindings.hpp"
#include "python/brief_release.hpp"

namespace treemill {
namespace {

template <class T>
using Host = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <class Engine, class... Arguments>
Engine make_engine(py::handle forest, const Arguments&... arguments) {
  const Host<int64_t> starts(forest.attr("tree_starts")), lists(forest.attr("category_starts")),
      count(forest.attr("count"));
  const Host<int32_t> feature(forest.attr("feature")), right(forest.attr("right")),
      categories(forest.attr("categories"));
  const Host<float> threshold(forest.attr("threshold")), value(forest.attr("value"));
  const Host<bool> missing_left(forest.attr("missing_left"));
  const ForestArrays arrays{.tree_starts = {starts.data(), starts.data() + starts.size()},
                            .feature = feature.data(),
                            .right = right.data(),
                            .categories = categories.data(),
                            .category_starts = lists.data(),
                            .count = count.data(),
                            .threshold = threshold.data(),
                            .value = value.data(),
                            .missing_left = missing_left.data(),
                            .width = int32_t(value.shape(1))};
  const py::gil_scoped_release release;
  return Engine(arrays, arguments...);
}

void link_by_name(const std::string& link, Span<float> scores, int32_t outputs) {
  constexpr int64_t kFewScores = 256;  // Their link takes less time than regaining the GIL can.
  std::optional<py::gil_scoped_release> released;
  if (backend::is_cuda() || scores.size > kFewScores) released.emplace();
  apply_link(Link(position_of(link, kLinkNames)), scores, outputs);
}

}  // namespace

void bind_predict(py::module_& module) {
  py::class_<Predictor>(module, "Predictor", py::module_local())
      .def(py::init(&make_engine<Predictor, std::vector<float>, int32_t>), "forest"_a,
           "base_scores"_a, "features"_a)
      .def("score", &Predictor::score, py::call_guard<BriefRelease>(), "matrix"_a, "first"_a,
           "last"_a, "scores"_a)
      .def("locate", &Predictor::locate, ReleaseGil(), "matrix"_a, "first"_a, "last"_a, "leaves"_a);
  using Owners = std::vector<std::vector<int32_t>>;
  py::class_<Explainer>(module, "Explainer", py::module_local())
      .def(py::init(&make_engine<Explainer, std::vector<float>, Owners, int32_t, bool>), "forest"_a,
           "base_scores"_a, "owners"_a, "features"_a, "interactions"_a)
      .def("explain", &Explainer::explain, ReleaseGil(), "matrix"_a, "first"_a, "last"_a,
           "results"_a);
  module.def("apply_link", link_by_name, "link"_a, "scores"_a, "outputs"_a);
}

}  // namespace treemill
