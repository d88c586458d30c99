#include "common/objectives/gradient_sample.hpp"

#include "common/random.hpp"
#include "portable/loops.hpp"

namespace treemill {

void probe_sizes(const GradientSample& task, int32_t round) {
  const uint64_t key = stream_key(task.seed, Purpose::kGradientProbes, round);
  for_each(task.sizes.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    const int64_t drawn = uint64_t{draw32(key, index)} * task.total_rows >> 32;
    const int64_t row = (task.sizes.size == task.total_rows ? index : drawn) - task.first_row;
    task.sizes[index] = row >= 0 && row < task.rows ? task.size(row) : 0;
  });
}

void sample_by_size(const GradientSample& task, int32_t round) {
  sort_queries(task.sorted, task.sizes);
  const uint64_t key = stream_key(task.seed, Purpose::kGradientSample, round);
  const double top = task.top_rate * double(task.sizes.size);
  const double chance = lesser(task.other_rate / (1 - task.top_rate), 1.0);
  const float factor = float(1 / chance);
  for_each(task.rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    const uint64_t random = draw(key, task.first_row + row);
    const float size = task.size(row), least = score_of(task.sorted.order[int32_t(top)]);
    bool is_top = size > least;
    if (size == least) {  // Rows that tie, as all do under an absolute loss, draw for the places.
      const Tie tie = tie_of(task.sorted.order.data, task.sorted.longest, least);
      is_top = double(random >> 32) * 0x1p-32 * (tie.end - tie.begin) < top - tie.begin;
    }
    const bool is_drawn = !is_top && double(uint32_t(random)) * 0x1p-32 < chance;
    task.chosen[row] = is_top || is_drawn;
    const float weight = task.weights.empty() ? 1 : task.weights[row];
    task.sampled_weights[row] = is_drawn ? weight * factor : weight;
    for (int64_t i = row; is_drawn && i < task.gradients.gradient.size; i += task.rows) {
      task.gradients.gradient[i] *= factor;
      task.gradients.hessian[i] *= factor;
    }
  });
}

}  // namespace treemill
