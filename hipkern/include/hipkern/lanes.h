// Folds values between the threads of a block of kStreamThreads, in an order that is the same in every launch.
#pragma once

#include <hipkern/platform.h>

namespace hipkern {

// The value of the thread whose number differs from this one's in the single bit `distance`.
template <class T>
HIPKERN_DEVICE T exchange(const T& value, u32 distance) {
  constexpr u32 kNarrowestWave = 32;
  if (distance < kNarrowestWave) {
    struct Words {
      u32 at[sizeof(T) / 4];
    } words = bit_cast<Words>(value);
    HIPKERN_UNROLL
    for (u32 i = 0; i < sizeof(T) / 4; ++i) words.at[i] = swap_in_wave(words.at[i], distance);
    return bit_cast<T>(words);
  }
  // As words, since shared memory takes no type with a constructor, and so that neighbours use different banks.
  struct Words {
    u64 at[sizeof(T) / 8];
  } words = bit_cast<Words>(value);
  __shared__ u64 shared[sizeof(T) / 8][kStreamThreads];
  HIPKERN_UNROLL
  for (u32 i = 0; i < sizeof(T) / 8; ++i) shared[i][thread_id()] = words.at[i];
  barrier();
  HIPKERN_UNROLL
  for (u32 i = 0; i < sizeof(T) / 8; ++i) words.at[i] = shared[i][thread_id() ^ distance];
  barrier();
  return bit_cast<T>(words);
}

// Gives each of `lanes` threads, which lie `spacing` apart, the fold of their values by `combine(into, other)`. Both
// numbers are powers of two. All threads of the block must call it together.
template <class T, class Combine>
HIPKERN_DEVICE void fold_lanes(T& value, u32 lanes, u32 spacing, Combine combine) {
  if constexpr (kStreamThreads > 1) {
    HIPKERN_NO_UNROLL
    for (u32 distance = spacing; distance < lanes * spacing; distance *= 2) combine(value, exchange(value, distance));
  }
}

// Stores the fold of the block's values as its entry in `results`. Only the first `busy` threads of the grid have any.
template <class T, class Combine>
HIPKERN_DEVICE void store_block_result(T* results, T value, u64 busy, Combine combine) {
  u32 lanes = kStreamThreads;
  while (lanes > 1 && lanes / 2 >= busy) lanes /= 2;
  fold_lanes(value, lanes, 1, combine);
  if (thread_id() == 0) results[block_id()] = value;
}

}  // namespace hipkern
