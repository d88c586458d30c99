"""One worker's share of a set: labels, scores and queries, and exact totals over all workers."""
