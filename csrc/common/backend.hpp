// What csrc/cpu and csrc/cuda each provide. A module links exactly one of them.
#pragma once
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "common/base.hpp"

namespace treemill {

// Python sees these as the treemill errors of the same names.
struct DeviceError : std::runtime_error {
  using runtime_error::runtime_error;
};
struct DataError : std::runtime_error {
  using runtime_error::runtime_error;
};
struct ConfigError : std::runtime_error {
  using runtime_error::runtime_error;
};

// CUDA work is queued on the legacy default stream, and only `download` and `synchronize` wait.
namespace backend {

bool is_cuda();
int device_count();            // A DeviceError says why CUDA cannot start.
int current_card_number();     // Like the next, it takes no memory on the card.
int capability(int card);      // 90 for sm_90.
int set_threads(int count);    // For this thread's later calls; 0 is all. Returns the last value.
void* allocate(size_t bytes);  // Aligned to 256.
void release(void* memory, size_t bytes);
size_t held_bytes();
size_t take_peak_bytes();        // The most that `allocate` has held since the last call.
void set_ceiling(size_t bytes);  // The card gives `allocate` no more than this in all.
void zero(void* memory, size_t bytes);
void upload(void* to, const void* host, size_t bytes);  // `host` may be reused on return.
void download(void* host, const void* from, size_t bytes);
void synchronize();

// Host memory that kernels can reach, though only as fast as the bus. `release` takes it too.
void* allocate_spilled(size_t bytes);
bool is_spilled(const void* address);

// Whom `allocate` asks when the driver has too little. `lend` gives memory of a pool, or else null
// for the driver to be asked again.
struct Lender {
  std::function<void*(size_t)> lend;
  std::function<void(void*)> take_back;
};
void set_lender(Lender lender);

// Calls fill(first, last, to) on the pool's threads, to write each part's bytes to host memory,
// from where they cross while the next part is filled.
using FillPart = std::function<void(int64_t, int64_t, uint8_t*)>;
constexpr int64_t kPartBytes = 2 << 20;
void upload_in_parts(void* to, int64_t bytes, const FillPart& fill);

}  // namespace backend

// One of several loops that portable/loops.hpp takes together. Only sums need `totals`.
template <class Body>
struct Loop {
  int64_t count;
  Body body;
  int64_t* totals = nullptr;
};

// Owns uninitialised elements in the backend's memory.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t size)
      : memory_(size ? static_cast<T*>(backend::allocate(size * sizeof(T))) : nullptr, {size}) {}
  explicit Buffer(const std::vector<T>& host) : Buffer(int64_t(host.size())) { upload(host); }

  static Buffer spilled(int64_t size) {
    Buffer buffer;
    buffer.memory_ = {static_cast<T*>(backend::allocate_spilled(size * sizeof(T))), Release{size}};
    return buffer;
  }

  T* data() const { return memory_.get(); }
  int64_t size() const { return memory_ ? memory_.get_deleter().size : 0; }
  Span<T> span() const { return {data(), size()}; }
  void zero() { backend::zero(data(), size() * sizeof(T)); }
  void upload(const std::vector<T>& host) {
    backend::upload(data(), host.data(), host.size() * sizeof(T));
  }
  std::vector<T> download(int64_t count) const {
    std::vector<T> host(count);
    backend::download(host.data(), data(), count * sizeof(T));
    return host;
  }

 private:
  struct Release {
    int64_t size;
    void operator()(T* memory) const { backend::release(memory, size * sizeof(T)); }
  };
  std::unique_ptr<T, Release> memory_;
};

}  // namespace treemill
