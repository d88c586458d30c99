// A sparse matrix's stored entries, and the lists of bins that are made of them. All on the host.
#include "common/binning/compressed.hpp"
#include "common/binning/entries.hpp"
#include "python/records.hpp"

namespace treemill {
namespace {

StoredEntries stored_entries(const Batch& values, const py::object& /* kept alive */,
                             Span<const int32_t> rows, Span<const int64_t> starts,
                             Span<const int64_t> chosen) {
  require(values.width() == 1 && values.view.span == rows.size);
  return {values.columns[0], rows, starts, chosen};
}

std::pair<py::array_t<int64_t>, py::array_t<uint64_t>> starts_and_entries(Lists lists) {
  const py::ssize_t count = lists.starts.back();
  ListEntry* const held = lists.entries.release();
  const py::capsule owner(held, [](void* own) { delete[] static_cast<ListEntry*>(own); });
  const auto* const first = reinterpret_cast<const uint64_t*>(held);
  return {to_numpy(std::move(lists.starts)), py::array_t<uint64_t>(count, first, owner)};
}

}  // namespace

void bind_entries(py::module_& module) {
  module.attr("FEWEST_SAMPLED") = kFewestSampled;
  py::class_<StoredEntries>(module, "StoredEntries", py::module_local())
      .def(py::init(&stored_entries), "values"_a, "owner"_a, "rows"_a, "starts"_a, "chosen"_a,
           py::keep_alive<1, 3>(), py::keep_alive<1, 4>(), py::keep_alive<1, 5>(),
           py::keep_alive<1, 6>())
      .def(
          "cuts",
          [](const StoredEntries& entries, Span<const uint8_t> uses, int32_t max_bin) {
            const Span<const RowUse> typed{reinterpret_cast<const RowUse*>(uses.data), uses.size};
            EntryCuts found =
                without_gil([&] { return cuts_from_entries(entries, typed, max_bin); });
            return std::tuple(to_numpy(std::move(found.cuts)), to_numpy(std::move(found.counts)),
                              to_numpy(std::move(found.merges)));
          },
          "uses"_a, "max_bin"_a)
      .def(
          "lists",
          [](const StoredEntries& entries, Span<const int32_t> places, Span<const float> cuts,
             Span<const int64_t> cut_starts) {
            require(cut_starts.size == entries.chosen.size + 1);
            return starts_and_entries(
                without_gil([&] { return list_bins(entries, places, cuts, cut_starts); }));
          },
          "places"_a, "cuts"_a, "cut_starts"_a);
  module.def(
      "transpose_entries",
      [](Span<const uint8_t> values, Span<const int32_t> columns, Span<const int64_t> row_starts,
         Span<uint8_t> sorted, Span<int32_t> rows, Span<int64_t> starts) {
        require(sorted.size == values.size && rows.size == columns.size && starts.size > 0);
        return transpose_entries({values, columns, row_starts}, {sorted, rows, starts});
      },
      ReleaseGil(), "values"_a, "columns"_a, "row_starts"_a, "sorted"_a, "rows"_a, "starts"_a);
  module.def(
      "spread_entries",
      [](Span<const uint8_t> values, Span<const int32_t> columns, Span<const int64_t> row_starts,
         Span<const int32_t> places, char kind, int64_t width, Span<uint8_t> matrix) {
        spread_entries({values, columns, row_starts}, places, kind, width, matrix);
      },
      ReleaseGil(), "values"_a, "columns"_a, "row_starts"_a, "places"_a, "kind"_a, "width"_a,
      "matrix"_a);
  module.def(
      "rare_cuts",
      [](Span<const float> values, int32_t max_bin) {
        return to_numpy(rare_cuts(values, max_bin));
      },
      "values"_a, "max_bin"_a);
  module.def(
      "take_listed_rows",
      [](const BinMatrix& from, Span<const int64_t> order) {
        return starts_and_entries(without_gil([&] { return take_listed_rows(from, order); }));
      },
      "matrix"_a, "order"_a);
  module.def("pack_lists", pack_lists, ReleaseGil(), "matrix"_a, "packed"_a);
}

}  // namespace treemill
