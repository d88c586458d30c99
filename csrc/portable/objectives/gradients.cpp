// The gradients of every objective that treats rows one by one, and their projection.
#include <cmath>

#include "common/objectives/objectives.hpp"
#include "common/random.hpp"
#include "portable/loops.hpp"

namespace treemill {
namespace {

// The choices are compile-time so that the CPU's loops vectorise.
template <class Kind, bool kWeighted, bool kHessian>
struct FillOne {
  Loss loss;
  const float *scores, *labels, *weights;
  float *gradient, *hessian;

  TREEMILL_INLINE void operator()(int64_t index) const {
    const float label = labels[index], weight = kWeighted ? weights[index] : 1.f;
    const Derivatives at = Kind::derivatives(loss, scores[index], label);
    gradient[index] = label == label ? at.gradient * weight : 0.f;
    if constexpr (kHessian) hessian[index] = label == label ? at.hessian * weight : 0.f;
  }
};

using Tasks = std::vector<const GradientTask*>;

// Takes the tasks that have weights and hessians just as the template does.
template <class Kind, bool kWeighted, bool kHessian>
void fill_matching(const Tasks& tasks) {
  using Body = FillOne<Kind, kWeighted, kHessian>;
  std::vector<Loop<Body>> loops;
  for (const GradientTask* task : tasks) {
    const auto& [loss, rows, out] = *task;
    if (rows.weights.empty() == kWeighted || out.hessian.empty() == kHessian) continue;
    // Weights begin again with each output.
    const int64_t count = kWeighted ? rows.rows : rows.scores.size;
    for (int64_t first = 0; first < rows.scores.size; first += count) {
      loops.push_back(
          {count, Body{loss, rows.scores.data + first, rows.labels.data + first, rows.weights.data,
                       out.gradient.data + first, out.hessian.data + first}});
    }
  }
  for_each(loops);
}

template <class Kind>
bool fill_if_differentiable(const Tasks& tasks) {
  constexpr bool kDifferentiable = requires { &Kind::derivatives; };
  if constexpr (kDifferentiable) {
    if constexpr (Kind::kUnitHessian) fill_matching<Kind, false, false>(tasks);
    fill_matching<Kind, false, true>(tasks);
    fill_matching<Kind, true, true>(tasks);
  }
  return kDifferentiable;
}

template <class... Kinds>
bool fill_listed(LossList<Kinds...>, const Tasks& tasks) {
  int32_t kind = 0;
  return ((tasks[0]->loss.kind == kind++ && fill_if_differentiable<Kinds>(tasks)) || ...);
}

struct FillSoftmax {
  LabelledRows rows;
  GradientArrays out;
  float redundancy;

  TREEMILL_INLINE void operator()(int64_t row) const {
    const int64_t end = rows.scores.size, own = int64_t(rows.labels[row]) * rows.rows + row;
    float highest = rows.scores[row], total = 0;
    for (int64_t i = row; i < end; i += rows.rows) highest = greater(highest, rows.scores[i]);
    for (int64_t i = row; i < end; i += rows.rows) {
      total += out.gradient[i] = exact_exp(rows.scores[i] - highest);
    }
    const float share = 1 / total, weight = rows.weight(row);
    for (int64_t i = row; i < end; i += rows.rows) {
      const float chance = lesser(out.gradient[i] * share, 1.f);
      out.gradient[i] = (chance - float(i == own)) * weight;
      out.hessian[i] = redundancy * chance * (1 - chance) * weight;
    }
  }
};

void fill_softmax(const Tasks& tasks) {
  std::vector<Loop<FillSoftmax>> loops;
  for (const GradientTask* task : tasks) {
    // One score of each row is redundant, which a plain Newton step would overshoot by this much.
    const float redundancy = task->rows.outputs / (task->rows.outputs - 1.f);
    loops.push_back({task->rows.rows, {task->rows, task->out, redundancy}});
  }
  for_each(loops);
}

}  // namespace

void fill_gradients(const Tasks& tasks) {
  if (tasks.empty()) return;
  for (const GradientTask* task : tasks) {
    if (task->loss.kind != tasks[0]->loss.kind) throw ConfigError("The losses differ in kind.");
  }
  if (tasks[0]->loss.kind == Loss::kSoftmax) return fill_softmax(tasks);
  if (!fill_listed(PointLosses{}, tasks)) throw ConfigError("That loss has no gradient.");
}

void scale_gradients(const GradientArrays& arrays, float factor) {
  for_each(arrays.gradient.size, [=] TREEMILL_HOST_DEVICE(int64_t index) {
    arrays.gradient[index] *= factor;
    arrays.hessian[index] *= factor;
  });
}

void project_gradients(const Projection& task, int32_t round) {
  constexpr int32_t kBlock = Projection::kBlock;
  const int32_t outputs = task.full.columns, columns = task.reduced.columns;
  const int64_t rows = task.rows;

  // At this size the mixed columns' squares, and so the gains, keep their expected sum.
  const float size = 1 / std::sqrt(float(columns));
  const uint64_t key = stream_key(task.seed, Purpose::kProjection, round);
  for_each(task.matrix.size, [=] TREEMILL_HOST_DEVICE(int64_t cell) {
    task.matrix[cell] = draw(key, cell) & 1 ? size : -size;
  });

  for (int32_t first = 0; first < columns; first += kBlock) {
    const float* const block = task.matrix.data + int64_t{first} * outputs;
    for_each(rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
      float mixed[kBlock] = {};
      for (int32_t output = 0; output < outputs; ++output) {
        const float gradient = task.full.gradient[output * rows + row];
        for (int i = 0; i < kBlock; ++i) mixed[i] += gradient * block[output * kBlock + i];
      }
      for (int i = 0; i < kBlock; ++i) {
        if (first + i < columns) task.reduced.gradient[(first + i) * rows + row] = mixed[i];
      }
    });
  }

  if (task.full.hessian.empty()) return;
  for_each(rows, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    float total = 0;
    for (int32_t k = 0; k < outputs; ++k) total += task.full.hessian[k * rows + row];
    for (int32_t k = 0; k < columns; ++k) task.reduced.hessian[k * rows + row] = total / outputs;
  });
}

}  // namespace treemill
