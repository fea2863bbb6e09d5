#include "workers.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "api.h"
#include "faults.h"
#include "interrupts.h"

namespace hipkern::cpu {
namespace {

// The caller works too, and waits only for the helpers that woke in time, so a short launch never waits for a wake-up.
class Workers {
 public:
  std::string run(const Launch& launch) {
    const std::lock_guard turn(launching_);
    const CatchingFaults catching;
    const Interruptible interruptible(*launch.kernel);
    const std::string failure = run_grid(launch);
    if (failure.empty() || !interruptible.interrupted()) return failure;
    return "Ctrl-C (SIGINT) stopped it, so its output is incomplete";
  }

  void wait() { const std::lock_guard turn(launching_); }

 private:
  std::string run_grid(const Launch& launch) {
    const BusyPeriod busy;
    const Index grid = launch.grid_size;
    block_count_ = 1ull * grid.x * grid.y * grid.z;
    if (block_count_ == 1) return run_blocks(*own_runner_, launch, 0, 1);
    start_helpers();
    // Batches keep the shared counter cool. They are handed out in order, so a block may wait for an earlier one.
    batch_ = std::max(1ull, block_count_ / (worker_count() * 32));
    next_block_ = 0;
    failure_.clear();
    {
      const std::lock_guard lock(mutex_);
      launch_ = &launch;
      ++generation_;
    }
    work_posted_.notify_all();
    take_blocks(*own_runner_, launch);
    std::unique_lock lock(mutex_);
    launch_ = nullptr;
    helpers_done_.wait(lock, [&] { return busy_helpers_ == 0; });
    return failure_;
  }

  void take_blocks(BlockRunner& runner, const Launch& launch) {
    for (unsigned long long first; (first = next_block_.fetch_add(batch_)) < block_count_;) {
      const std::string failure = run_blocks(runner, launch, first, std::min(first + batch_, block_count_));
      if (failure.empty()) continue;
      next_block_ = block_count_;
      const std::lock_guard lock(mutex_);
      if (failure_.empty()) failure_ = failure;
    }
  }

  void help() {
    block_program_signals();
    BlockRunner& runner = *new_block_runner();
    std::unique_lock lock(mutex_);
    for (unsigned long long seen = 0;;) {
      work_posted_.wait(lock, [&] { return launch_ && generation_ != seen; });
      seen = generation_;
      const Launch& launch = *launch_;
      ++busy_helpers_;
      lock.unlock();
      take_blocks(runner, launch);
      lock.lock();
      if (--busy_helpers_ == 0) helpers_done_.notify_one();
    }
  }

  void start_helpers() {
    try {
      for (; helpers_ + 1 < worker_count(); ++helpers_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      // At the limit on threads, the launch runs on those that there are.
    }
  }

  std::mutex launching_, mutex_;
  std::condition_variable work_posted_, helpers_done_;
  BlockRunner* own_runner_ = new_block_runner();
  const Launch* launch_ = nullptr;
  unsigned long long generation_ = 0, block_count_ = 0, batch_ = 1;
  unsigned helpers_ = 0, busy_helpers_ = 0;
  std::string failure_;
  alignas(64) std::atomic<unsigned long long> next_block_{0};
};

Workers& workers() {
  // Never destroyed: its threads outlive every static destructor.
  static Workers& only = *new Workers();
  return only;
}

}  // namespace

unsigned worker_count() {
  static const unsigned count = [] {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return std::max(1u, std::thread::hardware_concurrency());
    return unsigned(CPU_COUNT(&allowed));
  }();
  return count;
}

std::string run_launch(const Launch& launch) { return workers().run(launch); }

void wait_for_launches() { workers().wait(); }

}  // namespace hipkern::cpu
