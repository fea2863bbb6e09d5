// Moves a run of evenly spaced elements between memory and a thread.
#pragma once

#include <hipkern/platform.h>

namespace hipkern {

// How many elements of `T` make a full run: two of a GPU's widest accesses, or a stretch that suits a CPU's prefetcher
// and vectoriser.
template <class T>
constexpr int kRunLength = (kOnCpu ? 2048 : 32) / sizeof(T);

// Calls `visit(i)` for each `i` below `count`. On a GPU `i` is a constant, so arrays indexed by it stay in registers.
template <int Length, class Visit>
HIPKERN_DEVICE void for_each(int count, Visit visit) {
  if constexpr (kOnCpu) {
    for (int i = 0; i < count; ++i) visit(i);
  } else if (count == Length) {
    HIPKERN_UNROLL
    for (int i = 0; i < Length; ++i) visit(i);
  } else {
    HIPKERN_UNROLL
    for (int i = 0; i < Length; ++i) {
      if (i < count) visit(i);
    }
  }
}

// Like `for_each`, where no call depends on another, even if they write where they read. A GPU does a full run.
template <int Length, class Visit>
HIPKERN_DEVICE void for_each_apart([[maybe_unused]] int count, Visit visit) {
#ifdef HIPKERN_CPU
#pragma GCC ivdep
  for (int i = 0; i < count; ++i) visit(i);
#else
  for_each<Length>(Length, visit);
#endif
}

// A run as a GPU moves it: in the widest accesses that its size allows.
template <class T, int Length>
struct alignas(sizeof(T) * Length < 16 ? sizeof(T) * Length : 16) Packed {
  T values[Length];

  static HIPKERN_DEVICE bool fits(const char* address, i64 stride, int count) {
    return count == Length && stride == sizeof(T) && u64(address) % alignof(Packed) == 0;
  }
};

// The values of one run, loaded from `address` on.
template <class T, int Length>
class Run {
 public:
#ifdef HIPKERN_CPU
  // A dense run is read where it lies, and a host array may start at any byte.
  typedef T Unaligned __attribute__((aligned(1)));
  Run(const char* address, i64 stride, int count) : values_(reinterpret_cast<const Unaligned*>(address)) {
    if (stride == sizeof(T)) return;
    // The compiler vectorises the first three, whose strides it knows.
    const auto gather = [&](i64 step) {
      T* __restrict target = gathered_;
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i) __builtin_memcpy(target + i, address + i * step, sizeof(T));
    };
    constexpr i64 kBack = -i64(sizeof(T)), kPart = 2 * sizeof(T);
    stride == 0 ? gather(0) : stride == kBack ? gather(kBack) : stride == kPart ? gather(kPart) : gather(stride);
    values_ = gathered_;
  }
  Run(const Run&) = delete;
  T operator[](int i) const { return values_[i]; }

  // For a loop that stores through a pointer, after which the compiler would read `values_` again.
  struct Elements {
    const Unaligned* values;
    T operator[](int i) const { return values[i]; }
  };
  Elements elements() const { return {values_}; }

 private:
  const Unaligned* values_;
  T gathered_[Length];
#else
  HIPKERN_DEVICE Run(const char* address, i64 stride, int count) {
    if (Packed<T, Length>::fits(address, stride, count)) {
      packed_ = *reinterpret_cast<const Packed<T, Length>*>(address);
    } else if (stride == 0) {
      const T repeated = *reinterpret_cast<const T*>(address);
      HIPKERN_UNROLL
      for (int i = 0; i < Length; ++i) packed_.values[i] = repeated;
    } else {
      stride = unhoisted<false>(stride);
      HIPKERN_UNROLL
      for (int i = 0; i < Length; ++i, address += stride) {
        packed_.values[i] = i < count ? *reinterpret_cast<const T*>(address) : T();
      }
    }
  }
  HIPKERN_DEVICE T operator[](int i) const { return packed_.values[i]; }
  HIPKERN_DEVICE const Run& elements() const { return *this; }

 private:
  Packed<T, Length> packed_;
#endif
};

// Stores `value(i)` as element `i` of the run that starts at `address`.
template <class T, int Length, class Value>
HIPKERN_DEVICE void store_run(char* address, i64 stride, int count, Value value) {
  if (kOnCpu && stride == sizeof(T)) {
    for_each<Length>(count, [&](int i) { reinterpret_cast<T*>(address)[i] = value(i); });
  } else if (!kOnCpu && Packed<T, Length>::fits(address, stride, count)) {
    Packed<T, Length> packed;
    for_each<Length>(Length, [&](int i) { packed.values[i] = value(i); });
    *reinterpret_cast<Packed<T, Length>*>(address) = packed;
  } else {
    stride = unhoisted<false>(stride);
    HIPKERN_UNROLL
    for (int i = 0; i < (kOnCpu ? count : Length); ++i, address += stride) {
      if (i < count) *reinterpret_cast<T*>(address) = value(i);
    }
  }
}

}  // namespace hipkern
