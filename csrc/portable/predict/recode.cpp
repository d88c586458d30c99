#include <cmath>

#include "common/predict/predictor.hpp"
#include "portable/loops.hpp"

namespace treemill {

void recode(Span<const float> matrix, Span<const CodeTable> tables, Span<const float> codes,
            Span<float> encoded) {
  for_each(matrix.size, [=] TREEMILL_HOST_DEVICE(int64_t cell) {
    const CodeTable table = tables[cell % tables.size];
    const float x = matrix[cell];
    const bool listed = x >= 0 && x < table.size && x == float(int32_t(x));
    encoded[cell] = table.size < 0 ? x : listed ? codes[table.first + int32_t(x)] : NAN;
  });
}

}  // namespace treemill
