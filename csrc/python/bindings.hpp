// Bindings are compiled once and linked into both modules, so classes need py::module_local().
#pragma once
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/typing.h>

#include <span>
#include <string>
#include <type_traits>

#include "common/backend.hpp"

namespace treemill {

namespace py = pybind11;
using namespace py::literals;  // Arguments are named for the stub, which `make stubs` writes.
using ReleaseGil = py::call_guard<py::gil_scoped_release>;

// The address and length of a C-contiguous array of `dtype` in the backend's memory.
Span<char> contiguous_array(py::handle array, const py::dtype& dtype, bool writable);

template <class T>
py::array_t<T> to_numpy(std::vector<T> values) {
  auto* held = new std::vector<T>(std::move(values));
  const py::capsule owner(held, [](void* vector) { delete static_cast<std::vector<T>*>(vector); });
  return py::array_t<T>(held->size(), held->data(), owner);
}

// Binds an aggregate, which Python builds from its fields in order and which keeps them alive.
template <class Record, class... Fields>
py::class_<Record> bind_record(py::module_& module, const char* name, auto... field_names) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return py::class_<Record>(module, name, py::module_local())
        .def(py::init<Fields...>(), field_names..., py::keep_alive<1, kIndex + 2>()...);
  }(std::index_sequence_for<Fields...>());
}

// Where `name` stands among `names`. Anything else is a ValueError.
int32_t position_of(const std::string& name, std::span<const char* const> names);

void bind_backend(py::module_& module);

void bind_arrow(py::module_& module);

void bind_cells(py::module_& module);

void bind_binning(py::module_& module);

void bind_entries(py::module_& module);

void bind_statistics(py::module_& module);

void bind_objectives(py::module_& module);

void bind_survival(py::module_& module);

void bind_grower(py::module_& module);

void bind_predict(py::module_& module);

}  // namespace treemill

// A Span argument takes a NumPy array on the CPU, a CuPy array on the GPU, or None. It borrows:
// an object that keeps one needs py::keep_alive.
template <class T>
struct pybind11::detail::type_caster<treemill::Span<T>> {
  PYBIND11_TYPE_CASTER(treemill::Span<T>, const_name("numpy.typing.NDArray[") +
                                              npy_format_descriptor<std::remove_const_t<T>>::name +
                                              const_name("] | None"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const auto [data, size] = treemill::contiguous_array(
        source, dtype::of<std::remove_const_t<T>>(), !std::is_const_v<T>);
    value = {reinterpret_cast<T*>(data), size};
    return true;
  }
};
