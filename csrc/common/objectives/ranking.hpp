// Rows in queries: their order by score, and what needs it: NDCG and LambdaRank.
#pragma once
#include "common/objectives/objectives.hpp"

namespace treemill {

// Ascending keys put higher scores first, and equal scores by row.
TREEMILL_INLINE uint64_t rank_key(float score, uint32_t row) {
  return uint64_t{~sortable_bits(score)} << 32 | row;
}
TREEMILL_INLINE float score_of(uint64_t key) { return from_sortable_bits(~uint32_t(key >> 32)); }
TREEMILL_INLINE uint32_t row_of(uint64_t key) { return uint32_t(key); }

// How many of `count` ascending keys are below `key`.
TREEMILL_INLINE int32_t keys_below(const uint64_t* keys, int32_t count, uint64_t key) {
  int32_t low = 0;
  while (count > 0) {
    const int32_t half = count / 2;
    const bool beyond = keys[low + half] < key;
    low += beyond ? count - half : 0;
    count = half;
  }
  return low;
}

// The positions [begin, end) that `score` takes, or would take, among ascending keys.
struct Tie {
  int32_t begin, end;
};

TREEMILL_INLINE Tie tie_of(const uint64_t* keys, int32_t count, float score) {
  const uint64_t first = rank_key(score, 0), last = rank_key(score, UINT32_MAX);
  const int32_t begin = keys_below(keys, count, first);
  if (begin == count || keys[begin] > last) return {begin, begin};
  return {begin, begin + keys_below(keys + begin, count - begin, last)};
}

struct Queries {
  Span<const int32_t> starts;  // Each query's first row, then the number of rows.
  Span<int32_t> of_row;        // Filled by `number_rows`; may be empty if there is one query.
  int32_t longest;
  Span<uint64_t> order, spare;  // Sorting leaves each query's rank keys, ascending, in `order`.

  TREEMILL_INLINE int32_t query(int64_t row) const { return of_row.empty() ? 0 : of_row[row]; }
  TREEMILL_INLINE int32_t size(int32_t query) const { return starts[query + 1] - starts[query]; }
};

// Each backend has its own. `Queries::spare` must hold `spare_keys`, and no query may be empty.
int64_t spare_keys(int64_t rows, int64_t queries);
void sort_queries(const Queries& queries, Span<const float> values);

// Gives every row its query's number, counted from `first`.
void number_rows(Span<const int32_t> starts, int32_t first, Span<int32_t> query_of_row);

// Rows whose labels are grades.
struct GradedRows {
  LabelledRows rows;
  Queries queries;
  Span<const float> gains;       // By grade; they never fall.
  Span<const double> discounts;  // Entry r is the sum of the discounts of the ranks before r.

  TREEMILL_INLINE float gain(uint64_t key) const {
    return gains[int32_t(rows.labels[row_of(key)])];
  }
  TREEMILL_INLINE double discount(int32_t rank) const {
    return discounts[rank + 1] - discounts[rank];
  }
};

inline void sort_by_score(const GradedRows& graded) {
  sort_queries(graded.queries, graded.rows.scores);
}

// 1 over each query's best DCG at `depth`, or 0 if nothing is relevant.
void invert_ideal_dcg(const GradedRows& graded, int32_t depth, Span<double> inverses);

std::vector<double> cumulative_discounts(int32_t ranks);

struct Ndcg {
  GradedRows graded;
  int32_t depth;
  Span<double> factors;  // The inverse ideal DCGs, times the queries' weights once weighed.
};

// Adds the weight of all queries to slot 0, and that of queries with nothing relevant to slot 1.
void weigh_queries(const Ndcg& task, const Ledger& ledger);

// After `sort_by_score`, adds the other queries' weighted NDCG to a slot.
void sum_ndcg(const Ndcg& task, const Ledger& ledger, int64_t slot);

// A pair is a leader, one of a query's first `truncation` ranks, and any rank after it. The ranks
// are cut into chunks that are summed apart, so a long query costs the same for each pair:
//
//   - A rank's pairs with the leaders above it add up as floats, in the leaders' order.
//   - A leader's pairs in a chunk add up as floats in kLanes lanes, by rank modulo kLanes. The
//     lanes fold by halves, and the result joins the other chunks' as an integer.
struct LambdaRank {
  static constexpr int32_t kLanes = 32, kChunk = 4 * kLanes;

  GradedRows graded;
  GradientArrays out;
  int32_t truncation;
  bool normalise;
  Span<const double> inverse_ideal;
  Span<const int32_t> chunk_query, chunk_rank;  // Each chunk's query and first rank.
  Span<const int64_t> sum_starts;               // Each query's place in `sums`.
  Span<int64_t> sums;   // For each query: all pairs' pull, then each leader's gradient and hessian.
  Span<float> factors;  // Scratch for each query.

  // Leaves room for every pair of the query to pull at its strongest, which is below 2^7.
  TREEMILL_INLINE float sum_scale(int32_t query) const {
    const int32_t size = graded.queries.size(query);
    const float pairs = float(size) * float(lesser(size, truncation));
    return bit_cast<float>((2 * 127 + 54 - (bit_cast<uint32_t>(pairs) >> 23)) << 23);
  }
};

void fill_lambdas(const LambdaRank& task);

struct RankedRow {
  float score, gain, discount;  // The gain is a share of the query's ideal DCG.
};

// What a chunk needs to know of its query.
struct RankedQuery {
  const uint64_t* keys;
  int32_t size, leaders;
  float inverse_ideal, sum_scale;
  bool damped;  // Pairs far apart in score count for less.
  int64_t* sums;

  TREEMILL_INLINE RankedQuery(const LambdaRank& task, int32_t query)
      : keys(task.graded.queries.order.data + task.graded.queries.starts[query]),
        size(task.graded.queries.size(query)),
        leaders(lesser(size, task.truncation)),
        inverse_ideal(float(task.inverse_ideal[query])),
        sum_scale(task.sum_scale(query)),
        damped(task.normalise && keys[0] >> 32 != keys[size - 1] >> 32),
        sums(task.sums.data + task.sum_starts[query]) {}

  TREEMILL_INLINE RankedRow at(const GradedRows& graded, int32_t rank) const {
    rank = lesser(rank, size - 1);
    return {score_of(keys[rank]), graded.gain(keys[rank]) * inverse_ideal,
            float(graded.discount(rank))};
  }

  // The leader's derivatives; the follower's gradient is the opposite.
  TREEMILL_INLINE Derivatives pair(RankedRow leader, RankedRow follower, bool counts) const {
    const float lead = leader.score - follower.score, gap = leader.gain - follower.gain;
    const float change = (counts ? gap : 0.f) * (leader.discount - follower.discount);
    // A pair that does not count may have a negative lead, which must not make this 0 / 0.
    const float stake = change / (damped ? 0.01f + magnitude(lead) : 1.f);
    const float odds = exact_exp(gap > 0 ? lead : -lead), wrong = 1 / (1 + odds);
    return {-stake * wrong, magnitude(stake) * (odds * wrong * wrong)};
  }
};

// Each backend has its own. Writes every rank's sums as a follower to `out`, and adds to `sums`.
void sum_pairs(const LambdaRank& task);

}  // namespace treemill
