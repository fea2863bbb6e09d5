// Setting a handler for each launch would make the shortest a sixth slower, and Python replaces one that stays. So a
// watchdog thread sets it, for those launches that it sees twice.
//
// It stops a kernel by taking from its module the right to execute. Each worker then faults in the kernel's own code,
// and so never while it holds a lock of the C library's.
#include "interrupts.h"

#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "faults.h"
#include "symbols.h"

namespace hipkern::cpu {
namespace {

constexpr std::chrono::milliseconds kTick(10);
// A program may handle SIGINT in order to finish its work in good order, so a launch gets some time to end.
constexpr int kGraceTicks = 25;

struct sigaction program_action;
std::atomic<bool> signalled{false};

void on_interrupt(int signal, siginfo_t* information, void* context) {
  signalled = true;
  call_handler(program_action, signal, information, context);
}

// The pages of the loaded segment that holds `address`.
Range segment_around(uintptr_t address) {
  Range segment = {address, 1};
  const auto widen = [](dl_phdr_info* library, size_t, void* data) {
    Range& wanted = *static_cast<Range*>(data);
    for (const auto* header = library->dlpi_phdr; header != library->dlpi_phdr + library->dlpi_phnum; ++header) {
      const Range loaded = {library->dlpi_addr + header->p_vaddr, header->p_memsz};
      if (header->p_type != PT_LOAD || !loaded.holds(wanted)) continue;
      wanted = loaded;
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(widen, &segment);
  const size_t lead = segment.start % sysconf(_SC_PAGESIZE);
  return {segment.start - lead, segment.nbytes + lead};
}

class Watchdog {
 public:
  void begin(const KernelRecord& kernel) {
    const std::lock_guard lock(mutex_);
    kernel_ = &kernel;
    ++launches_;
    if (asleep_) wake();
  }

  void end() {
    const std::lock_guard lock(mutex_);
    if (listening_) stop_listening();
    if (interrupted_) protect_code(PROT_READ | PROT_EXEC);
    kernel_ = nullptr;
    interrupted_ = false;
  }

  bool interrupted() const { return interrupted_; }

 private:
  void wake() {
    try {
      if (!started_) std::thread([this] { watch(); }).detach();
    } catch (const std::system_error&) {
      return;  // At the limit on threads, the launch runs unwatched.
    }
    started_ = true;
    asleep_ = false;
    woken_.notify_one();
  }

  void watch() {
    block_program_signals();
    std::unique_lock lock(mutex_);
    for (;;) {
      const unsigned long long seen = launches_;
      lock.unlock();
      std::this_thread::sleep_for(kTick);
      lock.lock();
      if (launches_ != seen) continue;
      if (kernel_) {
        attend();
      } else {
        asleep_ = true;
        woken_.wait(lock, [&] { return !asleep_; });
      }
    }
  }

  void attend() {
    if (!listening_) {
      listen();
    } else if (signalled && !interrupted_ && ++ticks_since_signal_ >= kGraceTicks) {
      interrupted_ = true;
      protect_code(PROT_READ);
    }
  }

  void listen() {
    struct sigaction action;
    sigaction(SIGINT, nullptr, &action);
    if (!has_handler(action)) return;  // The signal is ignored, or ends the process.
    program_action = action;
    signalled = false;
    ticks_since_signal_ = 0;
    action.sa_sigaction = on_interrupt;
    action.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &action, nullptr);
    listening_ = true;
  }

  void stop_listening() {
    // Another thread may have set a handler meanwhile, and that one stays.
    struct sigaction current;
    sigaction(SIGINT, nullptr, &current);
    if (current.sa_sigaction == on_interrupt) sigaction(SIGINT, &program_action, nullptr);
    listening_ = false;
  }

  void protect_code(int rights) {
    const Range code = segment_around(reinterpret_cast<uintptr_t>(kernel_->entry));
    mprotect(reinterpret_cast<void*>(code.start), code.nbytes, rights);
  }

  std::mutex mutex_;
  std::condition_variable woken_;
  const KernelRecord* kernel_ = nullptr;
  unsigned long long launches_ = 0;
  int ticks_since_signal_ = 0;
  bool started_ = false, asleep_ = true, listening_ = false;
  std::atomic<bool> interrupted_{false};
};

// Never destroyed: its thread outlives every static destructor.
Watchdog& watchdog = *new Watchdog();

}  // namespace

Interruptible::Interruptible(const KernelRecord& kernel) { watchdog.begin(kernel); }
Interruptible::~Interruptible() { watchdog.end(); }
bool Interruptible::interrupted() const { return watchdog.interrupted(); }

}  // namespace hipkern::cpu
