// Column views, the survey, packing and bundling.
#include "common/binning/exclusive_features.hpp"
#include "common/binning/packing.hpp"
#include "common/binning/survey.hpp"
#include "python/bindings.hpp"

namespace treemill {
namespace {

template <class T>
using HostArray = py::array_t<T, py::array::c_style | py::array::forcecast>;

// Structs cross the boundary as arrays of a smaller type.
template <class Record, class T>
std::vector<Record> from_numpy(const HostArray<T>& array) {
  const auto first = reinterpret_cast<const Record*>(array.data());
  return {first, first + array.nbytes() / sizeof(Record)};
}

template <class T, class Record>
py::array_t<T> flattened(const std::vector<Record>& records) {
  return py::array_t<T>(records.size() * sizeof(Record) / sizeof(T),
                        reinterpret_cast<const T*>(records.data()));
}

template <class Work>
auto without_gil(const Work& work) {
  const py::gil_scoped_release released;
  return work();
}

void require(bool holds) {
  if (!holds) throw py::value_error("an array has the wrong size");
}

// Addresses are integers here because a batch is described anew for each of many small pieces.
Batch make_batch(const HostArray<uint8_t>& views, uintptr_t placed_views, int64_t span,
                 int64_t rows, uintptr_t kept, int64_t kept_origin) {
  std::vector<ColumnView> columns = from_numpy<ColumnView>(views);
  const Span<const ColumnView> placed{reinterpret_cast<ColumnView*>(placed_views),
                                      int64_t(columns.size())};
  return {{placed, span, rows, reinterpret_cast<int64_t*>(kept), kept_origin}, std::move(columns)};
}

void bind_columns(py::module_& module) {
  py::class_<Batch>(module, "Batch", py::module_local()).def(py::init(&make_batch));
  py::class_<Buffer<uint8_t>>(module, "Scratch", py::module_local())
      .def(py::init<int64_t>())
      .def("zero", &Buffer<uint8_t>::zero)
      .def("address", [](const Buffer<uint8_t>& scratch) { return uintptr_t(scratch.data()); });
  module.def("describe_arrow", [](py::capsule schema, py::capsule array) {
    std::vector<ColumnView> columns;
    const int64_t rows = describe_arrow(schema.get_pointer(), array.get_pointer(), columns);
    return py::make_tuple(rows, flattened<uint8_t>(columns));
  });
  module.def("write_floats", [](const Batch& batch, Span<float> matrix) {
    require(matrix.size == batch.view.rows * batch.width());
    without_gil([&] { write_floats(batch, matrix); });
  });
  module.def("count_values", [](const Batch& batch) {
    const ValueCounts found = without_gil([&] { return count_values(batch); });
    return py::make_tuple(to_numpy(found.keys), to_numpy(found.counts));
  });
  module.def("hold_out", hold_out, ReleaseGil());
  module.def("stage_rows",
             [](HostArray<int64_t> copies, int64_t begin, int64_t rows, uintptr_t to) {
               const std::vector<RowCopy> list = from_numpy<RowCopy>(copies);
               without_gil([&] { stage_rows(list, begin, rows, reinterpret_cast<uint8_t*>(to)); });
             });
}

void bind_survey(py::module_& module) {
  py::class_<DistinctValues>(module, "DistinctValues", py::module_local())
      .def(py::init<int64_t, int32_t>())
      .def("add", &DistinctValues::add, ReleaseGil())
      .def("status", [](const DistinctValues& own) { return flattened<uint32_t>(own.status()); })
      .def("entries", [](const DistinctValues& own) { return flattened<uint32_t>(own.entries()); });
  module.def("fill_sample", [](const Batch& batch, Span<uint32_t> keys, int64_t slots, int64_t step,
                               int64_t first_row) {
    require(keys.size == batch.width() * slots && first_row >= 0);
    without_gil([&] { fill_sample(batch, {keys, slots, step, first_row}); });
  });
  module.def("quantile_cuts", [](Span<uint32_t> keys, int64_t slots, HostArray<int64_t> columns,
                                 int32_t max_bin) {
    const auto chosen = from_numpy<int64_t>(columns);
    return to_numpy(without_gil([&] { return quantile_cuts(keys, slots, chosen, max_bin); }));
  });
  module.def("cuts_between", [](HostArray<uint32_t> keys) {
    std::vector<float> cuts;
    for (py::ssize_t i = 1; i < keys.size(); ++i) {
      cuts.push_back(cut_between(keys.data()[i - 1], keys.data()[i]));
    }
    return to_numpy(cuts);
  });
}

void bind_packing(py::module_& module) {
  py::class_<Packer>(module, "Packer", py::module_local())
      .def(py::init([](const BinMatrix& matrix, HostArray<float> cuts) {
             return Packer(matrix, from_numpy<float>(cuts));
           }),
           py::keep_alive<1, 2>())
      .def("add", &Packer::add, ReleaseGil());
  module.def("read_bins", [](const BinMatrix& matrix, HostArray<int64_t> features,
                             HostArray<int64_t> rows) {
    return to_numpy(read_bins(matrix, from_numpy<int64_t>(features), from_numpy<int64_t>(rows)));
  });
  module.def("take_rows", take_rows, ReleaseGil());
  module.def("propose_bundles", [](HostArray<uint16_t> sample, HostArray<int64_t> bins) {
    require(sample.shape(0) == bins.size());
    const BundlePlan plan =
        propose_bundles(sample.data(), sample.shape(1), from_numpy<int64_t>(bins));
    return py::make_tuple(to_numpy(plan.leader), to_numpy(plan.default_bin));
  });
  module.def("find_conflicts", [](const BinMatrix& from, HostArray<int32_t> features) {
    const auto layout = from_numpy<FeatureCoding>(features);
    require(layout.size() == from.features.size());
    return to_numpy(without_gil([&] { return find_conflicts(from, layout); }));
  });
  module.def("write_bundles", write_bundles, ReleaseGil());
}

}  // namespace

void bind_binning(py::module_& module) {
  bind_columns(module);
  bind_survey(module);
  bind_packing(module);
}

}  // namespace treemill
