// A few rows of Python's own values. Each cell is read through the view or the dictionary that
// would read its whole column.
#pragma once
#include <cmath>
#include <optional>

#include "common/binning/dictionary.hpp"
#include "python/records.hpp"

namespace treemill {

class CellReader {
 public:
  // `views` has two for each feature: for an int64 and for a float64, or with null storage if the
  // model never reads it. A feature with `ticks` takes the int64 that they make of its values.
  CellReader(std::vector<py::str> names, const HostArray<uint8_t>& views,
             const std::vector<std::optional<Dictionary*>>& dictionaries,
             std::vector<py::object> ticks, bool refuses_unseen, bool takes_matrices)
      : refuses_unseen_(refuses_unseen),
        takes_matrices_(takes_matrices),
        numpy_float_(py::module_::import("numpy").attr("floating")) {
    const std::vector<ColumnView> pairs = from_numpy<ColumnView>(views);
    const size_t width = names.size();
    require(pairs.size() == 2 * width && dictionaries.size() == width && ticks.size() == width);
    for (size_t i = 0; i < width; ++i) {
      rules_.push_back(
          {names[i], pairs[2 * i], pairs[2 * i + 1], dictionaries[i].value_or(nullptr), ticks[i]});
    }
  }

  size_t width() const { return rules_.size(); }

  // Each fills `width` floats for a row, or says that it leaves the row to the columns' reader.
  bool read_dict(py::handle cells, float* out) const {
    return PyDict_CheckExact(cells.ptr()) && each_cell(out, [&](size_t column) -> Cell {
             PyObject* const value = PyDict_GetItem(cells.ptr(), rules_[column].name.ptr());
             return value ? read(rules_[column], py::reinterpret_borrow<py::object>(value))
                          : Cell{};
           });
  }

  bool read_line(const py::array& matrix, py::ssize_t row, float* out) const {
    if (!takes_matrices_ || matrix.ndim() != 2 || size_t(matrix.shape(1)) != width()) return false;
    const bool is_single = py::isinstance<py::array_t<float>>(matrix);
    if (!is_single && !py::isinstance<py::array_t<double>>(matrix)) return false;
    const auto first = static_cast<const uint8_t*>(matrix.data()) + row * matrix.strides(0);
    const py::ssize_t across = matrix.strides(1);
    return each_cell(out, [&](py::ssize_t column) {
      const uint8_t* const at = first + column * across;
      return read_real(rules_[column], is_single ? load<float>(at) : load<double>(at));
    });
  }

 private:
  using Cell = std::optional<float>;  // Nothing for a value that is left to the columns' reader.

  struct Rule {
    py::str name;
    ColumnView whole, real;
    const Dictionary* dictionary;
    py::object ticks;

    bool is_unused() const { return real.storage == Storage::kNull; }
    bool takes_numbers() const { return !dictionary && ticks.is_none(); }
  };

  template <class Read>
  bool each_cell(float* out, const Read& read_cell) const {
    for (size_t column = 0; column < width(); ++column) {
      const Cell cell = read_cell(column);
      if (!cell) return false;
      out[column] = *cell;
    }
    return true;
  }

  Cell read(const Rule& rule, const py::object& value) const {
    PyObject* const raw = value.ptr();
    if (value.is_none()) return kMissing;
    if (PyFloat_Check(raw)) return read_real(rule, PyFloat_AS_DOUBLE(raw));
    if (!rule.ticks.is_none()) return read_whole(rule, rule.ticks(value));
    if (PyUnicode_Check(raw)) return read_text(rule, raw);
    if (rule.dictionary) return {};
    if (PyLong_Check(raw) || !py::isinstance(value, numpy_float_)) return read_whole(rule, value);
    return read_real(rule, value.cast<double>());
  }

  Cell read_text(const Rule& rule, PyObject* text) const {
    Py_ssize_t size;
    const char* const bytes = PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes) return declined();
    if (!rule.dictionary) return rule.is_unused() ? Cell(kMissing) : Cell{};
    const int32_t code = rule.dictionary->find({bytes, size_t(size)});
    return checked(rule, code < 0 ? kMissing : float(code));
  }

  Cell read_whole(const Rule& rule, const py::object& value) const {
    const int64_t whole = PyLong_AsLongLong(value.ptr());
    if (whole == -1 && PyErr_Occurred()) return declined();
    return through(rule, rule.whole, &whole);
  }

  Cell read_real(const Rule& rule, double real) const {
    if (std::isnan(real)) return kMissing;
    if (!rule.takes_numbers()) return {};
    // As in a column, a category that is no whole number is matched as a float32.
    if (rule.real.reading == Reading::kCategory && std::floor(real) < real) real = float(real);
    return through(rule, rule.real, &real);
  }

  Cell through(const Rule& rule, ColumnView view, const void* cell) const {
    view.address = static_cast<const uint8_t*>(cell);
    return checked(rule, view.value(0));
  }

  // Of a value that was present.
  Cell checked(const Rule& rule, float encoded) const {
    return refuses_unseen_ && std::isnan(encoded) && !rule.is_unused() ? Cell{} : encoded;
  }

  static Cell declined() {
    PyErr_Clear();
    return {};
  }

  std::vector<Rule> rules_;
  bool refuses_unseen_, takes_matrices_;
  py::object numpy_float_;
};

}  // namespace treemill
