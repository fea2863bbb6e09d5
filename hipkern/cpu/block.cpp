// One fiber runs a block's threads one after another. A further fiber starts only when a thread has to wait.
//
// Divergence follows from addresses. A lane parks at each wave operation and after each backward jump. The lanes
// parked on the least call path are the active set, and run first, so the others wait where the paths join again.
#include "block.h"

#include <sys/mman.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <utility>

__thread hipkern::cpu::Index threadIdx, blockIdx, blockDim, gridDim;
__thread hipkern::cpu::Position hipkern_position;

// Saves the callee-saved registers and the stack pointer, and resumes another stack. The word at %fs:0x70 is the
// limit that -fsplit-stack prologues compare with, so it belongs to the fiber too. ucontext is 20 times slower.
extern "C" void hipkern_switch(void** save, void* resume);
asm(R"(
  .text
  .hidden hipkern_switch
  .globl hipkern_switch
  .type hipkern_switch, @function
hipkern_switch:
  push %rbp
  push %rbx
  push %r12
  push %r13
  push %r14
  push %r15
  push %fs:0x70
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %fs:0x70
  pop %r15
  pop %r14
  pop %r13
  pop %r12
  pop %rbx
  pop %rbp
  ret
)");

namespace hipkern::cpu {
namespace {

constexpr size_t kKernelStackBytes = 512 << 10;
constexpr size_t kLibraryStackBytes = 64 << 10;  // Below the limit, for the C library, which does not check it.
constexpr size_t kStaggerBytes = 256, kStaggers = 16;
constexpr size_t kStackBytes = kKernelStackBytes + kLibraryStackBytes + kStaggers * kStaggerBytes;
constexpr int kSavedRegisters = 6;
constexpr unsigned kIeeeMode = _MM_MASK_MASK | _MM_ROUND_NEAREST;

// A lane that is running, finished or not yet started is idle: nobody waits for it.
enum class State : unsigned char { kIdle, kReady, kAtWaveOperation, kAtBarrier };

struct Lane {
  void* stack_pointer;
  unsigned long long offered;
  unsigned source_lane;
  WaveResult result;
  CallPath path;  // Stays empty outside lockstep code, so there all wave operations count as one place.
};

struct Barrier {
  unsigned waiting, votes;
  Site site;
  Index first_thread;
};

}  // namespace

struct BlockRunner {
  State states[kMaxBlockSize];
  Lane lanes[kMaxBlockSize];
  char* stacks[kMaxBlockSize];
  void* scheduler;
  const Launch* launch;
  bool in_fiber;
  unsigned parked, barrier_result;
  Barrier barrier;
  std::string failure;
};

namespace {

__thread BlockRunner* runner HIPKERN_FAST_TLS;
__thread CallPath* current_path HIPKERN_FAST_TLS;

std::string to_text(Index index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " + std::to_string(index.z) + ")";
}

std::string to_text(Site site) { return std::string(site.file) + ":" + std::to_string(site.line); }

void record_failure(Index thread, const std::string& cause) {
  runner->failure = "in block " + to_text(blockIdx) + ", thread " + to_text(thread) + ": " + cause;
}

// Steps `index` in flattened order. Returns false when it has passed the end.
bool advance(Index& index, Index size) {
  if (++index.x < size.x) return true;
  index.x = 0;
  if (++index.y < size.y) return true;
  index.y = 0;
  return ++index.z < size.z;
}

void resume(BlockRunner& self, void* stack_pointer) {
  self.in_fiber = true;
  hipkern_switch(&self.scheduler, stack_pointer);
  self.in_fiber = false;
}

void park(State state) {
  const unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z, number = thread_number();
  const bool returned = hipkern_position.returned;
  Lane& lane = runner->lanes[number];
  runner->states[number] = state;
  ++runner->parked;
  hipkern_switch(&lane.stack_pointer, runner->scheduler);
  threadIdx = {x, y, z};
  hipkern_position.returned = returned;
  current_path = &lane.path;
}

WaveResult park_with_wave(unsigned long long offered, unsigned source_lane) {
  if (thread_count() == 1) return {source_lane ? 0 : offered, offered != 0};
  Lane& lane = runner->lanes[thread_number()];
  lane.offered = offered;
  lane.source_lane = source_lane;
  park(State::kAtWaveOperation);
  return lane.result;
}

void move_to_caller_of(const Frame* hook) {
  current_path->place_in(hook->caller) = CallPath::place_at(hook->return_address);
}

[[noreturn]] void leave_fiber() {
  void* abandoned;
  hipkern_switch(&abandoned, runner->scheduler);
  __builtin_unreachable();
}

[[noreturn]] void fiber_main() {
  const Launch& launch = *runner->launch;
  if (launch.kernel->schedule == Schedule::kLooping) {
    launch.kernel->entry(launch.arguments);
  } else {
    run_threads([&] {
      current_path = &runner->lanes[thread_number()].path;
      launch.kernel->entry(launch.arguments);
      current_path->clear();
    });
  }
  leave_fiber();
}

void start_fiber(BlockRunner& self, unsigned number) {
  char*& stack = self.stacks[number];
  if (!stack) {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* mapped = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
    if (mapped == MAP_FAILED) {
      self.failure = "there is no memory left for the stacks of its threads; use smaller blocks";
      return;
    }
    madvise(mapped, kStackBytes, MADV_NOHUGEPAGE);
    stack = static_cast<char*>(mapped);
  }
  // Staggered, or the tops of all stacks would compete for one cache set.
  void** top = reinterpret_cast<void**>(stack + kStackBytes - number % kStaggers * kStaggerBytes);
  *--top = nullptr;  // Stands for the return address, which leaves the stack aligned as after a call.
  *--top = reinterpret_cast<void*>(fiber_main);
  top -= kSavedRegisters;
  *--top = stack + kLibraryStackBytes;
  resume(self, top);
}

// Completes the operation of the lanes on the least path, unless a lane of the wave might still join them.
void release_active_set(State* states, Lane* lanes, unsigned count, unsigned wave_size) {
  unsigned long long active = 0, ballot = 0;
  const CallPath* least = nullptr;
  for (unsigned i = 0; i < count; ++i) {
    if (states[i] == State::kReady) return;
    if (states[i] != State::kAtWaveOperation) continue;
    const int order = least ? lanes[i].path.compare(*least) : -1;
    if (order > 0) continue;
    if (order < 0) {
      least = &lanes[i].path;
      active = ballot = 0;
    }
    active |= 1ull << i;
    if (lanes[i].offered) ballot |= 1ull << i;
  }
  for (unsigned long long rest = active; rest; rest &= rest - 1) {
    const unsigned i = __builtin_ctzll(rest), source = lanes[i].source_lane & (wave_size - 1);
    // AMD's permute instruction reads zero from an inactive lane.
    lanes[i].result = {active >> source & 1 ? lanes[source].offered : 0, ballot};
    states[i] = State::kReady;
  }
}

// Gives each wave one turn, so that a wave which spins cannot starve the one that it waits for.
void run_ready_lanes(BlockRunner& self) {
  const unsigned wave_size = self.launch->wave_size, count = thread_count();
  for (unsigned first = 0; first < count; first += wave_size) {
    const unsigned end = std::min(first + wave_size, count);
    release_active_set(self.states + first, self.lanes + first, end - first, wave_size);
    for (unsigned i = first; i < end && self.failure.empty(); ++i) {
      if (self.states[i] != State::kReady) continue;
      self.states[i] = State::kIdle;
      --self.parked;
      resume(self, self.lanes[i].stack_pointer);
    }
  }
}

// As on a GPU, threads that have returned are not waited for.
void release_barrier(BlockRunner& self) {
  if (hipkern_position.any_ran_to_end) {
    record_failure(hipkern_position.ran_to_end,
                   "it ran to the end of the kernel and never reached the barrier at " + to_text(self.barrier.site) +
                       ", where thread " + to_text(self.barrier.first_thread) +
                       " waits. Let every thread reach the barrier, or have the others leave with `return;`");
    return;
  }
  self.barrier_result = self.barrier.votes;
  self.barrier = {};
  std::replace(self.states, self.states + thread_count(), State::kAtBarrier, State::kReady);
}

void run_block(BlockRunner& self) {
  hipkern_position.all_threads_started = hipkern_position.any_ran_to_end = false;
  threadIdx = {0, 0, 0};
  unsigned fibers = 0;
  do {
    start_fiber(self, fibers++);
  } while (self.failure.empty() && advance(threadIdx, blockDim));
  hipkern_position.all_threads_started = true;
  while (self.parked && self.failure.empty()) {
    if (self.barrier.waiting == self.parked) release_barrier(self);
    run_ready_lanes(self);
  }
}

std::string abandon_block(BlockRunner& self) {
  std::fill_n(self.states, kMaxBlockSize, State::kIdle);
  for (Lane& lane : self.lanes) lane.path.clear();
  self.parked = 0;
  self.barrier = {};
  return std::exchange(self.failure, "");
}

}  // namespace

