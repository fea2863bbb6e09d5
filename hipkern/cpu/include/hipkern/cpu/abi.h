// The contract between the CPU runtime and the modules that it loads.
#pragma once

#if !defined(__x86_64__) || !defined(__linux__)
#error "pyhip's CPU platform needs Linux on x86-64"
#endif

#define HIPKERN_INLINE __attribute__((always_inline)) inline
// The initial-exec model makes `threadIdx.x` one load instead of a call.
#define HIPKERN_FAST_TLS __attribute__((tls_model("initial-exec")))

struct uint3;

namespace hipkern::cpu {

constexpr unsigned kMaxBlockSize = 1024;
constexpr unsigned kSharedBytes = 64 * 1024;

struct Index {
  unsigned x, y, z;
  template <class = void>
  constexpr operator uint3() const;
};

// How far a worker has come with its block.
struct Position {
  unsigned wave_size;
  bool all_threads_started;
  bool returned;        // The current thread has executed `return;` since its last barrier.
  bool any_ran_to_end;  // Some thread has finished without that, so no barrier may follow.
  Index ran_to_end;
};

enum class Schedule : unsigned {
  kLooping,   // The entry starts thread after thread itself. Wave operations must be uniform.
  kLockstep,  // The entry runs one thread, in code whose addresses follow its control flow.
};

// A module has one for each kernel, under the name that `hipModuleGetFunction` takes.
struct KernelRecord {
  const void* kernel;  // Comes first: its relocation tells the host which kernel this is.
  // For a user's kernel the host fills these two in after linking. A size of 0 says that the function is no kernel.
  unsigned max_block_size, shared_bytes;
  void (*entry)(void** arguments);
  Schedule schedule;
  unsigned wave_size;  // 0 if the code suits either size.
  bool has_parameters;
};

// Where a barrier is written. `ordinal` tells those of one line apart.
struct Site {
  const char* file;
  int line, ordinal;
};

struct WaveResult {
  unsigned long long value;   // What the source lane offered.
  unsigned long long ballot;  // The active lanes that offered anything but zero.
};

}  // namespace hipkern::cpu

#pragma GCC visibility push(default)
// Variables and not macros, since host code likes to give these names to its own.
extern __thread hipkern::cpu::Index threadIdx asm("hipkern_thread_index") HIPKERN_FAST_TLS;
extern __thread hipkern::cpu::Index blockIdx asm("hipkern_block_index") HIPKERN_FAST_TLS;
extern __thread hipkern::cpu::Index blockDim asm("hipkern_block_size") HIPKERN_FAST_TLS;
extern __thread hipkern::cpu::Index gridDim asm("hipkern_grid_size") HIPKERN_FAST_TLS;

extern "C" {
extern __thread hipkern::cpu::Position hipkern_position HIPKERN_FAST_TLS;

// Waits for the block, and returns how many of its threads passed a true predicate.
int hipkern_barrier(int predicate, hipkern::cpu::Site site);
// Waits for the lanes that are active with this one, and exchanges values among them.
hipkern::cpu::WaveResult hipkern_wave_exchange(unsigned long long value, unsigned source_lane);
// Lets the block's other threads run. A loop that waits for one of them must call it.
void hipkern_yield();
// Ends the thread, as `return;` in its kernel would.
[[noreturn]] void hipkern_end_thread();
// Abandons the launch, which then fails with this text.
[[noreturn]] __attribute__((format(printf, 1, 2))) void hipkern_fail(const char* format, ...);
// Fails unless the kernel may touch those bytes. Only sanitized code calls it.
void hipkern_check_access(const volatile void* address, unsigned long nbytes, bool writes);
}
#pragma GCC visibility pop

namespace hipkern::cpu {

HIPKERN_INLINE unsigned thread_count() { return blockDim.x * blockDim.y * blockDim.z; }
HIPKERN_INLINE unsigned thread_number() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }

// Atomics are left out of the instrumentation, so they report their accesses themselves.
template <class T>
HIPKERN_INLINE void check_atomic([[maybe_unused]] T* address) {
#ifdef HIPKERN_SANITIZE
  hipkern_check_access(address, sizeof(T), true);
#endif
}

HIPKERN_INLINE void keep_basic_block() { asm volatile(""); }

// pyhip puts calls of these two into a user's source. See pyhip/runtime/compilers/rewriting.py.
HIPKERN_INLINE constexpr bool next_round() {
  if (!__builtin_is_constant_evaluated()) keep_basic_block();
  return true;
}

HIPKERN_INLINE constexpr void mark_return() {
  if (!__builtin_is_constant_evaluated()) hipkern_position.returned = true;
}

// Runs the threads of the block from `threadIdx` on. Once one of them has had to wait, other fibers have run the rest.
template <class Thread>
HIPKERN_INLINE void run_threads(Thread run_thread) {
  const Index size = blockDim;
  unsigned x = threadIdx.x, y = threadIdx.y;
  for (unsigned z = threadIdx.z; z < size.z; ++z, y = 0) {
    threadIdx.z = z;
    for (; y < size.y; ++y, x = 0) {
      threadIdx.y = y;
      for (; x < size.x; ++x) {
        threadIdx.x = x;
        run_thread();
        if (hipkern_position.all_threads_started) return;
      }
    }
  }
}

}  // namespace hipkern::cpu
