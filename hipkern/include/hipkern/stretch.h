// Writes dense bytes of any length and alignment. That takes no walk, and so no planning on the host.
#pragma once

#include <hipkern/maths.h>
#include <hipkern/walk.h>

namespace hipkern {

struct alignas(16) Word16 {
  u64 low, high;
};

// A stretch has a middle of whole words, which starts on a line of the target, and a few bytes before and after it.
struct DenseBytes {
  static constexpr u32 kLine = 128, kWordsPerThread = 2;
  static constexpr u32 kWordsPerTask = kOnCpu ? kLine / sizeof(Word16) : kStreamThreads * kWordsPerThread;

  // The middle keeps `margin` bytes away from both ends.
  HIPKERN_DEVICE DenseBytes(const char* target, u64 nbytes, u32 margin = 0) : nbytes(nbytes) {
    head = smaller<u64>(margin + -(u64(target) + margin) % kLine, nbytes);
    words = nbytes - head > margin ? (nbytes - head - margin) / sizeof(Word16) : 0;
  }

  template <class Visit>
  HIPKERN_DEVICE void for_each_outer_byte(Visit visit) const {
    if (block_id()) return;
    const u32 count = nbytes - words * sizeof(Word16);
    HIPKERN_NO_UNROLL
    for (u32 n = thread_id(); n < count; n += kStreamThreads) visit(n < head ? n : n + words * sizeof(Word16));
  }

  // Calls `visit(first, end)` for this block's parts of the middle, in words. A core has only one.
  template <class Visit>
  HIPKERN_DEVICE void for_each_part(Visit visit) const {
    const Share share = share_of_block((words + kWordsPerTask - 1) / kWordsPerTask);
    for (u64 task = share.first; task < share.end; task = kOnCpu ? share.end : task + share.step) {
      visit(task * kWordsPerTask, smaller((kOnCpu ? share.end : task + 1) * kWordsPerTask, words));
    }
  }

  u64 nbytes, words;
  u32 head;
};

// Stores `value(n)` as word `n`, for this thread's words of a part. All loads come before the first store.
template <class Value>
HIPKERN_DEVICE void store_words(Word16* target, u64 first, u64 end, Value value) {
  constexpr int kCount = DenseBytes::kWordsPerThread;
  for (first += thread_id(); first < end; first += kCount * kStreamThreads) {
    Word16 values[kCount];
    for_each<kCount>(kCount, [&](int i) { values[i] = value(smaller(first + i * kStreamThreads, end - 1)); });
    for_each<kCount>(kCount, [&](int i) {
      if (first + i * kStreamThreads < end) target[first + i * kStreamThreads] = values[i];
    });
  }
}

// The 16 bytes that start `shift` bytes into `first`, and go on in `second`.
HIPKERN_DEVICE Word16 straddling(Word16 first, Word16 second, u32 shift) {
  const u64 low = shift & 8 ? first.high : first.low, middle = shift & 8 ? second.low : first.high;
  const u64 high = shift & 8 ? second.high : second.low, bits = shift % 8 * 8;
  return {low >> bits | middle << 1 << (63 - bits), middle >> bits | high << 1 << (63 - bits)};
}

}  // namespace hipkern
