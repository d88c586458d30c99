#include "common/objectives/survival.hpp"
#include "python/bindings.hpp"

namespace treemill {

void bind_survival(py::module_& module) {
  py::class_<Lifetimes>(module, "Lifetimes", py::module_local())
      .def(py::init([](const std::string& noise, double scale) {
             return Lifetimes{Noise(position_of(noise, kNoiseNames)), scale};
           }),
           "noise"_a, "scale"_a);
  module.def("fill_lifetime_gradients", fill_lifetime_gradients, ReleaseGil(), "model"_a, "rows"_a,
             "out"_a);
  module.def("sum_lifetime_losses", sum_lifetime_losses, ReleaseGil(), "model"_a, "rows"_a,
             "ledger"_a, "slot"_a);
  bind_record<RiskSets, LabelledRows, Span<const int32_t>, Span<const double>, double,
              Span<int64_t>, Span<int64_t>, Span<const int64_t>, Span<double>>(
      module, "RiskSets", "rows"_a, "time_of_row"_a, "events"_a, "scale"_a, "highest"_a, "risks"_a,
      "at_risk"_a, "hazards"_a)
      .attr("CHUNK") = RiskSets::kChunk;
  module.def("find_highest_score", find_highest_score, ReleaseGil(), "task"_a);
  module.def("sum_risks", sum_risks, ReleaseGil(), "task"_a);
  module.def("fill_cox_gradients", fill_cox_gradients, ReleaseGil(), "task"_a, "out"_a);
  module.def("sum_cox_losses", sum_cox_losses, ReleaseGil(), "task"_a, "ledger"_a, "slot"_a);
}

}  // namespace treemill
