// Arrays, errors and the bin matrix: what the other bindings build on.
#include "common/binning/bin_matrix.hpp"
#include "common/limits.hpp"
#include "python/bindings.hpp"

namespace treemill {
namespace {

using Table = py::array_t<int64_t, py::array::c_style | py::array::forcecast>;

void raise(const char* name, const std::exception& error) {
  py::set_error(py::module_::import("treemill.errors").attr(name), error.what());
}

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const DeviceError& error) {
    raise("DeviceError", error);
  } catch (const DataError& error) {
    raise("DataError", error);
  } catch (const ConfigError& error) {
    raise("ConfigError", error);
  }
}

BinMatrix make_bin_matrix(int64_t rows, Span<const uint8_t> data, Table columns, Table features,
                          std::optional<Table> lists) {
  BinMatrix matrix{rows, {const_cast<uint8_t*>(data.data), data.size}, {}, {}, {}};
  if (lists) matrix.lists.assign(lists->data(), lists->data() + lists->size());
  const auto narrow = [](int64_t value) {
    return int32_t(clamped<int64_t>(value, INT32_MIN, INT32_MAX));
  };
  for (py::ssize_t i = 0; i < columns.shape(0); ++i) {
    matrix.columns.push_back(
        {columns.at(i, 0), narrow(columns.at(i, 1)), narrow(columns.at(i, 2))});
  }
  for (py::ssize_t i = 0; i < features.shape(0); ++i) {
    matrix.features.push_back({narrow(features.at(i, 0)), narrow(features.at(i, 1)),
                               narrow(features.at(i, 2)), narrow(features.at(i, 3))});
  }
  matrix.validate();
  return matrix;
}

void set_lender(py::typing::Callable<uintptr_t(size_t)> lend,
                py::typing::Callable<void(uintptr_t)> take_back) {
  backend::set_lender({[lend = lend.release()](size_t bytes) {
                         const py::gil_scoped_acquire held;
                         return reinterpret_cast<void*>(lend(bytes).cast<uintptr_t>());
                       },
                       [take_back = take_back.release()](void* memory) {
                         if (!Py_IsInitialized()) return;
                         const py::gil_scoped_acquire held;
                         const py::error_scope pending;
                         take_back(reinterpret_cast<uintptr_t>(memory));
                       }});
}

}  // namespace

Span<char> contiguous_array(py::handle array, const py::dtype& dtype, bool writable) {
  if (backend::is_cuda()) {
    const py::dict description = array.attr("__cuda_array_interface__");
    const auto [address, read_only] = description["data"].cast<std::pair<uintptr_t, bool>>();
    if (py::dtype::from_args(description["typestr"]).equal(dtype) &&
        array.attr("flags").attr("c_contiguous").cast<bool>() && !(writable && read_only)) {
      return {reinterpret_cast<char*>(address), array.attr("size").cast<int64_t>()};
    }
  } else if (py::isinstance<py::array>(array)) {
    // NumPy's interface would take longer to describe one row than the trees take to score it.
    const auto host = py::reinterpret_borrow<py::array>(array);
    if (host.dtype().equal(dtype) && host.flags() & py::array::c_style &&
        (!writable || host.writeable())) {
      return {static_cast<char*>(const_cast<void*>(host.data())), host.size()};
    }
  }
  throw py::type_error(std::string("expected a ") + (writable ? "writable " : "") +
                       "C-contiguous array of " + std::string(py::str(dtype)));
}

int32_t position_of(const std::string& name, std::span<const char* const> names) {
  for (size_t position = 0; position < names.size(); ++position) {
    if (name == names[position]) return position;
  }
  throw py::value_error("the backend has nothing called " + name);
}

void bind_backend(py::module_& module) {
  py::register_local_exception_translator(translate);
  module.attr("MOST_LEAVES") = kMaxLeaves;
  module.attr("MOST_ROWS") = kMaxRows;
  module.attr("ROW_PADDING") = kRowPadding;
  module.def("device_count", backend::device_count);
  module.def("current_card", backend::current_card_number);
  module.def("capability", backend::capability, "card"_a);
  module.def("set_lender", set_lender, "lend"_a, "take_back"_a);
  module.def("set_threads", backend::set_threads, "threads"_a);
  module.def("held_bytes", backend::held_bytes);
  module.def("set_ceiling", backend::set_ceiling, "size"_a);
  module.def(
      "is_spilled",
      [](uintptr_t address) { return backend::is_spilled(reinterpret_cast<void*>(address)); },
      "address"_a);
  module.def("take_peak_bytes", backend::take_peak_bytes);
  module.def("synchronize", backend::synchronize, ReleaseGil());
  py::class_<BinMatrix>(module, "BinMatrix", py::module_local())
      .def(py::init(&make_bin_matrix), "rows"_a, "data"_a, "columns"_a, "features"_a,
           "lists"_a = py::none(), py::keep_alive<1, 3>());
}

}  // namespace treemill
