// What listed.cu works in. A line is that of a node's candidates.
#pragma once
#include "cuda/learner/workspace.cuh"

namespace treemill {

constexpr int32_t kListWarps = 4;  // In a block.

// A list's entries in one node, which lie together from `first` of the list's own range.
struct alignas(16) Segment {
  int32_t feature, line, first, count;
};

// The best split that a node has found among the lists.
struct ListedChoice {
  Split split;
  unsigned long long gain = 0;  // The bits of the highest that has been claimed.
  int32_t lock = 0;
};

struct ListWork {
  const ListEntry* entries;
  uint16_t *line_of_bucket, *line_of_row;
  int64_t* totals;  // (lines, planes + 1)
  ListedChoice* choices;
  ListEntry* grouped;
  Segment* segments;
  unsigned long long* segment_count;
  int64_t* scratch;       // Null if shared memory holds it.
  int64_t scratch_words;  // One warp's: the prefixes of a SearchScratch.
  int64_t most_segments, most_blocks;
};

class ListSpace {
 public:
  // Allocates, points the workspace here, and returns the bytes taken.
  int64_t open(Workspace& work, const BinMatrix& bins);

 private:
  ListWork lists_{};
  Buffer<uint8_t> memory_;
};

}  // namespace treemill
