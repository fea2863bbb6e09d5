// Folds values between the threads of a block of kStreamThreads, in an order that is the same in every launch.
#pragma once

#include <hipkern/platform.h>

namespace hipkern {

constexpr u32 kNarrowestWave = 32;

// A value as plain words, since neither a shuffle nor shared memory takes a type with a constructor.
template <class Word, class T>
struct Words {
  static constexpr u32 kCount = sizeof(T) / sizeof(Word);
  Word at[kCount];
};

// A CPU vectorises a fold only with many totals, and g++ keeps at most 16 in registers. A GPU does best with one.
constexpr int kTotalsOfAFold = kOnCpu ? kCoreVector : 1;

// Calls `visit(i)` for each `i` below `Count`. Left alone, g++ unrolls so short a loop before it can vectorise it.
template <int Count, class Visit>
HIPKERN_DEVICE void in_vectors(Visit visit) {
#ifdef HIPKERN_CPU
#pragma GCC ivdep
#pragma GCC unroll 3
#endif
  for (i64 i = 0; i < Count; ++i) visit(i);
}

#define HIPKERN_VECTOR_OF(x) x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x
constexpr i64 kOnesBetweenZeros[3 * kCoreVector] = {HIPKERN_VECTOR_OF(0), HIPKERN_VECTOR_OF(1)};
#undef HIPKERN_VECTOR_OF

// For a CPU: folds `term(i)` for each `i` below `count` into the totals. It works in whole vectors, so it evaluates at
// least `Count` terms.
template <class T, int Count, class Combine, class Term>
HIPKERN_DEVICE void fold_vectors(T (&totals)[Count], int count, T neutral, Combine combine, Term term) {
  static_assert(Count == kCoreVector);  // The table is for that.
  i64 done = 0;
  if (count >= 8 * Count) {
    T held[Count];  // A copy that nothing points to can stay in registers.
    for (int i = 0; i < Count; ++i) held[i] = totals[i];
    for (; done + 2 * Count <= count; done += 2 * Count) {  // In pairs, so that fewer steps wait for the one before.
      for (int i = 0; i < Count; ++i) held[i] = combine(held[i], combine(term(done + i), term(done + Count + i)));
    }
    for (int i = 0; i < Count; ++i) totals[i] = held[i];
  }
  for (; done + Count <= count; done += Count) {
    asm("" : "+r"(done));  // Otherwise g++ joins two rounds, and then gathers their terms one by one.
    in_vectors<Count>([&](i64 i) { totals[i] = combine(totals[i], term(done + i)); });
  }
  if (done == count) return;
  // The last vector ends with the terms, and so starts with some that are done. A table picks the others, since a
  // core without mask registers takes many steps to compare lanes' numbers.
  const i64 first = count < Count ? 0 : count - Count;
  const i64* const is_wanted = kOnesBetweenZeros + (count < Count ? 2 * Count - count : count - done);
  in_vectors<Count>([&](i64 i) {
    const T value = term(first + i);
    totals[i] = combine(totals[i], is_wanted[i] ? value : neutral);
  });
}

// Folds a thread's own totals into the first.
template <int Half, class T, class Combine>
HIPKERN_DEVICE void fold_halves(T* totals, Combine combine) {
  if constexpr (Half > 0) {
    in_vectors<Half>([&](i64 i) { totals[i] = combine(totals[i], totals[i + Half]); });
    fold_halves<Half / 2>(totals, combine);
  }
}

// Folds the values of the threads of a wave whose numbers differ only in the bits from `nearest` to below `end`.
template <class T, class Combine>
HIPKERN_DEVICE void fold_in_wave(T& value, u32 nearest, u32 end, Combine combine) {
  HIPKERN_NO_UNROLL
  for (u32 distance = nearest; distance < end; distance *= 2) {
    auto words = bit_cast<Words<u32, T>>(value);
    HIPKERN_UNROLL
    for (u32 i = 0; i < Words<u32, T>::kCount; ++i) words.at[i] = swap_in_wave(words.at[i], distance);
    combine(value, bit_cast<T>(words));
  }
}

// The value of thread `other`. The caller needs a barrier before it calls this again.
template <class T>
HIPKERN_DEVICE T value_of_thread(const T& value, u32 other) {
  auto words = bit_cast<Words<u64, T>>(value);
  __shared__ u64 shared[Words<u64, T>::kCount][kStreamThreads];
  HIPKERN_UNROLL
  for (u32 i = 0; i < Words<u64, T>::kCount; ++i) shared[i][thread_id()] = words.at[i];
  barrier();
  HIPKERN_UNROLL
  for (u32 i = 0; i < Words<u64, T>::kCount; ++i) words.at[i] = shared[i][other];
  return bit_cast<T>(words);
}

// Gives each of `lanes` threads, which lie `spacing` apart, the fold of their values by `combine(into, other)`. Both
// numbers are powers of two. All threads of the block must call it together.
template <class T, class Combine>
HIPKERN_DEVICE void fold_lanes(T& value, u32 lanes, u32 spacing, Combine combine) {
  if constexpr (kStreamThreads > 1) {
    const u32 end = lanes * spacing;
    fold_in_wave(value, spacing, end < kNarrowestWave ? end : kNarrowestWave, combine);
    HIPKERN_NO_UNROLL
    for (u32 distance = spacing < kNarrowestWave ? kNarrowestWave : spacing; distance < end; distance *= 2) {
      combine(value, value_of_thread(value, thread_id() ^ distance));
      barrier();
    }
  }
}

// The largest `value` of these 32 threads. All of them must call it together.
HIPKERN_DEVICE u64 largest_in_wave(u64 value) {
#if defined(HIPKERN_NVIDIA) && __CUDA_ARCH__ >= 800
  const u32 high = __reduce_max_sync(~0u, u32(value >> 32));
  return u64(high) << 32 | __reduce_max_sync(~0u, value >> 32 == high ? u32(value) : 0);
#else
  fold_in_wave(value, 1, kNarrowestWave, [](u64& into, u64 other) { into = other > into ? other : into; });
  return value;
#endif
}

// Stores the fold of the block's values as its entry in `results`. A small job waits for this, so it has one barrier.
// `fold(value, lanes)` folds that many neighbours. A maximum, which repeats do not change, may take all 32.
template <class T, class Fold>
HIPKERN_DEVICE void store_block_result(T* results, T value, Fold fold) {
  if constexpr (kStreamThreads > 1) {
    constexpr u32 kWaves = kStreamThreads / kNarrowestWave;
    HIPKERN_NO_UNROLL
    for (u32 lanes = kNarrowestWave;; lanes = kWaves) {
      fold(value, lanes);
      if (lanes == kWaves) break;
      value = value_of_thread(value, thread_id() % kWaves * kNarrowestWave);
    }
  }
  if (thread_id() == 0) results[block_id()] = value;
}

}  // namespace hipkern
