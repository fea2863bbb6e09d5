// Copies and fills strided arrays, in words of 1 to 16 bytes.
#include <hipkern/crossing.h>

using namespace hipkern;

struct alignas(16) Word16 {
  u64 low, high;
};

// The operands are the target, and the source if there is one.
template <class Word>
using CopyWalk = Walk<2, kRunLength<Word>>;
// A core's string instruction takes a while to get going.
template <class Word>
constexpr int kFillRun = kRunLength<Word> * (kOnCpu ? 16 : 1);
template <class Word>
using FillWalk = Walk<1, kFillRun<Word>>;

// The bytes of a dense stretch that lie before and after its walk, which covers whole sectors of the target.
struct Ends {
  u64 tail_start;
  u32 head, tail;
};

template <class Visit>
HIPKERN_DEVICE void for_each_end(const Ends& ends, Visit visit) {
  if (block_id()) return;
  HIPKERN_NO_UNROLL
  for (u32 n = thread_id(); n < ends.head + ends.tail; n += kStreamThreads) {
    visit(n < ends.head ? n : ends.tail_start + (n - ends.head));
  }
}

template <class Word>
HIPKERN_DEVICE void copy_words(char* target, const char* source, const Ends& ends, const CopyWalk<Word>& walk) {
  Crossing crossing(walk, [=](int k) { return Source{k ? source : target, sizeof(Word)}; });
  for_each_run(walk, [&](i64* offsets, int count) {
    const i64* const strides = crossing.turn(offsets, count);
    if (kOnCpu && strides[0] == sizeof(Word) && strides[1] == sizeof(Word)) {
      return void(__builtin_memcpy(target + offsets[0], source + offsets[1], count * sizeof(Word)));
    }
    const Run<Word, kRunLength<Word>> run(source + offsets[1], strides[1], count);
    store_run<Word, kRunLength<Word>>(target + offsets[0], strides[0], count, [&](int i) { return run[i]; });
  });
  for_each_end(ends, [&](u64 offset) { target[offset] = source[offset]; });
}

// The pattern repeats with each word.
template <class Word>
HIPKERN_DEVICE void fill_words(char* target, Word16 pattern, const Ends& ends, const FillWalk<Word>& walk) {
  struct Pattern {
    Word words[sizeof(Word16) / sizeof(Word)];
  };
  const Word value = bit_cast<Pattern>(pattern).words[0];
  for_each_run(walk, [&](const i64* offsets, int count) {
#ifdef HIPKERN_CPU
    if (count == kFillRun<Word> && walk.stride[0] == sizeof(Word) && pattern.low == pattern.high) {
      return repeat_word(target + offsets[0], pattern.low, count * sizeof(Word) / sizeof(u64));
    }
#endif
    store_run<Word, kFillRun<Word>>(target + offsets[0], walk.stride[0], count, [=](int) { return value; });
  });
  for_each_end(ends, [&](u64 offset) { target[offset] = (offset & 8 ? pattern.high : pattern.low) >> offset % 8 * 8; });
}

#define WORD_KERNELS(nbytes, Word)                                                                                  \
  HIPKERN_KERNEL(copy_##nbytes, kStreamThreads, char* target, const char* source, Ends ends, CopyWalk<Word> walk) { \
    copy_words<Word>(target, source, ends, walk);                                                                   \
  }                                                                                                                 \
  HIPKERN_KERNEL(fill_##nbytes, kStreamThreads, char* target, Word16 pattern, Ends ends, FillWalk<Word> walk) {     \
    fill_words<Word>(target, pattern, ends, walk);                                                                  \
  }

WORD_KERNELS(1, u8)
WORD_KERNELS(2, u16)
WORD_KERNELS(4, u32)
WORD_KERNELS(8, u64)
WORD_KERNELS(16, Word16)