BlockRunner* new_block_runner() { return new BlockRunner(); }

std::string run_blocks(BlockRunner& self, const Launch& launch, unsigned long long first, unsigned long long end) {
  runner = &self;
  self.launch = &launch;
  const Index grid = launch.grid_size;
  hipkern_position = {launch.wave_size};
  threadIdx = {0, 0, 0};
  blockIdx = {unsigned(first % grid.x), unsigned(first / grid.x % grid.y), unsigned(first / grid.x / grid.y)};
  blockDim = launch.block_size;
  gridDim = grid;
  // A program may round otherwise or flush subnormals, on some of its threads. That would change no GPU's results.
  const unsigned own_mode = _mm_getcsr();
  const bool is_changed = (own_mode & ~_MM_EXCEPT_MASK) != kIeeeMode;
  if (is_changed) _mm_setcsr(kIeeeMode);
  for (; first < end && self.failure.empty(); ++first, advance(blockIdx, grid)) run_block(self);
  if (is_changed) _mm_setcsr(own_mode);
  runner = nullptr;
  return self.failure.empty() ? "" : abandon_block(self);
}

const Launch* running_launch() {
  return runner && runner->in_fiber ? runner->launch : nullptr;
}

uintptr_t stack_end() {
  uintptr_t limit;
  asm volatile("mov %%fs:0x70, %0" : "=r"(limit));
  return limit - kLibraryStackBytes + kStackBytes;
}

