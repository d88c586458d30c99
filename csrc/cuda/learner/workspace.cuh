// What the kernels of the GPU grower share while they grow one tree.
//
// A tree grows in steps. Each step builds the histograms of a batch of nodes, searches them, plans
// which nodes to expand, and routes the rows through those. Rows are never partitioned: each holds
// the number of its bucket, which a left child inherits, and only the smaller children's rows are
// listed. Where the leaf budget binds, some expansions turn out to be needless, and their buckets
// fall to the leaf above.
#pragma once
#include "common/learner/layout.hpp"
#include "common/learner/tree_record.hpp"
#include "cuda/runtime.cuh"

namespace treemill {

constexpr int32_t kTileSlots = 32;  // One block sums this many slots, one to a bank.
constexpr int32_t kTableWords = 256 * kTileSlots;
constexpr int64_t kSharedSearchWords = 47 * 1024 / 8, kMostSearchWords = 1 << 24;
constexpr int32_t kLeastChunkRows = 768, kMostChunkRows = 65535;

// A place in the pool. Sums take 32 bits unless they could overflow in its first node.
struct HistogramId {
  uint32_t place : 31, wide : 1;
};

// A line of counts, then a line of sums for each plane.
struct HistogramView {
  int32_t* counts;
  int64_t cells;
  bool wide, unit;

  __device__ int64_t words(int32_t planes) const { return cells * (1 + (planes << wide)); }

  template <class Sum>
  __device__ Sum* line(int32_t plane) const {
    return reinterpret_cast<Sum*>(counts + cells) + plane * cells;
  }
  // A plane's sum, or for the line after the last plane the count. It has no branch on which a
  // load would have to wait.
  __device__ int64_t word(int32_t at, int32_t planes, int64_t cell) const {
    const bool is_count = at == planes, is_wide = wide & !is_count;
    const int32_t* const from = counts + (is_count ? cell : cells + ((at * cells + cell) << wide));
    const int32_t low = from[0], high = from[is_wide];
    const bool is_unsigned = !unit && at % 2;
    return int64_t{is_wide ? high : is_unsigned ? 0 : low >> 31} << 32 | uint32_t(low);
  }
  __device__ void set(int32_t plane, int64_t cell, int64_t sum) const {
    if (wide) {
      line<int64_t>(plane)[cell] = sum;
    } else {
      line<uint32_t>(plane)[cell] = uint32_t(sum);
    }
  }
  __device__ void add(int32_t plane, int64_t cell, int64_t sum) const {
    if (wide) {
      atomicAdd(line<unsigned long long>(plane) + cell, static_cast<unsigned long long>(sum));
    } else {
      atomicAdd(line<uint32_t>(plane) + cell, uint32_t(sum));
    }
  }
};

// Two siblings to search, the smaller first. The larger takes over its parent's histogram.
struct alignas(16) NodeJob {
  int32_t node[2];  // The root has no sibling, and -1 in its place.
  HistogramId histogram[2];
  int32_t count[2], depth;
  int32_t rows;  // The smaller's, on this worker.
  int32_t first_entry, first_chunk, chunks;
};

// The entries that one block sums.
struct alignas(16) Chunk {
  int32_t first, rows;
  HistogramId histogram;
  bool sole;  // No other chunk adds to the histogram, which has not been cleared.
};

// How one step moves the rows of a bucket; by default they stay. A row's code is shifted to the
// top of its word, and goes left if the word exceeds `first_left << 16` by at most `span`.
struct alignas(16) Route {
  static constexpr uint8_t kListsLeft = 1, kListsRight = 2, kBySet = 4;

  uint32_t column = 0;         // The offset in units of 256 bytes; with `turns`, the feature.
  uint32_t span = UINT32_MAX;  // With kBySet, the node whose bit set holds the left codes.
  uint16_t right_bucket = 0, job = 0;
  uint8_t log_bits = 0, flags = 0;
  uint16_t first_left = 0;

