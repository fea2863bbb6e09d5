#include "workers.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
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
  std::string run(const Launch* launches, size_t count, Faults faults) {
    const std::lock_guard turn(launching_);
    const CatchingFaults catching(faults);
    const BusyPeriod busy;
    for (const Launch* launch = launches; launch != launches + count; ++launch) {
      const Interruptible interruptible(*launch->kernel);
      const std::string failure = run_grid(*launch);
      if (failure.empty()) continue;
      return interruptible.interrupted() ? "Ctrl-C (SIGINT) stopped it, so its output is incomplete" : failure;
    }
    return "";
  }

  void wait() { const std::lock_guard turn(launching_); }

 private:
  // The fields of `state_`: whether helpers may still join the launch, how many are in it, and its number.
  static constexpr unsigned long long kOpen = 1, kOneHelper = 2, kNextLaunch = 1 << 20;
  static constexpr std::chrono::microseconds kWakeful{100};

  std::string run_grid(const Launch& launch) {
    const Index grid = launch.grid_size;
    block_count_ = 1ull * grid.x * grid.y * grid.z;
    if (block_count_ == 1) return run_blocks(*own_runner_, launch, 0, 1);
    start_helpers();
    // Batches keep the shared counter cool. They are handed out in order, so a block may wait for an earlier one.
    batch_ = std::max(1ull, block_count_ / (worker_count() * 32));
    next_block_ = 0;
    failure_.clear();
    launch_ = &launch;
    state_ += kNextLaunch + kOpen;
    wake(work_posted_, block_count_ - 1);
    take_blocks(*own_runner_, launch);
    state_ -= kOpen;
    wait_until(helpers_done_, [&] { return state_ % kNextLaunch == 0; });
    return failure_;
  }

  // Launches often come in a row, and waking a thread takes longer than many of them.
  template <class Ready>
  void wait_until(std::condition_variable& change, Ready ready) {
    for (const auto end = std::chrono::steady_clock::now() + kWakeful; std::chrono::steady_clock::now() < end;) {
      if (ready()) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    change.wait(lock, ready);
  }

  void wake(std::condition_variable& change, unsigned long long threads) {
    // A thread that has not seen the change holds the lock until it sleeps.
    mutex_.lock(), mutex_.unlock();
    if (threads >= helpers_) return change.notify_all();
    while (threads--) change.notify_one();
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
    for (unsigned long long seen = 0;;) {
      wait_until(work_posted_, [&] { return state_ / kNextLaunch != seen; });
      unsigned long long state = state_;
      while (state & kOpen && !state_.compare_exchange_weak(state, state + kOneHelper)) {
      }
      seen = state / kNextLaunch;
      if (!(state & kOpen)) continue;
      take_blocks(runner, *launch_);
      if ((state_ -= kOneHelper) % kNextLaunch == 0) wake(helpers_done_, 1);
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
  unsigned long long block_count_ = 0, batch_ = 1;
  std::atomic<unsigned> helpers_{0};
  std::string failure_;
  alignas(64) std::atomic<unsigned long long> state_{0};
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

std::string run_launches(const Launch* launches, size_t count, Faults faults) {
  return workers().run(launches, count, faults);
}

void wait_for_launches() { workers().wait(); }

}  // namespace hipkern::cpu
