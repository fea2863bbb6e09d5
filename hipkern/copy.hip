// Copies and fills strided arrays, in words of 1 to 16 bytes.
#include <hipkern/walk.h>

using namespace hipkern;

struct alignas(16) Word16 {
  u64 low, high;
};

// The operands are the target, and the source if there is one.
template <class Word, int Operands>
using WordWalk = Walk<Operands, kRunLength<Word>>;

template <class Word>
HIPKERN_DEVICE void copy_words(char* target, const char* source, const WordWalk<Word, 2>& walk) {
  for_each_run(walk, [&](const i64* offsets, int count) {
    if (kOnCpu && walk.stride[0] == sizeof(Word) && walk.stride[1] == sizeof(Word)) {
      return void(__builtin_memcpy(target + offsets[0], source + offsets[1], count * sizeof(Word)));
    }
    const Run<Word, kRunLength<Word>> run(source + offsets[1], walk.stride[1], count);
    store_run<Word, kRunLength<Word>>(target + offsets[0], walk.stride[0], count, [&](int i) { return run[i]; });
  });
}

template <class Word>
HIPKERN_DEVICE void fill_words(char* target, Word value, const WordWalk<Word, 1>& walk) {
  for_each_run(walk, [&](const i64* offsets, int count) {
    store_run<Word, kRunLength<Word>>(target + offsets[0], walk.stride[0], count, [=](int) { return value; });
  });
}

template <class Word>
struct Pattern {
  Word word;
};

#define WORD_KERNELS(nbytes, Word)                                                                             \
  HIPKERN_KERNEL(copy_##nbytes, kStreamThreads, char* target, const char* source, WordWalk<Word, 2> walk) {    \
    copy_words<Word>(target, source, walk);                                                                    \
  }                                                                                                            \
  HIPKERN_KERNEL(fill_##nbytes, kStreamThreads, char* target, Pattern<Word> pattern, WordWalk<Word, 1> walk) { \
    fill_words(target, pattern.word, walk);                                                                    \
  }

WORD_KERNELS(1, u8)
WORD_KERNELS(2, u16)
WORD_KERNELS(4, u32)
WORD_KERNELS(8, u64)
WORD_KERNELS(16, Word16)
