#include "build.hpp"
#include "python/bindings.hpp"

PYBIND11_MODULE(TREEMILL_MODULE, module) {
  module.def("architectures", [] { return TREEMILL_ARCHITECTURES; });
  module.def("why_no_cuda", [] { return TREEMILL_WHY_NO_CUDA; });
  treemill::bind_backend(module);

  treemill::bind_arrow(module);
  treemill::bind_binning(module);
  treemill::bind_entries(module);
  treemill::bind_statistics(module);

  treemill::bind_objectives(module);
  treemill::bind_survival(module);

  treemill::bind_grower(module);

  treemill::bind_predict(module);
  treemill::bind_cells(module);
}
