#include "common/binning/dictionary.hpp"

#include <optional>
#include <thread>

#include "common/backend.hpp"
#include "common/random.hpp"

namespace treemill {
namespace {

uint64_t hash_of(std::string_view key) { return mix64(std::hash<std::string_view>{}(key)); }

// A shard is held for nanoseconds, which is far less than going to sleep takes.
class Turn {
 public:
  explicit Turn(std::atomic_flag& taken) : taken_(taken) {
    for (int tries = 1; taken_.test_and_set(std::memory_order_acquire); ++tries) {
      if (tries % 256 == 0) std::this_thread::yield();
    }
  }
  ~Turn() { taken_.clear(std::memory_order_release); }

 private:
  std::atomic_flag& taken_;
};

// The values of a column that has no dictionary, as keys. A key lasts until the next is asked for.
class Keys {
 public:
  explicit Keys(const ArrowColumn& column) : column_(column) {
    const std::string_view format = column.field.format;
    end_bytes_ = format == "u" ? 4 : format == "U" ? 8 : 0;
    if (!end_bytes_) view_ = column.view();
    if (end_bytes_ && column.array.null_count) view_.validity = column.array.buffers[0];
    view_.first_bit = column.offset;
  }

  std::optional<std::string_view> operator[](int64_t row) {
    if (!end_bytes_) {
      if (!view_.exact_key(row, number_)) return {};
      return std::string_view(reinterpret_cast<const char*>(&number_), sizeof number_);
    }
    if (!view_.present(row)) return {};
    const auto text = reinterpret_cast<const char*>(column_.array.buffers[2]);
    return std::string_view(text + start(row), start(row + 1) - start(row));
  }

 private:
  int64_t start(int64_t row) const {
    const uint8_t* const cell = column_.array.buffers[1] + (column_.offset + row) * end_bytes_;
    return end_bytes_ == 4 ? load<int32_t>(cell) : load<int64_t>(cell);
  }

