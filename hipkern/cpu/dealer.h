// Deals out the blocks of a launch to the workers, in batches.
#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

namespace hipkern::cpu {

// The grid is cut into stretches. A worker takes batches from its own, and then from those that follow. So each core
// gets the same blocks in launch after launch, and finds their memory in its caches.
class Dealer {
 public:
  struct Batch {
    unsigned long long first, end;
  };

  explicit Dealer(unsigned workers) : stretches_(workers) {}

  // With `in_order` there is only one stretch, so a block may wait for an earlier one.
  void start(unsigned long long blocks, bool in_order) {
    blocks_ = blocks;
    batch_blocks_ = std::max(1ull, blocks / (stretches_.size() * kBatchesPerWorker));
    batches_ = (blocks + batch_blocks_ - 1) / batch_blocks_;
    used_ = in_order ? 1 : std::min<unsigned long long>(stretches_.size(), batches_);
    for (unsigned n = 0; n < used_; ++n) stretches_[n].next.store(first_batch(n), std::memory_order_relaxed);
    claimed_ = 0;
  }

  // An empty batch means that none is left. `stretch` starts as the worker's number, and tells where to look next.
  Batch take(unsigned& stretch) {
    // A claim comes first, so that nobody searches all stretches in vain.
    if (claimed_++ >= batches_) return {};
    for (stretch %= used_;; stretch = (stretch + 1) % used_) {
      const unsigned long long batch = stretches_[stretch].next++, first = batch * batch_blocks_;
      if (batch < first_batch(stretch + 1)) return {first, std::min(first + batch_blocks_, blocks_)};
    }
  }

  void stop() { claimed_ = batches_; }

 private:
  static constexpr unsigned kBatchesPerWorker = 32;  // More would even out the load better, but heat the counters.

  struct alignas(64) Cursor {
    std::atomic<unsigned long long> next;
  };

  unsigned long long first_batch(unsigned stretch) const { return batches_ * stretch / used_; }

  std::vector<Cursor> stretches_;
  unsigned long long blocks_ = 0, batch_blocks_ = 1, batches_ = 0;
  unsigned used_ = 1;
  alignas(64) std::atomic<unsigned long long> claimed_{0};
};

}  // namespace hipkern::cpu