  __device__ bool moves_rows() const { return log_bits; }
  __device__ bool exceeds(uint32_t word) const {
    return word - (uint32_t{first_left} << 16) > span;
  }
  // Where both children are listed, the right one has the next job.
  __device__ int32_t job_for(bool right, bool may_list_both) const {
    const int32_t own = job + (may_list_both && right && flags & kListsLeft);
    return flags & (right ? kListsRight : kListsLeft) ? own : -1;
  }
};

// What only the GPU keeps of a node.
struct alignas(16) Mark {
  int32_t priority;  // The least gain on its path, itself included, as the bits of a float.
  int32_t bucket;
  HistogramId histogram;
  int32_t name;  // In the finished tree, as a Test names its children.
};

constexpr int32_t kUnnamed = INT32_MIN;

struct Control {
  TreeId id;
  void* record;
  LayoutCounts layout;
  Bag bag;
  int32_t passes, count_pass;
  int32_t narrow_rows;  // The most rows whose sums fit 32 bits.
  int32_t expansions, contenders, free_places;
  int32_t routed, jobs, chunks, cleared, tile_slots;  // Of the current step.
  int32_t next_task, next_run, arrivals;
  bool finished;
};

// On the GPU a row's slots are followed by its two-byte features.
TREEMILL_INLINE int32_t first_two_byte(const LayoutCounts& layout) {
  return layout.slots ? row_bytes_for(layout.slots) : 0;
}
TREEMILL_INLINE int32_t used_bytes(const LayoutCounts& layout) {
  return layout.two_byte ? first_two_byte(layout) + 2 * layout.two_byte : layout.slots;
}

// The bytes of every row from `first` to `end`, which the card holds from byte `at` of its rows.
struct Band {
  int32_t first = 0, end = INT32_MAX, at = 0;
};

// Whole rows keep their two-byte features in an array of their own, so that neither kernel fetches
// the other's bytes. A band's byte of those lies `two_byte_shift` further than it would.
struct PlacedCounts : LayoutCounts {
  int32_t two_byte_row_bytes;
  int64_t two_byte_shift;
};

struct DeviceLayout {
  const PlacedCounts* counts;
  const LaidFeature* features;
  const Slot* slots;
  const Digit* digits;
  const Recipe* recipes;
  uint8_t* slot_rows;
};

struct ScoredSet {
  const FeatureView* features;
  float* scores;
  int64_t rows;
};

// Fixed by the data's shape, the rules and the card.
struct Capacities {
  LayoutCounts layout;
  int32_t expansions;
  int32_t speculations;  // Past this many expansions, only certain ones are made.
  int32_t jobs, places;
  bool rebuilds;  // Too few places to keep parents' histograms, so each child is a job of its own.
  int32_t two_byte_bins, two_byte_run;  // A block sums so many such features, of up to these bins.
  int32_t searched, search_bins;  // The features that FeatureSearch takes, and their most bins.
  int32_t search_blocks;
  int32_t set_words;  // The length of a node's bit set of codes.
  int32_t tables;     // 3 if a block can count rows while it sums two planes; else 2.
  int32_t multiprocessors, histogram_blocks;  // This tree's share of the card.
  int64_t histogram_words, search_words;      // The latter is 0 if shared memory holds the scratch.

  // There is room for the whole tree down to max_depth, so no step is left to a loop.
  bool by_depth() const { return speculations == expansions; }
};

struct ListWork;

struct Workspace {
  Setup setup;
  Capacities most;
  DeviceLayout layout;
  const uint8_t* bins;
  const ScoredSet* valid;
  int32_t valid_sets, most_valid_rows;
  float* scores;
  int32_t* leaf_of_row;  // These two are null unless the objective refits the leaves.
  const double* refitted;
  bool distributed, needs_turns;

  Control* control;
  int32_t* magnitudes;
  Census* census;
  Plane* planes;
  Pass* passes;
  ValuePlane* value_planes;
  int32_t* feature_places;  // By place in the layout.

  Node* nodes;  // Expansion e makes nodes 2e + 1 and 2e + 2, and bucket e + 1.
  Mark* marks;
  uint16_t* categories;
  uint32_t* code_sets;
  int32_t* contenders;  // The nodes that best-first growth may yet split, expanded or not.
  int32_t* open;
  int8_t* sides;
  int32_t* free_places;

  NodeJob* jobs;
  Chunk* chunks;
  HistogramId* cleared;
  Route* routes;
  int32_t* cursors;
  uint16_t* buckets;
  Entry* entries;
  uint32_t* turns;  // A bit a row, if routing cannot read the bins in place: see turns.cu.

  int32_t* pool;
  Split* candidates;  // (jobs, 2, features)
  uint16_t* candidate_categories;
  int64_t* search_scratch;
  const ListWork *lists, *lists_on_host;  // Null if no feature has a list.

  uint16_t* leaf_of_bucket;
  int32_t* leaf_nodes;
  int64_t *leaf_sums, *branch_sums;

  __device__ HistogramView histogram(HistogramId id, int32_t cells) const {
    return {pool + id.place * most.histogram_words, cells, bool(id.wide), setup.splits.unit()};
  }
  __device__ int64_t candidate_line(int32_t job, int32_t side) const { return 2 * job + side; }
  __device__ bool is_searched(const NodeJob& job, int32_t side) const {
    return job.node[side] >= 0 && can_split(setup, job.depth, job.count[side]);
  }
  __device__ TreeRecord record() const { return {setup, control->record}; }
  __device__ LeafSums sums() const { return {nodes, value_planes, leaf_sums, branch_sums}; }
};

// Two blocks with such tables share a multiprocessor of the largest cards.
inline int32_t two_byte_table_bytes(const Card& card) {
  return lesser(card.shared_bytes - 1024, 108 << 10);
}

Capacities capacities_for(const Setup& setup, const GrowerInput& input,
                          const LayoutPlanner& planner);

// Lowers the places, so that the workspace takes at most `room` bytes if any number lets it.
void fit_histograms(Workspace& work, int64_t room);
void set_places(Workspace& work, int32_t places);

// Lays arrays end to end in one block. With no block it only counts the bytes.
struct Placer {
  uint8_t* memory;
  int64_t bytes = 0;

  template <class T>
  void operator()(T*& array, int64_t count) {
    array = memory ? reinterpret_cast<T*>(memory + bytes) : nullptr;
    bytes += round_up(count * sizeof(T), 256);
  }
};

// Points the workspace's arrays into `memory`, which may be null, and returns the bytes they take.
int64_t place_arrays(Workspace& work, uint8_t* memory);

}  // namespace treemill
