#include "common/binning/statistics.hpp"
#include "python/bindings.hpp"

namespace treemill {

void bind_statistics(py::module_& module) {
  using Floats = Span<const float>;
  using Longs = Span<const int64_t>;
  bind_record<KeyedRows, Floats, Floats, Longs, int32_t, int64_t, Span<const int32_t>>(
      module, "KeyedRows", "first"_a, "second"_a, "keys"_a, "inner_folds"_a, "first_row"_a,
      "query_of_row"_a);
  bind_record<LabelTally, Floats, Floats, int32_t, bool, double, double>(
      module, "LabelTally", "labels"_a, "weights"_a, "targets"_a, "classes"_a, "weight_scale"_a,
      "label_scale"_a);
  module.def("read_codes", read_codes, ReleaseGil(), "bins"_a, "feature"_a, "codes"_a);
  module.def("write_pair_keys", write_pair_keys, ReleaseGil(), "first"_a, "second"_a, "keys"_a);
  module.def("sum_by_line", sum_by_line, ReleaseGil(), "rows"_a, "tally"_a, "sums"_a);
  module.def("write_line_bins", write_line_bins, ReleaseGil(), "rows"_a, "table"_a, "columns"_a,
             "bins"_a);
  module.def(
      "append_statistics",
      [](Longs plans, Longs keys, Floats values, int64_t rows, Floats encoded, Span<float> wider) {
        const int64_t count = plans.size * sizeof(int64_t) / sizeof(StatisticPlan);
        append_statistics({reinterpret_cast<const StatisticPlan*>(plans.data), count}, keys, values,
                          rows, encoded, wider);
      },
      ReleaseGil(), "plans"_a, "keys"_a, "values"_a, "rows"_a, "encoded"_a, "wider"_a);
}

}  // namespace treemill
