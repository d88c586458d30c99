// Python builds each record of arrays once, so that a call in a round converts no array.
#include "common/objectives/ranking.hpp"
#include "python/bindings.hpp"

namespace treemill {
namespace {

using Floats = Span<float>;
using ReadFloats = Span<const float>;
using ReadInts = Span<const int32_t>;
using ReadLongs = Span<const int64_t>;

// Binds an aggregate, which Python builds from its fields in order and which keeps them alive.
template <class Record, class... Fields>
py::class_<Record> bind_record(py::module_& module, const char* name) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return py::class_<Record>(module, name, py::module_local())
        .def(py::init<Fields...>(), py::keep_alive<1, kIndex + 2>()...);
  }(std::index_sequence_for<Fields...>());
}

void bind_losses(py::module_& module) {
  py::enum_<LossKind>(module, "LossKind", py::module_local())
      .value("l2", LossKind::kSquared)
      .value("l1", LossKind::kAbsolute)
      .value("quantile", LossKind::kQuantile)
      .value("huber", LossKind::kHuber)
      .value("poisson", LossKind::kPoisson)
      .value("gamma", LossKind::kGamma)
      .value("tweedie", LossKind::kTweedie)
      .value("binary_logloss", LossKind::kLogistic)
      .value("multi_logloss", LossKind::kSoftmax)
      .value("binary_error", LossKind::kBinaryError)
      .value("multi_error", LossKind::kClassError);
  py::enum_<ScoreLink>(module, "ScoreLink", py::module_local())
      .value("identity", ScoreLink::kIdentity)
      .value("sigmoid", ScoreLink::kSigmoid)
      .value("exp", ScoreLink::kExp);
  bind_record<Loss, LossKind, ScoreLink, double, double, double, double>(module, "Loss");
  bind_record<Ledger, Span<int64_t>>(module, "Ledger");
  module.attr("LIMBS") = py::make_tuple(kLimbs, kLimbBits, kLowestExponent);
  bind_record<LabelledRows, int64_t, int32_t, ReadFloats, ReadFloats, ReadFloats, double>(
      module, "LabelledRows");
  bind_record<GradientArrays, int32_t, Floats, Floats>(module, "GradientArrays");
  bind_record<Projection, int64_t, uint64_t, GradientArrays, GradientArrays, Floats>(module,
                                                                                     "Projection")
      .attr("BLOCK") = Projection::kBlock;
  bind_record<QuantileSelection, LabelledRows, double, ReadInts, int32_t, Span<int64_t>,
              Span<uint32_t>, Span<int64_t>, Span<double>>(module, "QuantileSelection");
  bind_record<StoredTrees, ReadLongs, ReadLongs, ReadInts, ReadInts, ReadInts, Span<const uint8_t>,
              ReadFloats, ReadFloats, ReadFloats, ReadLongs, int32_t, int32_t>(module,
                                                                               "StoredTrees");
  module.def("exact_log", [](double x) { return exact_log(x); });
  module.def("from_sortable_bits", [](uint32_t bits) { return from_sortable_bits(bits); });
  module.def("survey_values", survey_values, ReleaseGil());
  module.def("mark_values", mark_values, ReleaseGil());
  module.def("recode_values", recode_values, ReleaseGil());
  module.def("sum_labels", sum_labels, ReleaseGil());
  module.def("fill_gradients", fill_gradients, ReleaseGil());
  module.def("project_gradients", project_gradients, ReleaseGil());
  module.def("count_digits", count_digits, ReleaseGil());
  module.def("choose_digits", choose_digits, ReleaseGil());
  module.def("sum_loss", sum_loss, ReleaseGil());
  module.def("start_scores", start_scores, ReleaseGil());
  module.def("add_trees", add_trees, ReleaseGil());
}

void bind_ranking(py::module_& module) {
  bind_record<Queries, ReadInts, Span<int32_t>, int32_t, Span<uint64_t>, Span<uint64_t>>(module,
                                                                                         "Queries");
  bind_record<RocArea, LabelledRows, int32_t, bool, ReadInts, int64_t, Floats, Queries, ReadLongs,
              Span<int64_t>, ReadLongs>(module, "RocArea");
  bind_record<GradedRows, LabelledRows, Queries, ReadFloats, Span<const double>>(module,
                                                                                 "GradedRows");
  bind_record<Ndcg, GradedRows, int32_t, Span<double>>(module, "Ndcg");
  bind_record<LambdaRank, GradedRows, GradientArrays, int32_t, bool, Span<const double>, ReadInts,
              ReadInts, ReadLongs, Span<int64_t>, Floats>(module, "LambdaRank")
      .attr("CHUNK") = LambdaRank::kChunk;
  module.def("cumulative_discounts",
             [](int32_t ranks) { return to_numpy(cumulative_discounts(ranks)); });
  module.def("spare_keys", spare_keys);
  module.def("number_rows", number_rows, ReleaseGil());
  module.def("collect_rare_scores", collect_rare_scores, ReleaseGil());
  module.def("sort_rare_scores", sort_rare_scores, ReleaseGil());
  module.def("sum_outscoring", sum_outscoring, ReleaseGil());
  module.def("sort_by_score", sort_by_score, ReleaseGil());
  module.def("invert_ideal_dcg", invert_ideal_dcg, ReleaseGil());
  module.def("weigh_queries", weigh_queries, ReleaseGil());
  module.def("sum_ndcg", sum_ndcg, ReleaseGil());
  module.def("fill_lambdas", fill_lambdas, ReleaseGil());
}

}  // namespace

void bind_objectives(py::module_& module) {
  bind_losses(module);
  bind_ranking(module);
}

}  // namespace treemill