void keep_in_step(const Frame* hook) {
  move_to_caller_of(hook);
  park_with_wave(0, 0);
}

}  // namespace hipkern::cpu

using namespace hipkern::cpu;

int hipkern_barrier(int predicate, Site site) {
  if (thread_count() == 1) return predicate != 0;
  Barrier& barrier = runner->barrier;
  if (barrier.waiting++ == 0) {
    barrier.site = site;
    barrier.first_thread = threadIdx;
  } else if (site.line != barrier.site.line || site.ordinal != barrier.site.ordinal) {
    hipkern_fail("it waits at the barrier at %s:%d, but thread %s waits at another, at %s:%d. "
                 "Let all threads of the block reach the same barrier",
                 site.file, site.line, to_text(barrier.first_thread).c_str(), barrier.site.file, barrier.site.line);
  }
  barrier.votes += predicate != 0;
  hipkern_position.returned = false;
  park(State::kAtBarrier);
  return runner->barrier_result;
}

WaveResult hipkern_wave_exchange(unsigned long long value, unsigned source_lane) {
  if (runner->launch->kernel->schedule == Schedule::kLockstep) move_to_caller_of(HIPKERN_OWN_FRAME);
  return park_with_wave(value, source_lane);
}

void hipkern_yield() {
  if (thread_count() > 1) park(State::kReady);
}

void hipkern_end_thread() { leave_fiber(); }

void hipkern_fail(const char* format, ...) {
  char cause[2048];
  va_list values;
  va_start(values, format);
  vsnprintf(cause, sizeof cause, format, values);
  va_end(values);
  record_failure(threadIdx, cause);
  leave_fiber();
}

// The compiler calls this at each basic block of lockstep code. A lane that has jumped backwards parks just behind
// the end of its loop, where it waits for the lanes that are still in the loop's body.
HIPKERN_HOOK void hipkern_trace_block() {
  const Frame* hook = HIPKERN_OWN_FRAME;
  const uintptr_t here = CallPath::place_at(hook->return_address);
  uintptr_t& place = current_path->place_in(hook->caller);
  if (here <= place) {
    ++place;
    park_with_wave(0, 0);
  }
  place = here;
}

// A -fsplit-stack prologue calls this, on a stack that is not aligned.
HIPKERN_HOOK __attribute__((force_align_arg_pointer)) void hipkern_stack_exhausted() {
  hipkern_fail("it needs more than %zu KiB of stack. Shrink its local arrays or its recursion",
               kKernelStackBytes >> 10);
}
