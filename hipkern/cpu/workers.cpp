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
#include "dealer.h"
#include "faults.h"
#include "interrupts.h"

namespace hipkern::cpu {
namespace {

// The caller works too, and waits only for the helpers that woke in time, so a short launch never waits for a wake-up.
class Workers {
 public:
  std::string run(const Launch* launches, size_t count, Author author) {
    const std::lock_guard turn(launching_);
    const CatchingFaults catching(author == Author::kUser ? Faults::kAll : Faults::kOfMemory);
    const BusyPeriod busy;
    for (const Launch* launch = launches; launch != launches + count; ++launch) {
      const Interruptible interruptible(*launch->kernel);
      const std::string failure = run_grid(*launch, author);
      if (failure.empty()) continue;
      return interruptible.interrupted() ? "Ctrl-C (SIGINT) stopped it, so its output is incomplete" : failure;
    }
    return "";
  }

  void wait() { const std::lock_guard turn(launching_); }
  bool is_running() { return !std::unique_lock(launching_, std::try_to_lock); }

 private:
  // The fields of `state_`: whether helpers may still join the launch, how many are in it, the number of the last one
  // that it has work for, and its own number.
  static constexpr unsigned long long kOpen = 1, kOneHelper = 2, kOneWanted = 1 << 12, kNextLaunch = 1 << 24;
  static_assert(CPU_SETSIZE * kOneHelper < kOneWanted);
  // Launches often come in a row, and waking a thread takes longer than many of them.
  static constexpr std::chrono::microseconds kWakeful{500};

  std::string run_grid(const Launch& launch, Author author) {
    const Index grid = launch.grid_size;
    const unsigned long long blocks = 1ull * grid.x * grid.y * grid.z;
    if (blocks == 1) return run_blocks(*own_runner_, launch, 0, 1);
    start_helpers();
    dealer_.start(blocks, author == Author::kUser);
    failure_.clear();
    launch_ = &launch;
    const unsigned wanted = std::min<unsigned long long>(blocks - 1, helpers_);
    state_ = (state_ / kNextLaunch + 1) * kNextLaunch + wanted * kOneWanted + kOpen;
    wake(work_posted_for(1));
    take_blocks(*own_runner_, launch, 0);
    state_ -= kOpen;
    wait_until(helpers_done_, [&] { return state_ % kOneWanted == 0; });
    return failure_;
  }

  // Helpers sleep in groups of 1, 2, 4 and so on, so that a small launch wakes few, and always the same. The first
  // wakes the others, which would take the caller longer than a small launch does.
  std::condition_variable& work_posted_for(unsigned helper) { return work_posted_[__builtin_clz(helper)]; }

  template <class Ready>
  void wait_until(std::condition_variable& change, Ready ready) {
    for (const auto end = std::chrono::steady_clock::now() + kWakeful; std::chrono::steady_clock::now() < end;) {
      if (ready()) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    change.wait(lock, ready);
  }

  void wake(std::condition_variable& change) {
    // A thread that has not seen the change holds the lock until it sleeps.
    mutex_.lock(), mutex_.unlock();
    change.notify_all();
  }

  void take_blocks(BlockRunner& runner, const Launch& launch, unsigned stretch) {
    for (Dealer::Batch batch; (batch = dealer_.take(stretch)).end;) {
      const std::string failure = run_blocks(runner, launch, batch.first, batch.end);
      if (failure.empty()) continue;
      dealer_.stop();
      const std::lock_guard lock(mutex_);
      if (failure_.empty()) failure_ = failure;
    }
  }

  void help(unsigned number) {
    block_program_signals();
    BlockRunner& runner = *new_block_runner();
    for (unsigned long long seen = 0, state;;) {
      const auto wanted = [&] { return state % kNextLaunch / kOneWanted; };
      wait_until(work_posted_for(number), [&] { return (state = state_) / kNextLaunch != seen && wanted() >= number; });
      seen = state / kNextLaunch;
      for (unsigned first = 2; number == 1 && first <= wanted(); first *= 2) wake(work_posted_for(first));
      const auto may_join = [&] { return state & kOpen && state / kNextLaunch == seen; };
      while (may_join() && !state_.compare_exchange_weak(state, state + kOneHelper)) {
      }
      if (!may_join()) continue;
      take_blocks(runner, *launch_, number);
      if ((state_ -= kOneHelper) % kOneWanted == 0) wake(helpers_done_);
    }
  }

  void start_helpers() {
    try {
      for (; helpers_ + 1 < worker_count(); ++helpers_) std::thread(&Workers::help, this, helpers_ + 1).detach();
    } catch (const std::system_error&) {
      // At the limit on threads, the launch runs on those that there are.
    }
  }

  std::mutex launching_, mutex_;
  std::condition_variable work_posted_[32], helpers_done_;
  BlockRunner* own_runner_ = new_block_runner();
  const Launch* launch_ = nullptr;
  unsigned helpers_ = 0;
  std::string failure_;
  alignas(64) std::atomic<unsigned long long> state_{0};
  Dealer dealer_{worker_count()};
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
    if (sched_getaffinity(0, sizeof allowed, &allowed)) {
      return std::clamp(std::thread::hardware_concurrency(), 1u, unsigned(CPU_SETSIZE));
    }
    return unsigned(CPU_COUNT(&allowed));
  }();
  return count;
}

std::string run_launches(const Launch* launches, size_t count, Author author) {
  return workers().run(launches, count, author);
}

void wait_for_launches() { workers().wait(); }
bool is_launch_running() { return workers().is_running(); }

}  // namespace hipkern::cpu
