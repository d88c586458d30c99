// Numbering a column's distinct values on the host, on many threads at once.
#pragma once
#include <array>
#include <atomic>
#include <string>
#include <string_view>

#include "common/binning/arrow.hpp"

namespace treemill {

// Byte strings, numbered in the order of their arrival. For one thread.
class KeyTable {
 public:
  int32_t size() const { return ends_.size() - 1; }
  std::string_view operator[](int32_t entry) const {
    return {bytes_.data() + ends_[entry], size_t(ends_[entry + 1] - ends_[entry])};
  }
  int32_t find(std::string_view key, uint32_t hash) const;  // -1 if it is absent.
  int32_t insert(std::string_view key, uint32_t hash);      // A new key gets `size() - 1`.

 private:
  struct Slot {
    uint32_t hash;
    int32_t entry = -1;
  };

  size_t slot_of(std::string_view key, uint32_t hash) const;

  std::vector<Slot> slots_ = std::vector<Slot>(4);
  std::vector<int64_t> ends_ = {0};
  std::string bytes_;
};

// Gives each value an id, counting from 0, and counts its rows. A text is its bytes, and a number
// the eight of its `exact_key`. Which value gets which id depends on the threads' timing.
class Dictionary {
 public:
  struct Contents {
    std::vector<int64_t> ids, counts, ends = {0};
    std::vector<uint8_t> bytes;
  };

  int32_t size() const { return size_; }
  int32_t add(std::string_view key, int64_t count);
  int32_t find(std::string_view key) const;  // -1 if it is absent. Nothing may be added meanwhile.
  Contents contents();

 private:
  struct alignas(64) Shard {
    std::atomic_flag taken;
    KeyTable keys;
    std::vector<int32_t> ids;
    std::vector<int64_t> counts;
  };

  std::array<Shard, 64> shards_;
  std::atomic<int32_t> size_ = 0;
};

// These take a column of numbers or UTF-8 text, plain or with a dictionary of its own.

// Writes each row's id, or -1 where it is missing. Only the rows in `counted` are counted, or all
// if that is null.
void learn_values(const ArrowColumn& column, const Span<const int64_t>* counted,
                  Dictionary& dictionary, Span<int32_t> ids);

// Writes each row's id, or NaN. Returns the first row whose value has none, or -1.
int64_t find_values(const ArrowColumn& column, const Dictionary& dictionary, Span<float> codes);

}  // namespace treemill
