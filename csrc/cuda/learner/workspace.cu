#include "common/learner/search.hpp"
#include "cuda/learner/workspace.cuh"

namespace treemill {
namespace {

constexpr int64_t kMostExpansions = UINT16_MAX;  // So that a bucket's number takes 16 bits.

void size_tree(const GrowthRules& rules, Capacities& most) {
  const int64_t leaves = rules.num_leaves, deepest = int64_t{1} << lesser(rules.max_depth, 30);
  most.expansions = lesser(deepest - 1, lesser(8 * leaves, kMostExpansions));
  most.speculations = most.expansions - (most.expansions == deepest - 1 ? 0 : leaves - 1);
  most.places = lesser(leaves, deepest / 2);
  most.jobs = greater(most.places / 2, 1);
}

void size_search(const Setup& setup, const GrowerInput& input, Capacities& most) {
  const BinMatrix& bins = input.train.bins;
  for (int32_t feature = 0; feature < setup.features; ++feature) {
    const FeatureCoding& coding = bins.features[feature];
    if (coding.listed()) continue;
    const StoredColumn& column = bins.columns[coding.column];
    const bool categorical = input.features.categorical[feature];
    if (categorical || coding.merged()) {
      most.set_words = greater<int32_t>(most.set_words, ceil_div(column.codes, 32));
    }
    if (categorical || column.bits > 8 || setup.splits.columns > 1) {
      most.searched = lesser(most.searched + 1, most.layout.features);
      most.search_bins = greater(most.search_bins, coding.bins);
    }
    if (column.bits > 8) most.two_byte_bins = greater(most.two_byte_bins, coding.bins);
  }
  const int64_t words = SearchScratch::words(setup.splits.size(), most.search_bins);
  most.search_words = words > kSharedSearchWords ? words : 0;
  most.search_blocks = clamped<int64_t>(kMostSearchWords / words, 1, 8 * most.multiprocessors);
}

void size_two_byte_runs(const Card& card, Capacities& most) {
  const int32_t room = two_byte_table_bytes(card) / (3 * sizeof(uint32_t));
  most.two_byte_bins = lesser(most.two_byte_bins, room);
  most.two_byte_run = kSlotGroup / 2;
  while (most.two_byte_run * most.two_byte_bins > room) most.two_byte_run /= 2;
}

}  // namespace

Capacities capacities_for(const Setup& setup, const GrowerInput& input,
                          const LayoutPlanner& planner) {
  const Card card = current_card();
  const int32_t planes = setup.splits.size(), table_bytes = kTableWords * sizeof(uint32_t);
  Capacities most{};
  most.layout = planner.most();
  most.multiprocessors = card.multiprocessors;
  size_tree(setup.rules, most);
  size_search(setup, input, most);
  size_two_byte_runs(card, most);
  const bool half_is_spare = planes % 2 && setup.rules.gradient_bits != 32;
  most.tables = !half_is_spare && card.shared_bytes >= 3 * table_bytes ? 3 : 2;
  most.histogram_blocks =
      card.multiprocessors * lesser(card.shared_bytes / (most.tables * table_bytes), 2);
  most.histogram_words = int64_t{most.layout.cells} * (1 + 2 * planes);
  return most;
}

void set_places(Workspace& work, int32_t places) {
  Capacities& most = work.most;
  if (places < most.places) most.rebuilds = true, most.jobs = most.places = places;
}

void fit_histograms(Workspace& work, int64_t room) {
  Workspace fewer = work;
  while (fewer.most.places > 2 && place_arrays(fewer, nullptr) > room) {
    set_places(fewer, greater(fewer.most.places * 3 / 4, 2));
  }
  // Listing both children takes four more bytes a row, which may be more than the places did.
  if (place_arrays(fewer, nullptr) < place_arrays(work, nullptr)) work = fewer;
}

int64_t place_arrays(Workspace& work, uint8_t* memory) {
  const Setup& setup = work.setup;
  const Capacities& most = work.most;
  Placer place{memory};
  const int64_t planes = setup.splits.size(), leaves = setup.rules.num_leaves;
  const int64_t nodes = 2 * most.expansions + 1, searches = 2 * most.jobs;
  // Global counts say which child is smaller, and it may hold all of one worker's rows.
  const int64_t entries = lesser(setup.rows, setup.total_rows / (most.rebuilds ? 1 : 2));
  const int64_t padded_rows = round_up(setup.rows, kRowPadding);

  place(work.control, 1);
  place(work.magnitudes, setup.sources());
  place(work.census, planes);
  place(work.planes, planes);
  place(work.passes, planes + 1);
  place(work.value_planes, setup.values.size());
  place(work.feature_places, most.layout.features);

  place(work.nodes, nodes);
  place(work.marks, nodes);
  place(work.categories, nodes * setup.category_limit);
  place(work.code_sets, nodes * most.set_words);
  place(work.contenders, 2 * leaves);
  place(work.open, leaves);
  place(work.sides, 2 * leaves);
  place(work.free_places, most.places);

  place(work.jobs, most.jobs);
  place(work.chunks, entries / kLeastChunkRows + most.jobs);
  place(work.cleared, most.jobs);
  place(work.routes, most.expansions + 1);
  place(work.cursors, most.jobs);
  place(work.buckets, padded_rows);
  place(work.entries, entries);
  if (work.needs_turns) place(work.turns, padded_rows / kWarp + 1);

  place(work.pool, most.places * most.histogram_words);
  place(work.candidates, searches * most.layout.features);
  place(work.candidate_categories, searches * most.searched * setup.category_limit);
  place(work.search_scratch, most.search_blocks * most.search_words);

  place(work.leaf_of_bucket, most.expansions + 1);
  place(work.leaf_nodes, leaves);
  place(work.leaf_sums, leaves * (setup.values.size() + 1));
  place(work.branch_sums, setup.rules.path_smooth > 0 ? nodes * (setup.values.size() + 1) : 0);
  return place.bytes;
}

}  // namespace treemill
