// Turns the faults of kernels into failed launches.
#pragma once

#include <signal.h>

namespace hipkern::cpu {

constexpr int kFaultSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

// How many of those to catch. Each takes two system calls, and only bad memory can make a built-in kernel fault.
enum class Faults { kOfMemory = 2, kAll = 4 };

// Handles those signals while it lives, and passes on the ones that no kernel caused. Only one may live at a time.
// Handlers that stayed installed would be replaced by those of libraries that load later, such as PyTorch's.
class CatchingFaults {
 public:
  explicit CatchingFaults(Faults faults);
  ~CatchingFaults();

 private:
  int count_;
};

// Whether a signal with that action calls a function, and is neither ignored nor left to the system.
bool has_handler(const struct sigaction& action);
void call_handler(const struct sigaction& action, int signal, siginfo_t* information, void* context);

// For the threads of this library: signals such as Ctrl-C belong to the program's own.
void block_program_signals();

}  // namespace hipkern::cpu
