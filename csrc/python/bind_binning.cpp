// Column views, the survey, packing and the merging of exclusive features.
#include <cstddef>

#include "common/binning/exclusive_features.hpp"
#include "common/binning/packing.hpp"
#include "common/binning/survey.hpp"
#include "common/binning/upload.hpp"
#include "python/records.hpp"

namespace treemill {
namespace {

// Addresses are integers here because a batch is described anew for each of many small pieces.
std::unique_ptr<Batch> make_batch(const HostArray<uint8_t>& views, int64_t span, int64_t rows,
                                  uintptr_t kept) {
  return std::make_unique<Batch>(from_numpy<ColumnView>(views), span, rows,
                                 reinterpret_cast<int64_t*>(kept));
}

// The NumPy type of a struct that Python fills in.
struct Field {
  const char *name, *format;
  size_t offset;
};

template <class Record>
py::dtype record_type(std::initializer_list<Field> fields) {
  py::list names, formats, offsets;
  for (const Field& field : fields) {
    names.append(field.name), formats.append(field.format), offsets.append(field.offset);
  }
  return {names, formats, offsets, sizeof(Record)};
}

py::dtype column_view_type() {
  constexpr size_t kLookup = offsetof(ColumnView, lookup);
  return record_type<ColumnView>({
      {"address", "i8", offsetof(ColumnView, address)},
      {"stride", "i8", offsetof(ColumnView, stride)},
      {"validity", "i8", offsetof(ColumnView, validity)},
      {"first_bit", "i8", offsetof(ColumnView, first_bit)},
      {"storage", "i4", offsetof(ColumnView, storage)},
      {"reading", "i4", offsetof(ColumnView, reading)},
      {"origin", "i8", offsetof(ColumnView, origin)},
      {"unit", "f8", offsetof(ColumnView, unit)},
      {"lookup", "i8", kLookup + offsetof(Span<const LookupEntry>, data)},
      {"lookup_size", "i8", kLookup + offsetof(Span<const LookupEntry>, size)},
  });
}

py::dtype lookup_entry_type() {
  return record_type<LookupEntry>(
      {{"key", "i8", offsetof(LookupEntry, key)}, {"value", "f4", offsetof(LookupEntry, value)}});
}

void bind_columns(py::module_& module) {
  module.def("column_view_type", column_view_type);
  module.def("lookup_entry_type", lookup_entry_type);
  module.def("storage_names", [] {
    return std::vector<std::string>(std::begin(kStorageNames), std::end(kStorageNames));
  });
  module.attr("READ_TIME") = int32_t(Reading::kTime);
  module.attr("READ_INDEX") = int32_t(Reading::kIndex);
  module.attr("READ_CATEGORY") = int32_t(Reading::kCategory);
  py::class_<Batch>(module, "Batch", py::module_local())
      .def(py::init(&make_batch), "views"_a, "span"_a, "rows"_a, "kept"_a)
      .def("placed_bytes", &Batch::placed_bytes)
      .def(
          "place",
          [](Batch& batch, uintptr_t block) { batch.place(reinterpret_cast<uint8_t*>(block)); },
          ReleaseGil(), "block"_a);
  py::class_<Upload>(module, "Upload", py::module_local())
      .def(py::init([](const HostArray<uint8_t>& views, int64_t rows) {
             return Upload(from_numpy<ColumnView>(views), rows);
           }),
           "views"_a, "rows"_a)
      .def("bytes", &Upload::bytes)
      .def(
          "send",
          [](const Upload& upload, uintptr_t block) {
            const auto to = reinterpret_cast<uint8_t*>(block);
            return flattened<uint8_t>(without_gil([&] { return upload.send(to); }));
          },
          "block"_a);
  py::class_<Buffer<uint8_t>>(module, "Scratch", py::module_local())
      .def(py::init([](int64_t size, bool spilled) {
             return spilled ? without_gil([&] { return Buffer<uint8_t>::spilled(size); })
                            : Buffer<uint8_t>(size);
           }),
           "size"_a, "spilled"_a = false)
      .def("zero", &Buffer<uint8_t>::zero)
      .def("address", [](const Buffer<uint8_t>& scratch) { return uintptr_t(scratch.data()); });
  module.def(
      "write_floats",
      [](const Batch& batch, Span<float> matrix) {
        require(matrix.size == batch.view.rows * batch.width());
        without_gil([&] { write_floats(batch, matrix); });
      },
      "batch"_a, "matrix"_a);
  module.def(
      "count_values",
      [](const Batch& batch) {
        const ValueCounts found = without_gil([&] { return count_values(batch); });
        return std::pair(to_numpy(found.keys), to_numpy(found.counts));
      },
      "batch"_a);
  module.def("take_values", take_values, ReleaseGil(), "values"_a, "lines"_a, "order"_a, "taken"_a);
  module.def("hold_out", hold_out, ReleaseGil(), "numbers"_a, "first"_a, "fraction"_a, "seed"_a,
             "flags"_a);
}

void bind_survey(py::module_& module) {
  py::class_<DistinctValues>(module, "DistinctValues", py::module_local())
      .def(py::init<int64_t, int32_t>(), "width"_a, "max_bin"_a)
      .def("add", &DistinctValues::add, ReleaseGil(), "batch"_a)
      .def("status", [](const DistinctValues& own) { return flattened<uint32_t>(own.status()); })
      .def("entries", [](const DistinctValues& own) { return flattened<uint32_t>(own.entries()); });
  module.def(
      "fill_sample",
      [](const Batch& batch, Span<uint32_t> keys, int64_t slots, int64_t step, int64_t first_row) {
        require(keys.size == batch.width() * slots && first_row >= 0);
        without_gil([&] { fill_sample(batch, {keys, slots, step, first_row}); });
      },
      "batch"_a, "keys"_a, "slots"_a, "step"_a, "first_row"_a);
  module.def(
      "sampled_rows",
      [](int64_t slots, int64_t step) {
        std::vector<int64_t> rows(slots);
        for (int64_t slot = 0; slot < slots; ++slot)
          rows[slot] = Sample{{}, slots, step, 0}.row(slot);
        return to_numpy(std::move(rows));
      },
      "slots"_a, "step"_a);
  module.def(
      "quantile_cuts",
      [](Span<uint32_t> keys, int64_t slots, HostArray<int64_t> columns, int32_t max_bin) {
        const auto chosen = from_numpy<int64_t>(columns);
        return to_numpy(without_gil([&] { return quantile_cuts(keys, slots, chosen, max_bin); }));
      },
      "keys"_a, "slots"_a, "columns"_a, "max_bin"_a);
  module.def(
      "cuts_between",
      [](HostArray<uint32_t> keys) {
        std::vector<float> cuts;
        for (py::ssize_t i = 1; i < keys.size(); ++i) {
          cuts.push_back(cut_between(keys.data()[i - 1], keys.data()[i]));
        }
        return to_numpy(cuts);
      },
      "keys"_a);
}

void bind_packing(py::module_& module) {
  py::class_<Packer>(module, "Packer", py::module_local())
      .def(py::init([](const BinMatrix& matrix, HostArray<float> cuts) {
             return Packer(matrix, from_numpy<float>(cuts));
           }),
           py::keep_alive<1, 2>(), "matrix"_a, "cuts"_a)
      .def("add", &Packer::add, ReleaseGil(), "batch"_a, "first_row"_a);
  module.def(
      "read_bins",
      [](const BinMatrix& matrix, HostArray<int64_t> features, HostArray<int64_t> rows) {
        return to_numpy(
            read_bins(matrix, from_numpy<int64_t>(features), from_numpy<int64_t>(rows)));
      },
      "matrix"_a, "features"_a, "rows"_a);
  module.def("count_bins", count_bins, ReleaseGil(), "matrix"_a, "rows"_a, "counts"_a);
  module.def("take_rows", take_rows, ReleaseGil(), "matrix"_a, "order"_a, "taken"_a);
  module.def(
      "propose_merges",
      [](HostArray<uint16_t> sample, HostArray<int64_t> bins) {
        require(sample.shape(0) == bins.size());
        const MergePlan plan =
            propose_merges(sample.data(), sample.shape(1), from_numpy<int64_t>(bins));
        return std::pair(to_numpy(plan.leader), to_numpy(plan.default_bin));
      },
      "sample"_a, "bins"_a);
  module.def(
      "find_conflicts",
      [](const BinMatrix& from, HostArray<int32_t> features) {
        const auto layout = from_numpy<FeatureCoding>(features);
        require(layout.size() == from.features.size());
        return to_numpy(without_gil([&] { return find_conflicts(from, layout); }));
      },
      "matrix"_a, "features"_a);
  module.def("write_merged", write_merged, ReleaseGil(), "matrix"_a, "merged"_a);
}

}  // namespace

void bind_binning(py::module_& module) {
  bind_columns(module);
  bind_survey(module);
  bind_packing(module);
}

}  // namespace treemill
