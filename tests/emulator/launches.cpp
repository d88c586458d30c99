// Keeps the list from which unreached.py learns which kernels the tests ran.
#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <mutex>
#include <set>

namespace emulator {

void note_launch(void* kernel) {
  static std::mutex one_at_a_time;
  static std::set<void*> noted;
  const std::lock_guard lock(one_at_a_time);
  const char* path = getenv("EMULATED_LAUNCHES");
  Dl_info module;
  if (!path || !noted.insert(kernel).second || !dladdr(kernel, &module)) return;
  const auto address = static_cast<char*>(kernel) - static_cast<char*>(module.dli_fbase);
  std::ofstream(path, std::ios::app) << address << '\n';
}

}  // namespace emulator
