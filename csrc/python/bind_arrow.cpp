// Arrow's record batches: views of their numbers, and dictionaries of their categories.
#include <optional>

#include "common/binning/dictionary.hpp"
#include "common/threads.hpp"
#include "python/records.hpp"

namespace treemill {
namespace {

using Capsules = std::pair<py::capsule, py::capsule>;

ArrowColumn opened(const Capsules& batch) {
  const ArrowArray& array = *batch.second.get_pointer<const ArrowArray>();
  return {*batch.first.get_pointer<const ArrowSchema>(), array, array.offset};
}

py::array_t<uint8_t> describe_arrow(const Capsules& batch, const HostArray<int64_t>& places) {
  const ArrowColumn parent = opened(batch);
  std::vector<ColumnView> views;
  for (const int64_t place : from_numpy<int64_t>(places)) {
    views.push_back(parent.child(place).view());
  }
  return flattened<uint8_t>(views);
}

// Calls work(i, the column at places[i], its row of the result) without the GIL.
template <class T, class Work>
py::array_t<T> each_column(const Capsules& batch, const std::vector<int64_t>& places,
                           const Work& work) {
  const ArrowColumn parent = opened(batch);
  const int64_t rows = parent.array.length, width = places.size();
  py::array_t<T> result({width, rows});
  T* const cells = result.mutable_data();
  without_gil([&] {
    constexpr int64_t kWorthAThread = 1 << 14;
    parallel_ranges(width, ceil_div(kWorthAThread, rows + 1), [&](int64_t i, int64_t end, int) {
      for (; i < end; ++i) work(i, parent.child(places[i]), Span<T>{cells + i * rows, rows});
    });
  });
  return result;
}

py::array_t<int32_t> learn_columns(const Capsules& batch, const std::vector<int64_t>& places,
                                   const std::vector<Dictionary*>& dictionaries,
                                   const std::optional<HostArray<int64_t>>& counted) {
  const Span<const int64_t> rows{counted ? counted->data() : nullptr,
                                 counted ? counted->size() : 0};
  require(places.size() == dictionaries.size());
  require(rows.empty() || (rows[0] >= 0 && rows[rows.size - 1] < opened(batch).array.length));
  return each_column<int32_t>(batch, places, [&](int64_t i, ArrowColumn column, Span<int32_t> ids) {
    learn_values(column, counted ? &rows : nullptr, *dictionaries[i], ids);
  });
}

std::pair<py::array_t<float>, std::vector<int64_t>> find_columns(
    const Capsules& batch, const std::vector<int64_t>& places,
    const std::vector<Dictionary*>& dictionaries) {
  require(places.size() == dictionaries.size());
  std::vector<int64_t> unknown(places.size());
  auto codes =
      each_column<float>(batch, places, [&](int64_t i, ArrowColumn column, Span<float> to) {
        unknown[i] = find_values(column, *dictionaries[i], to);
      });
  return {std::move(codes), std::move(unknown)};
}

std::unique_ptr<Dictionary> dictionary_of(const std::vector<std::string>& texts) {
  auto dictionary = std::make_unique<Dictionary>();
  for (const std::string& text : texts) dictionary->add(text, 0);
  return dictionary;
}

void add_numbers(Dictionary& dictionary, HostArray<int64_t> keys, HostArray<int64_t> counts) {
  require(keys.size() == counts.size());
  for (py::ssize_t i = 0; i < keys.size(); ++i) {
    const auto key = reinterpret_cast<const char*>(keys.data() + i);
    dictionary.add({key, sizeof(int64_t)}, counts.data()[i]);
  }
}

}  // namespace

void bind_arrow(py::module_& module) {
  py::class_<Dictionary>(module, "Dictionary", py::module_local())
      .def(py::init(&dictionary_of), "texts"_a)
      .def("size", &Dictionary::size)
      .def("add_numbers", add_numbers, "keys"_a, "counts"_a)
      .def("contents", [](Dictionary& dictionary) {
        auto [ids, counts, ends, bytes] = dictionary.contents();
        return std::tuple(to_numpy(std::move(ids)), to_numpy(std::move(counts)),
                          to_numpy(std::move(ends)), to_numpy(std::move(bytes)));
      });
  module.def("describe_arrow", describe_arrow, "batch"_a, "places"_a);
  module.def("learn_columns", learn_columns, "batch"_a, "places"_a, "dictionaries"_a, "counted"_a);
  module.def("find_columns", find_columns, "batch"_a, "places"_a, "dictionaries"_a);
}

}  // namespace treemill
