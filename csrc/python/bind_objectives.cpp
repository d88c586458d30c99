// Python builds each record of arrays once, so that a call in a round converts no array.
#include "common/objectives/gradient_sample.hpp"
#include "common/objectives/separation.hpp"
#include "python/bindings.hpp"

namespace treemill {
namespace {

using Floats = Span<float>;
using ReadFloats = Span<const float>;
using ReadInts = Span<const int32_t>;
using ReadLongs = Span<const int64_t>;

Loss make_loss(const std::string& name, const std::string& link, double parameter) {
  const int32_t kind = name == "multi_logloss" ? Loss::kSoftmax
                       : name == "multi_error" ? Loss::kClassError
                       : name == "multi_brier" ? Loss::kClassBrier
                                               : position_of(name, PointLosses::kNames);
  return {kind, Link(position_of(link, kLinkNames)), parameter};
}

void bind_losses(py::module_& module) {
  py::class_<Loss>(module, "Loss", py::module_local())
      .def(py::init(&make_loss), "name"_a, "link"_a, "parameter"_a);
  bind_record<Ledger, Span<int64_t>>(module, "Ledger", "limbs"_a);
  module.attr("LIMBS") = kLimbs;
  module.attr("LIMB_BITS") = kLimbBits;
  module.attr("LOWEST_EXPONENT") = kLowestExponent;
  bind_record<LabelledRows, int64_t, int32_t, ReadFloats, ReadFloats, ReadFloats, double>(
      module, "LabelledRows", "rows"_a, "outputs"_a, "scores"_a, "labels"_a, "weights"_a,
      "weight_scale"_a);
  bind_record<GradientArrays, int32_t, Floats, Floats>(module, "GradientArrays", "columns"_a,
                                                       "gradient"_a, "hessian"_a);
  bind_record<GradientTask, Loss, LabelledRows, GradientArrays>(module, "GradientTask", "loss"_a,
                                                                "rows"_a, "out"_a);
  bind_record<LossTask, Loss, LabelledRows, Ledger>(module, "LossTask", "loss"_a, "rows"_a,
                                                    "ledger"_a);
  bind_record<Projection, int64_t, uint64_t, GradientArrays, GradientArrays, Floats>(
      module, "Projection", "rows"_a, "seed"_a, "full"_a, "reduced"_a, "matrix"_a)
      .attr("BLOCK") = Projection::kBlock;
  bind_record<QuantileSelection, LabelledRows, double, double, ReadInts, int32_t, Span<int64_t>,
              Span<uint32_t>, Span<int64_t>, Span<double>>(
      module, "QuantileSelection", "rows"_a, "alpha"_a, "least"_a, "leaf_of_row"_a, "copies"_a,
      "counts"_a, "prefixes"_a, "wanted"_a, "values"_a);
  bind_record<StoredTrees, ReadLongs, ReadLongs, ReadInts, ReadInts, ReadInts, Span<const uint8_t>,
              ReadFloats, ReadFloats, ReadFloats, ReadLongs, int32_t, int32_t>(
      module, "StoredTrees", "tree_starts"_a, "category_starts"_a, "feature"_a, "right"_a,
      "categories"_a, "missing_left"_a, "threshold"_a, "value"_a, "cuts"_a, "cut_starts"_a,
      "outputs"_a, "leaf_width"_a);
  module.def("exact_log", [](double x) { return exact_log(x); }, "x"_a);
  module.def(
      "from_sortable_bits", [](uint32_t bits) { return from_sortable_bits(bits); }, "bits"_a);
  module.def("survey_values", survey_values, ReleaseGil(), "values"_a, "found"_a);
  module.def("mark_values", mark_values, ReleaseGil(), "values"_a, "lowest"_a, "present"_a);
  module.def("recode_values", recode_values, ReleaseGil(), "values"_a, "lowest"_a, "table"_a,
             "recoded"_a);
  module.def("sum_labels", sum_labels, ReleaseGil(), "rows"_a, "count"_a, "classes"_a, "ledger"_a);
  module.def("fill_gradients", fill_gradients, ReleaseGil(), "tasks"_a);
  module.def("scale_gradients", scale_gradients, ReleaseGil(), "arrays"_a, "factor"_a);
  module.def("sum_values", sum_values, ReleaseGil(), "values"_a, "ledger"_a, "slot"_a);
  module.def("project_gradients", project_gradients, ReleaseGil(), "projection"_a, "round"_a);
  module.def("count_digits", count_digits, ReleaseGil(), "selection"_a, "byte"_a, "leaves"_a);
  module.def("choose_digits", choose_digits, ReleaseGil(), "selection"_a, "byte"_a, "leaves"_a);
  module.def("sum_losses", sum_losses, ReleaseGil(), "tasks"_a, "slots"_a);
  module.def("start_scores", start_scores, ReleaseGil(), "base_scores"_a, "offsets"_a, "scores"_a);
  module.def("add_trees", add_trees, ReleaseGil(), "trees"_a, "first"_a, "last"_a, "bins"_a,
             "scores"_a);
}

void bind_ranking(py::module_& module) {
  bind_record<Queries, ReadInts, Span<int32_t>, int32_t, Span<uint64_t>, Span<uint64_t>>(
      module, "Queries", "starts"_a, "query_of_row"_a, "longest"_a, "order"_a, "spare"_a);
  bind_record<GradedRows, LabelledRows, Queries, ReadFloats, Span<const double>>(
      module, "GradedRows", "rows"_a, "queries"_a, "gains"_a, "discounts"_a);
  bind_record<Ndcg, GradedRows, int32_t, Span<double>>(module, "Ndcg", "graded"_a, "depth"_a,
                                                       "factors"_a);
  bind_record<LambdaRank, GradedRows, GradientArrays, int32_t, bool, Span<const double>, ReadInts,
              ReadInts, ReadLongs, Span<int64_t>, Floats>(
      module, "LambdaRank", "graded"_a, "out"_a, "truncation"_a, "normalise"_a,
      "inverse_ideal_dcg"_a, "chunk_query"_a, "chunk_rank"_a, "sum_starts"_a, "sums"_a, "factors"_a)
      .attr("CHUNK") = LambdaRank::kChunk;
  module.def(
      "cumulative_discounts", [](int32_t ranks) { return to_numpy(cumulative_discounts(ranks)); },
      "ranks"_a);
  module.def("spare_keys", spare_keys, "rows"_a, "queries"_a);
  module.def("number_rows", number_rows, ReleaseGil(), "starts"_a, "first"_a, "query_of_row"_a);
  module.def("sort_by_score", sort_by_score, ReleaseGil(), "graded"_a);
  module.def("invert_ideal_dcg", invert_ideal_dcg, ReleaseGil(), "graded"_a, "depth"_a,
             "inverses"_a);
  module.def("weigh_queries", weigh_queries, ReleaseGil(), "ndcg"_a, "ledger"_a);
  module.def("sum_ndcg", sum_ndcg, ReleaseGil(), "ndcg"_a, "ledger"_a, "slot"_a);
  module.def("fill_lambdas", fill_lambdas, ReleaseGil(), "ranking"_a);
}

void bind_separation(py::module_& module) {
  bind_record<SortedClass, LabelledRows, int32_t, bool, ReadInts, int64_t, Floats, Queries,
              ReadLongs, Span<int64_t>, ReadLongs>(
      module, "SortedClass", "rows"_a, "output"_a, "is_positive"_a, "own_rows"_a, "first"_a,
      "scores"_a, "sorted"_a, "weights"_a, "sorted_weights"_a, "running_weights"_a);
  module.def("collect_class_scores", collect_class_scores, ReleaseGil(), "task"_a);
  module.def("sort_class_scores", sort_class_scores, ReleaseGil(), "task"_a);
  module.def("sum_outscoring", sum_outscoring, ReleaseGil(), "task"_a, "ledger"_a, "slot"_a);
  module.def("place_other_class", place_other_class, ReleaseGil(), "task"_a, "others"_a);
  module.def("sum_precisions", sum_precisions, ReleaseGil(), "task"_a, "others"_a, "ledger"_a,
             "slot"_a);
  module.def("add_widest_gap", add_widest_gap, ReleaseGil(), "task"_a, "others"_a, "scratch"_a,
             "ledger"_a, "slot"_a);
}

void bind_gradient_sample(py::module_& module) {
  bind_record<GradientSample, int64_t, int64_t, int64_t, uint64_t, double, double, GradientArrays,
              Floats, Queries, Span<uint8_t>, ReadFloats, Floats>(
      module, "GradientSample", "rows"_a, "first_row"_a, "total_rows"_a, "seed"_a, "top_rate"_a,
      "other_rate"_a, "gradients"_a, "sizes"_a, "sorted"_a, "chosen"_a, "weights"_a,
      "sampled_weights"_a);
  module.def("probe_sizes", probe_sizes, ReleaseGil(), "task"_a, "round"_a);
  module.def("sample_by_size", sample_by_size, ReleaseGil(), "task"_a, "round"_a);
}

}  // namespace

void bind_objectives(py::module_& module) {
  bind_losses(module);
  bind_ranking(module);
  bind_separation(module);
  bind_gradient_sample(module);
}

}  // namespace treemill
