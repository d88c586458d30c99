// A sparse matrix's rows as columns, or as a dense matrix, made on the host's threads.
#pragma once
#include "common/base.hpp"

namespace treemill {

// Compressed rows or columns. Each entry's value is some of the bytes of `values`.
template <class Byte, class Place, class Start>
struct CompressedLines {
  Span<Byte> values;
  Span<Place> places;
  Span<Start> starts;
};

using CompressedRows = CompressedLines<const uint8_t, const int32_t, const int64_t>;
using CompressedColumns = CompressedLines<uint8_t, int32_t, int64_t>;

// Keeps the entries' order within each column. Returns whether any column has a row twice.
bool transpose_entries(const CompressedRows& from, const CompressedColumns& to);

// Fills a matrix of `width` columns, in which the sparse one's lie at `places`, or nowhere for -1.
// Repeated entries add up, as NumPy's numbers of `kind` do.
void spread_entries(const CompressedRows& from, Span<const int32_t> places, char kind,
                    int64_t width, Span<uint8_t> matrix);

}  // namespace treemill
