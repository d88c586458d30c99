#include "common/binning/upload.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "common/backend.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace treemill {
namespace {

constexpr int64_t kAlignment = 64;

template <class T>
void gather_cells(const uint8_t* from, int64_t stride, int64_t count, uint8_t* to) {
  for (int64_t i = 0; i < count; ++i) memcpy(to + i * sizeof(T), from + i * stride, sizeof(T));
}

// This core will not read these bytes. Plain stores would first fetch each line that they fill.
void copy_past_cache(const uint8_t* from, int64_t size, uint8_t* to) {
  int64_t done = 0;
#ifdef __SSE2__
  done = lesser<int64_t>(size, -reinterpret_cast<uintptr_t>(to) % 64);
  memcpy(to, from, done);
  for (; done + 64 <= size; done += 64) {
    __builtin_prefetch(from + lesser(done + 2048, size - 1));
    const auto source = reinterpret_cast<const __m128i*>(from + done);
    const auto target = reinterpret_cast<__m128i*>(to + done);
    for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  _mm_sfence();
#endif
  memcpy(to + done, from + done, size - done);
}

}  // namespace

Upload::Upload(std::vector<ColumnView> columns, int64_t rows)
    : columns_(std::move(columns)), offsets_(columns_.size()) {
  if (columns_.empty()) return;
  add_matrices(rows);
  for (size_t i = 0; i < columns_.size(); ++i) {
    ColumnView& column = columns_[i];
    const auto add_bits = [&](const uint8_t* bits) {
      return add(bits + column.first_bit / 8, 1, 1, ceil_div(column.first_bit % 8 + rows, 8));
    };
    if (column.validity) offsets_[i].validity = add_bits(column.validity);
    if (column.storage == Storage::kBit) offsets_[i].values = add_bits(column.address);
    if (const int width = cell_bytes(column.storage); width && offsets_[i].values < 0) {
      offsets_[i].values = add(column.address, column.stride, width, rows);
      column.stride = width;
    }
    column.first_bit %= 8;
  }
}

// Finds the row-major matrices: columns of one stride whose cells lie within a row of each other.
void Upload::add_matrices(int64_t rows) {
  std::vector<size_t> strided;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const int width = cell_bytes(columns_[i].storage);
    if (width > 0 && width < std::abs(columns_[i].stride)) strided.push_back(i);
  }
  const auto start = [&](size_t i) { return reinterpret_cast<intptr_t>(columns_[i].address); };
  std::ranges::sort(strided, {}, [&](size_t i) { return std::pair(columns_[i].stride, start(i)); });
  for (auto first = strided.begin(); first != strided.end();) {
    const int64_t stride = columns_[*first].stride;
    const auto last = std::find_if(first, strided.end(), [&](size_t i) {
      const intptr_t end = start(i) + cell_bytes(columns_[i].storage);
      return columns_[i].stride != stride || end - start(*first) > std::abs(stride);
    });
    add_matrix({first, last}, rows);
    first = last;
  }
}

// The columns of a row-major matrix travel together, as rows. `members` ascend by address.
void Upload::add_matrix(const std::vector<size_t>& members, int64_t rows) {
  const int64_t stride = columns_[members[0]].stride;
  const auto low = reinterpret_cast<intptr_t>(columns_[members[0]].address);
  intptr_t high = low, used = 0;
  for (const size_t i : members) {
    const int width = cell_bytes(columns_[i].storage);
    high = greater(high, reinterpret_cast<intptr_t>(columns_[i].address) + width), used += width;
  }
  const auto place = [&](size_t i) { return intptr_t(columns_[i].address) - low; };
  const auto aligned = [&](size_t i) {
    return (place(i) | (high - low)) % cell_bytes(columns_[i].storage) == 0;
  };
  // Carrying a few unused cells along costs less than picking out the others.
  if (high - low > 4 * used) return;
  if (!std::ranges::all_of(members, aligned)) return;
  const int64_t offset = add(reinterpret_cast<const uint8_t*>(low), stride, high - low, rows);
  for (const size_t i : members) {
    offsets_[i].values = offset + place(i);
    columns_[i].stride = high - low;
  }
}

int64_t Upload::add(const uint8_t* address, int64_t stride, int64_t width, int64_t count) {
  copies_.push_back({address, stride, width, count, bytes_});
  bytes_ += round_up(width * count, kAlignment);
  return copies_.back().offset;
}

// `begin` and `end` count this copy's own bytes, and may fall within a run.
void Upload::Copy::gather(int64_t begin, int64_t end, uint8_t* to) const {
  if (stride == width) return copy_past_cache(address + begin, end - begin, to);
  const auto cells = width == 1   ? gather_cells<uint8_t>
                     : width == 2 ? gather_cells<uint16_t>
                     : width == 4 ? gather_cells<uint32_t>
                     : width == 8 ? gather_cells<uint64_t>
                                  : nullptr;
  int64_t run = begin / width, skip = begin % width;
  if (cells && skip == 0 && end % width == 0) {
    return cells(address + run * stride, stride, (end - begin) / width, to);
  }
  for (int64_t size; begin < end; begin += size, to += size, ++run, skip = 0) {
    size = lesser(width - skip, end - begin);
    memcpy(to, address + run * stride + skip, size);
  }
}

std::vector<ColumnView> Upload::send(uint8_t* block) const {
  backend::upload_in_parts(block, bytes_, [&](int64_t first, int64_t last, uint8_t* to) {
    auto copy = std::ranges::upper_bound(copies_, first, {}, &Copy::offset) - 1;
    for (; copy != copies_.end() && copy->offset < last; ++copy) {
      const int64_t begin = greater(first, copy->offset);
      const int64_t end = lesser(last, copy->offset + copy->width * copy->count);
      if (begin < end) copy->gather(begin - copy->offset, end - copy->offset, to + begin - first);
    }
  });
  std::vector<ColumnView> sent = columns_;
  for (size_t i = 0; i < sent.size(); ++i) {
    const auto [values, validity] = offsets_[i];
    sent[i].address = values < 0 ? nullptr : block + values;
    sent[i].validity = validity < 0 ? nullptr : block + validity;
  }
  return sent;
}

}  // namespace treemill