  const ArrowColumn column_;
  ColumnView view_{};
  int end_bytes_;
  int64_t number_;
};

// Calls visit(row, index) for every row, with -1 where it is missing.
template <class Visit>
void each_index(const ArrowColumn& column, int64_t rows, const Visit& visit) {
  const ColumnView view = column.view();
  const uint64_t entries = column.array.dictionary->length;
  if (entries > INT32_MAX) throw DataError("A column has over 2^31 categories. Leave it out.");
  const auto each = [&](const auto& read) {
    for (int64_t row = 0; row < rows; ++row) {
      const bool present = view.present(row);
      const int64_t index = present ? read(row) : -1;
      if (present && uint64_t(index) >= entries) {
        throw DataError(std::string("Column '") + (column.field.name ? column.field.name : "") +
                        "' points beyond its own dictionary. Write it again.");
      }
      visit(row, int32_t(index));
    }
  };
  if (view.storage == Storage::kInt32) {
    return each([&](int64_t row) { return load<int32_t>(view.address + 4 * row); });
  }
  each([&](int64_t row) {
    int64_t index = -1;
    view.exact_key(row, index);
    return index;
  });
}

// Turns the positions in `ids` into ids. Each value that occurs meets the dictionary only once.
template <class Values>
void share(Values& values, int32_t entries, const Span<const int64_t>* counted,
           Dictionary& dictionary, Span<int32_t> ids) {
  // A count until the value has been added, and then ~(id + 1). Missing comes first.
  std::vector<int32_t> memory(entries + size_t{1});
  int32_t* const known = memory.data() + 1;
  const int64_t count = counted ? counted->size : ids.size;
  for (int64_t i = 0; i < count; ++i) ++known[ids[counted ? (*counted)[i] : i]];
  known[-1] = ~0;
  for (int64_t row = 0; row < ids.size; ++row) {
    int32_t& own = known[ids[row]];
    if (own >= 0) {
      const std::optional<std::string_view> key = values[ids[row]];
      own = ~(key ? dictionary.add(*key, own) + 1 : 0);
    }
    ids[row] = ~own - 1;
  }
}

}  // namespace

size_t KeyTable::slot_of(std::string_view key, uint32_t hash) const {
  for (size_t probe = hash;; ++probe) {
    const size_t at = probe & (slots_.size() - 1);
    const Slot slot = slots_[at];
    if (slot.entry < 0 || (slot.hash == hash && (*this)[slot.entry] == key)) return at;
  }
}

int32_t KeyTable::find(std::string_view key, uint32_t hash) const {
  return slots_[slot_of(key, hash)].entry;
}

int32_t KeyTable::insert(std::string_view key, uint32_t hash) {
  Slot& slot = slots_[slot_of(key, hash)];
  if (slot.entry >= 0) return slot.entry;
  bytes_ += key;
  ends_.push_back(bytes_.size());
  slot = {hash, size() - 1};
  if (2 * ends_.size() > slots_.size()) {
    std::vector<Slot> wider(4 * slots_.size());
    for (const Slot old : slots_) {
      if (old.entry < 0) continue;
      size_t probe = old.hash;
      while (wider[probe & (wider.size() - 1)].entry >= 0) ++probe;
      wider[probe & (wider.size() - 1)] = old;
    }
    slots_ = std::move(wider);
  }
  return size() - 1;
}

int32_t Dictionary::add(std::string_view key, int64_t count) {
  const uint64_t hash = hash_of(key);
  Shard& shard = shards_[(hash >> 32) % shards_.size()];
  const Turn turn(shard.taken);
  if (shard.keys.size() >= (1 << 24)) {
    throw DataError("A column has over a billion categories. Leave it out with exclude.");
  }
  const size_t entry = shard.keys.insert(key, hash);
  if (entry == shard.ids.size()) shard.ids.push_back(size_++), shard.counts.push_back(0);
  shard.counts[entry] += count;
  return shard.ids[entry];
}

int32_t Dictionary::find(std::string_view key) const {
  const uint64_t hash = hash_of(key);
  const Shard& shard = shards_[(hash >> 32) % shards_.size()];
  const int32_t entry = shard.keys.find(key, hash);
  return entry < 0 ? -1 : shard.ids[entry];
}

Dictionary::Contents Dictionary::contents() {
  Contents all;
  for (Shard& shard : shards_) {
    const Turn turn(shard.taken);
    for (size_t entry = 0; entry < shard.counts.size(); ++entry) {
      const std::string_view key = shard.keys[entry];
      all.ids.push_back(shard.ids[entry]);
      all.counts.push_back(shard.counts[entry]);
      all.bytes.insert(all.bytes.end(), key.begin(), key.end());
      all.ends.push_back(all.bytes.size());
    }
  }
  return all;
}

void learn_values(const ArrowColumn& column, const Span<const int64_t>* counted,
                  Dictionary& dictionary, Span<int32_t> ids) {
  if (column.field.dictionary) {
    each_index(column, ids.size, [&](int64_t row, int32_t index) { ids[row] = index; });
    Keys values(column.dictionary());
    return share(values, column.array.dictionary->length, counted, dictionary, ids);
  }
  Keys keys(column);
  KeyTable values;
  for (int64_t row = 0; row < ids.size; ++row) {
    const std::optional<std::string_view> key = keys[row];
    ids[row] = key ? values.insert(*key, hash_of(*key)) : -1;
  }
  share(values, values.size(), counted, dictionary, ids);
}

int64_t find_values(const ArrowColumn& column, const Dictionary& dictionary, Span<float> codes) {
  Keys keys(column.field.dictionary ? column.dictionary() : column);
  int64_t first_unknown = -1;
  const auto code_of = [&](int64_t row, int64_t index) {
    const std::optional<std::string_view> key = index < 0 ? std::nullopt : keys[index];
    const int32_t id = key ? dictionary.find(*key) : -1;
    if (key && id < 0 && first_unknown < 0) first_unknown = row;
    return id < 0 ? kMissing : float(id);
  };
  if (!column.field.dictionary) {
    for (int64_t row = 0; row < codes.size; ++row) codes[row] = code_of(row, row);
  } else if (column.array.dictionary->length > codes.size) {
    each_index(column, codes.size, [&](int64_t row, int32_t i) { codes[row] = code_of(row, i); });
  } else {
    std::vector<float> known(column.array.dictionary->length + 1, -1);
    each_index(column, codes.size, [&](int64_t row, int32_t index) {
      if (known[index + 1] < 0) known[index + 1] = code_of(row, index);
      codes[row] = known[index + 1];
    });
  }
  return first_unknown;
}

}  // namespace treemill
