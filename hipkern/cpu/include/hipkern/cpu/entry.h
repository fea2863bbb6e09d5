// Turns a kernel into the entry point that the CPU runtime calls.
#pragma once

#include <hipkern/cpu/abi.h>

#include <utility>

// The survey goes by the hooks that a source leaves undefined.
#ifndef HIPKERN_SURVEY
#include <hipkern/cpu/hooks.h>
#endif

extern "C" {
// Marks a shared object as a module, and names the version of abi.h that it was built for.
__attribute__((used, retain)) inline const char hipkern_module_v3 = 0;

// The linker points every `extern __shared__` array here.
alignas(128) __attribute__((used, visibility("hidden"))) inline thread_local char
    hipkern_dynamic_shared[hipkern::cpu::kSharedBytes];
}

namespace hipkern::cpu {

#ifdef HIPKERN_LOCKSTEP
constexpr Schedule kFiberSchedule = Schedule::kLockstep;
#else
constexpr Schedule kFiberSchedule = Schedule::kLooping;
#endif

#ifdef HIPKERN_WAVE_SIZE
constexpr unsigned kCompiledWaveSize = HIPKERN_WAVE_SIZE;
#else
constexpr unsigned kCompiledWaveSize = 0;
#endif

// In source that has barriers, pyhip puts a call of `mark_return` before each `return;`.
#ifdef HIPKERN_MARKED_RETURNS
constexpr bool kReturnsAreMarked = true;
#else
constexpr bool kReturnsAreMarked = false;
#endif

// Benchmarks lower this, to measure the code that older processors get.
#ifndef HIPKERN_MAX_VECTOR_BITS
#define HIPKERN_MAX_VECTOR_BITS 512
#endif

template <class Body>
__attribute__((flatten, noinline, target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,prefer-vector-width=512")))
void with_avx512(const Body& body) {
  body();
}

template <class Body>
__attribute__((flatten, noinline, target("avx2,fma"))) void with_avx2(const Body& body) {
  body();
}

template <class Body>
__attribute__((noinline)) void with_sse2(const Body& body) {
  body();
}

HIPKERN_INLINE unsigned widest_vector_bits(unsigned most = HIPKERN_MAX_VECTOR_BITS) {
  if (most >= 512 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) return 512;
  return most >= 256 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 256 : 128;
}

// Calls a build of `body`, and of all that it calls, for this processor. Such a call is never inlined.
template <class Body>
HIPKERN_INLINE void with_widest_vectors(const Body& body) {
  const unsigned bits = widest_vector_bits();
  bits == 512 ? with_avx512(body) : bits == 256 ? with_avx2(body) : with_sse2(body);
}

template <class T>
struct Argument {
  HIPKERN_INLINE static T& at(void* slot) { return *static_cast<T*>(slot); }
};

// A reference is passed as a pointer.
template <class T>
struct Argument<T&> {
  HIPKERN_INLINE static T& at(void* slot) { return **static_cast<T**>(slot); }
};

template <auto Kernel, class Signature = decltype(Kernel)>
struct Entry;

template <auto Kernel, bool Noexcept, class... Parameters>
struct Entry<Kernel, void (*)(Parameters...) noexcept(Noexcept)> {
  using Indices = std::index_sequence_for<Parameters...>;

  HIPKERN_INLINE static void run_thread(Parameters&... values) {
    if constexpr (kReturnsAreMarked) hipkern_position.returned = false;
    Kernel(values...);
    if (kReturnsAreMarked && !hipkern_position.returned) {
      hipkern_position.any_ran_to_end = true;
      hipkern_position.ran_to_end = threadIdx;
    }
  }

  template <bool Looping, std::size_t... I>
  HIPKERN_INLINE static void call(void** arguments, std::index_sequence<I...>) {
    // Copied once, so that the loop keeps them in registers.
    [](Parameters... values) __attribute__((always_inline)) {
      if constexpr (Looping) {
        run_threads([&]() __attribute__((always_inline)) { run_thread(values...); });
      } else {
        run_thread(values...);
      }
    }(Argument<Parameters>::at(arguments[I])...);
  }

  __attribute__((flatten)) static void looping(void** arguments) { call<true>(arguments, Indices()); }

  __attribute__((no_sanitize_thread)) static void in_lockstep(void** arguments) { call<false>(arguments, Indices()); }

  static void serial(void** arguments) {
    __builtin_cpu_init();  // A module runs no constructors, not even the one that would do this.
    with_widest_vectors([arguments] { call<false>(arguments, Indices()); });
  }
};

template <auto Kernel, unsigned MaxBlockSize>
constexpr auto entry_of() {
  if constexpr (MaxBlockSize == 1) {
    return &Entry<Kernel>::serial;
  } else if constexpr (kFiberSchedule == Schedule::kLooping) {
    return &Entry<Kernel>::looping;
  } else {
    return &Entry<Kernel>::in_lockstep;
  }
}

}  // namespace hipkern::cpu

#define HIPKERN_KERNEL_RECORD(id, max_block_size, ...)                                                        \
  __attribute__((used, retain)) hipkern::cpu::KernelRecord hipkern_kernel_##id = {                            \
      (const void*)(__VA_ARGS__), max_block_size, 0, hipkern::cpu::entry_of<(__VA_ARGS__), max_block_size>(), \
      hipkern::cpu::kFiberSchedule, hipkern::cpu::kCompiledWaveSize,                                          \
      hipkern::cpu::Entry<(__VA_ARGS__)>::Indices::size() != 0};
