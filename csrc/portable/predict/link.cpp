#include "common/predict/predictor.hpp"
#include "portable/loops.hpp"

namespace treemill {

void apply_link(Link link, Span<float> scores, int32_t outputs) {
  if (link == Link::kSort) {  // By insertion, since the scores are nearly in order.
    return for_each(scores.size / outputs, [=] TREEMILL_HOST_DEVICE(int64_t row) {
      float* const score = &scores[row * outputs];
      for (int32_t k = 1; k < outputs; ++k) {
        const float moved = score[k];
        int32_t place = k;
        for (; place > 0 && score[place - 1] > moved; --place) score[place] = score[place - 1];
        score[place] = moved;
      }
    });
  }
  if (link != Link::kSoftmax) {
    return for_each(scores.size,
                    [=] TREEMILL_HOST_DEVICE(int64_t i) { scores[i] = linked(link, scores[i]); });
  }
  for_each(scores.size / outputs, [=] TREEMILL_HOST_DEVICE(int64_t row) {
    float* const score = &scores[row * outputs];
    float most = score[0], sum = 0;
    for (int32_t k = 1; k < outputs; ++k) most = greater(most, score[k]);
    for (int32_t k = 0; k < outputs; ++k) sum += score[k] = exact_exp(score[k] - most);
    for (int32_t k = 0; k < outputs; ++k) score[k] /= sum;
  });
}

}  // namespace treemill
