// Encoding a few rows of Python's own values, and scoring one.
#include "common/predict/predictor.hpp"
#include "python/brief_release.hpp"
#include "python/cell_reader.hpp"

namespace treemill {
namespace {

using MaybeFloats = std::optional<py::array_t<float>>;

template <class Read>
MaybeFloats each_row(const CellReader& reader, py::ssize_t rows, const Read& read) {
  py::array_t<float> matrix({rows, py::ssize_t(reader.width())});
  for (py::ssize_t row = 0; row < rows; ++row) {
    if (!read(row, matrix.mutable_data() + row * reader.width())) return {};
  }
  return matrix;
}

MaybeFloats read_rows(const CellReader& reader, const py::typing::List<py::object>& rows) {
  return each_row(reader, rows.size(), [&](py::ssize_t row, float* out) {
    return reader.read_dict(py::object(rows[row]), out);
  });
}

MaybeFloats read_matrix(const CellReader& reader, const py::array& matrix) {
  return each_row(reader, matrix.shape(0),
                  [&](py::ssize_t row, float* out) { return reader.read_line(matrix, row, out); });
}

// One call for a row, since threads that share a model take turns at whatever needs the GIL.
class RowScorer {
 public:
  RowScorer(const Predictor& predictor, const CellReader& reader, int32_t trees, int32_t outputs,
            const std::string& link)
      : predictor_(predictor),
        reader_(reader),
        trees_(trees),
        outputs_(outputs),
        link_(Link(position_of(link, kLinkNames))) {}

  // Takes a dict, or a matrix of one row.
  MaybeFloats score_cells(py::handle cells) const {
    std::vector<float> row(reader_.width());
    if (py::isinstance<py::array>(cells)) {
      const auto matrix = py::reinterpret_borrow<py::array>(cells);
      if (matrix.shape(0) != 1 || !reader_.read_line(matrix, 0, row.data())) return {};
    } else if (!reader_.read_dict(cells, row.data())) {
      return {};
    }
    return score_encoded({row.data(), int64_t(row.size())});
  }

  py::array_t<float> score_encoded(Span<const float> row) const {
    auto result = outputs_ == 1 ? py::array_t<float>(1) : py::array_t<float>({1, outputs_});
    const Span<float> scores{result.mutable_data(), outputs_};
    {
      const BriefRelease released;
      predictor_.score(row, 0, trees_, scores);
      apply_link(link_, scores, outputs_);
    }
    return result;
  }

 private:
  const Predictor& predictor_;
  const CellReader& reader_;
  int32_t trees_, outputs_;
  Link link_;
};

}  // namespace

void bind_cells(py::module_& module) {
  py::class_<CellReader>(module, "CellReader", py::module_local())
      .def(py::init<std::vector<py::str>, const HostArray<uint8_t>&,
                    const std::vector<std::optional<Dictionary*>>&, std::vector<py::object>, bool,
                    bool>(),
           "names"_a, "views"_a, "dictionaries"_a, "ticks"_a, "refuses_unseen"_a,
           "takes_matrices"_a, py::keep_alive<1, 4>())
      .def("read_rows", &read_rows, "rows"_a)
      .def("read_matrix", &read_matrix, "matrix"_a);
  py::class_<RowScorer>(module, "RowScorer", py::module_local())
      .def(py::init<const Predictor&, const CellReader&, int32_t, int32_t, const std::string&>(),
           "predictor"_a, "reader"_a, "trees"_a, "outputs"_a, "link"_a, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def("score_cells", &RowScorer::score_cells, "cells"_a)
      .def("score_encoded", &RowScorer::score_encoded, "row"_a);
}

}  // namespace treemill
