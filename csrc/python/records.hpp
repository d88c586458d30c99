// Host arrays and plain structs on their way across the boundary.
#pragma once
#include "python/bindings.hpp"

namespace treemill {

template <class T>
using HostArray = py::array_t<T, py::array::c_style | py::array::forcecast>;

// Structs cross as arrays of a smaller type.
template <class Record, class T>
std::vector<Record> from_numpy(const HostArray<T>& array) {
  const auto first = reinterpret_cast<const Record*>(array.data());
  return {first, first + array.nbytes() / sizeof(Record)};
}

template <class T, class Record>
py::array_t<T> flattened(const std::vector<Record>& records) {
  py::array_t<T> array(records.size() * sizeof(Record) / sizeof(T));
  if (!records.empty()) memcpy(array.mutable_data(), records.data(), array.nbytes());
  return array;
}

template <class Work>
auto without_gil(const Work& work) {
  const py::gil_scoped_release released;
  return work();
}

inline void require(bool holds) {
  if (!holds) throw py::value_error("an array has the wrong size");
}

}  // namespace treemill
