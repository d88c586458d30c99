#include "common/binning/upload.hpp"

#include <algorithm>
#include <cstdlib>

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
  add_matrix(rows);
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

// The columns of a row-major matrix travel together, as rows.
void Upload::add_matrix(int64_t rows) {
  const auto reach = [](const ColumnView& column) { return std::abs(column.stride); };
  const int64_t stride = std::ranges::max(columns_, {}, reach).stride;
  std::vector<size_t> members;
  intptr_t low = INTPTR_MAX, high = 0, used = 0;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const int width = cell_bytes(columns_[i].storage);
    if (columns_[i].stride != stride || width == 0 || width >= std::abs(stride)) continue;
    const auto start = reinterpret_cast<intptr_t>(columns_[i].address);
    low = lesser(low, start), high = greater(high, start + width), used += width;
    members.push_back(i);
  }
  const auto place = [&](size_t i) { return intptr_t(columns_[i].address) - low; };
  const auto aligned = [&](size_t i) {
    return (place(i) | (high - low)) % cell_bytes(columns_[i].storage) == 0;
  };
  // Carrying a few unused cells along costs less than picking out the others.
  if (members.empty() || high - low > lesser(std::abs(stride), 4 * used)) return;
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
