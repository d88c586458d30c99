#include <utility>

#include "cuda/learner/records.cuh"

namespace treemill {
namespace {

constexpr int64_t kMostRounds = 8, kHalfBytes = 4 << 20;

}  // namespace

RecordRing::RecordRing(const Setup& setup)
    : setup_(setup),
      round_bytes_(TreeRecord::bytes(setup) * setup.trees_per_round),
      capacity_(clamped<int64_t>(kHalfBytes / round_bytes_, 1, kMostRounds)),
      memory_(2 * capacity_ * round_bytes_) {
  memory_.zero();
}

uint8_t* RecordRing::open_round(int32_t round) {
  if (std::ssize(halves_[filling_].rounds) == capacity_) turn();
  std::vector<int32_t>& rounds = halves_[filling_].rounds;
  rounds.push_back(round);
  return memory_of(filling_) + (rounds.size() - 1) * round_bytes_;
}

GrownTrees RecordRing::take() {
  turn(), turn();
  return std::exchange(grown_, {});
}

// Closes the half being filled, and empties the other.
void RecordRing::turn() {
  check(cudaEventRecord(halves_[filling_].written.get(), nullptr));
  filling_ = !filling_;
  const std::vector<int32_t> rounds = std::exchange(halves_[filling_].rounds, {});
  if (rounds.empty()) return;
  host_.resize(rounds.size() * round_bytes_);
  check(cudaEventSynchronize(halves_[filling_].written.get()));
  check(cudaMemcpyAsync(host_.data(), memory_of(filling_), host_.size(), cudaMemcpyDeviceToHost,
                        copies_.get()));
  check(cudaStreamSynchronize(copies_.get()));
  for (size_t at = 0; at < host_.size(); at += TreeRecord::bytes(setup_)) {
    const TreeRecord record(setup_, &host_[at]);
    if (*record.bad_gradients) throw_bad_gradients(rounds[at / round_bytes_]);
    append_tree(grown_, record);
  }
}

}  // namespace treemill
