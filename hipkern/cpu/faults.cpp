#include "faults.h"

#include <pthread.h>
#include <signal.h>
#include <ucontext.h>

#include "block.h"

namespace hipkern::cpu {
namespace {

struct sigaction previous_actions[NSIG];

[[noreturn]] void report_fault(int signal, void* address) {
  if (signal == SIGFPE) hipkern_fail("it divided an integer by zero, or the quotient overflowed");
  if (signal == SIGILL) hipkern_fail("it ran into a trap");
  hipkern_fail("it made an invalid or misaligned memory access (address %p). "
               "Compile it with sanitize=True to find the line", address);
}

void pass_on(int signal, siginfo_t* information, void* context) {
  const struct sigaction& previous = previous_actions[signal];
  if (has_handler(previous)) return call_handler(previous, signal, information, context);
  sigaction(signal, &previous, nullptr);
  raise(signal);
}

void on_signal(int signal, siginfo_t* information, void* context) {
  if (!running_launch()) return pass_on(signal, information, context);
  // The thread goes on as if it had called `report_fault`, so the handler itself ends in the ordinary way.
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  registers[REG_RIP] = reinterpret_cast<greg_t>(report_fault);
  registers[REG_RDI] = signal;
  registers[REG_RSI] = reinterpret_cast<greg_t>(information->si_addr);
  registers[REG_RSP] = (registers[REG_RSP] & -16) - 8;
}

}  // namespace

CatchingFaults::CatchingFaults(Faults faults) : count_(int(faults)) {
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int n = 0; n < count_; ++n) sigaction(kFaultSignals[n], &action, &previous_actions[kFaultSignals[n]]);
}

CatchingFaults::~CatchingFaults() {
  for (int n = 0; n < count_; ++n) sigaction(kFaultSignals[n], &previous_actions[kFaultSignals[n]], nullptr);
}

bool has_handler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void call_handler(const struct sigaction& action, int signal, siginfo_t* information, void* context) {
  if (action.sa_flags & SA_SIGINFO) return action.sa_sigaction(signal, information, context);
  action.sa_handler(signal);
}

void block_program_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (int fault : kFaultSignals) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

// The linker points modules' calls of the C library's functions at these.
HIPKERN_HOOK void hipkern_assertion_failed(const char* condition, const char* file, unsigned line, const char*) {
  hipkern_fail("assert(%s) failed at %s:%u", condition, file, line);
}

HIPKERN_HOOK void hipkern_aborted() { hipkern_fail("it called abort() or exit()"); }

}  // namespace hipkern::cpu
