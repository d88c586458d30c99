#include "common/backend.hpp"
#include "common/grower.hpp"

namespace treemill {

std::unique_ptr<Grower> make_grower(GrowerInput) {
  throw DeviceError("This build cannot train on the GPU. Use device='cpu'.");
}

}  // namespace treemill
