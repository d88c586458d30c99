#include "cuda/learner/list_space.cuh"

namespace treemill {

int64_t ListSpace::open(Workspace& work, const BinMatrix& bins) {
  const Setup& setup = work.setup;
  const int64_t lines = 2 * work.most.places, sums = setup.splits.size() + 1;
  int32_t most_bins = 0;
  for (const FeatureCoding& coding : bins.features) {
    if (!coding.listed()) continue;
    const int64_t length = bins.lists[~coding.column + 1] - bins.lists[~coding.column];
    const int64_t segments = lesser(length / setup.rules.min_data_in_leaf, lines);
    lists_.most_segments += segments;
    if (segments) most_bins = greater(most_bins, coding.bins);
  }
  lists_.entries = reinterpret_cast<const ListEntry*>(bins.data.data) + bins.lists[0];
  lists_.scratch_words = sums * (most_bins + 1);
  const int64_t block_words = kListWarps * lists_.scratch_words;
  lists_.most_blocks =
      clamped<int64_t>(kMostSearchWords / block_words, 1, 12 * work.most.multiprocessors);

  ListWork* placed;
  const auto place_all = [&](Placer place) {
    place(placed, 1);
    place(lists_.line_of_bucket, work.most.expansions + 1);
    place(lists_.line_of_row, setup.rows);
    place(lists_.totals, lines * sums);
    place(lists_.choices, lines);
    place(lists_.grouped, bins.lists.back() - bins.lists.front());
    place(lists_.segments, lists_.most_segments);
    place(lists_.segment_count, 1);
    if (block_words > kSharedSearchWords) place(lists_.scratch, lists_.most_blocks * block_words);
    return place.bytes;
  };
  memory_ = Buffer<uint8_t>(place_all({nullptr}));
  place_all({memory_.data()});
  backend::upload(placed, &lists_, sizeof lists_);
  work.lists = placed, work.lists_on_host = &lists_;
  return memory_.size();
}

}  // namespace treemill
