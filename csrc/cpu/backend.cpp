#include "common/backend.hpp"

#include <new>

#include "common/threads.hpp"
#include "common/usage.hpp"

namespace treemill::backend {
namespace {

constexpr std::align_val_t kAlignment{256};
Usage usage;

}  // namespace

bool is_cuda() { return false; }
int device_count() { return 1; }
int current_card_number() { return 0; }
int capability(int) { return 0; }
void set_lender(Lender) {}

void* allocate(size_t bytes) {
  void* memory = operator new(bytes, kAlignment);
  usage.add(bytes);
  return memory;
}

void release(void* memory, size_t bytes) {
  operator delete(memory, kAlignment);
  usage.add(-int64_t(bytes));
}

size_t held_bytes() { return usage.held(); }
size_t take_peak_bytes() { return usage.take_peak(); }
void set_ceiling(size_t) {}
void* allocate_spilled(size_t bytes) { return allocate(bytes); }
bool is_spilled(const void*) { return false; }

void zero(void* memory, size_t bytes) {
  if (bytes) memset(memory, 0, bytes);
}

void upload(void* to, const void* host, size_t bytes) {
  if (bytes) memcpy(to, host, bytes);
}

void download(void* host, const void* from, size_t bytes) { upload(host, from, bytes); }
void synchronize() {}

void upload_in_parts(void* to, int64_t bytes, const FillPart& fill) {
  parallel_tasks(ceil_div(bytes, kPartBytes), [&](int64_t part, int) {
    const int64_t first = part * kPartBytes;
    fill(first, lesser(first + kPartBytes, bytes), static_cast<uint8_t*>(to) + first);
  });
}

}  // namespace treemill::backend
