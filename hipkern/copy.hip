// Copies and fills: strided arrays in words of 1 to 16 bytes, and dense stretches of any length and alignment.
#include <hipkern/crossing.h>
#include <hipkern/stretch.h>

#ifdef HIPKERN_CPU
#include <emmintrin.h>
#endif

using namespace hipkern;

// The operands are the target, and the source if there is one.
template <class Word>
using CopyWalk = Walk<2, kRunLength<Word>>;
// A core's string instruction takes a while to get going.
template <class Word>
constexpr int kFillRun = kRunLength<Word> * (kOnCpu ? 16 : 1);
template <class Word>
using FillWalk = Walk<1, kFillRun<Word>>;

template <class Word>
HIPKERN_DEVICE void copy_words(char* target, const char* source, const CopyWalk<Word>& walk) {
  Crossing crossing(walk, [=](int k) { return Source{k ? source : target, sizeof(Word)}; });
  for_each_run(walk, [&](i64* offsets, int count) {
    const i64* const strides = crossing.turn(offsets, count);
    if (kOnCpu && strides[0] == sizeof(Word) && strides[1] == sizeof(Word)) {
      return void(__builtin_memcpy(target + offsets[0], source + offsets[1], count * sizeof(Word)));
    }
    const Run<Word, kRunLength<Word>> run(source + offsets[1], strides[1], count);
    store_run<Word, kRunLength<Word>>(target + offsets[0], strides[0], count, [&](int i) { return run[i]; });
  });
}

// The pattern repeats with each word.
template <class Word>
HIPKERN_DEVICE void fill_words(char* target, Word16 pattern, const FillWalk<Word>& walk) {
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
}

#define WORD_KERNELS(nbytes, Word)                                                                       \
  HIPKERN_KERNEL(copy_##nbytes, kStreamThreads, char* target, const char* source, CopyWalk<Word> walk) { \
    copy_words<Word>(target, source, walk);                                                              \
  }                                                                                                      \
  HIPKERN_KERNEL(fill_##nbytes, kStreamThreads, char* target, Word16 pattern, FillWalk<Word> walk) {     \
    fill_words<Word>(target, pattern, walk);                                                             \
  }

WORD_KERNELS(1, u8)
WORD_KERNELS(2, u16)
WORD_KERNELS(4, u32)
WORD_KERNELS(8, u64)
WORD_KERNELS(16, Word16)

HIPKERN_KERNEL(copy_stretch, kStreamThreads, char* target, const char* source, u64 nbytes) {
  // A GPU loads only aligned words. It joins each from two, which the margin keeps inside the source.
  const u32 shift = kOnCpu ? 0 : (u64(source) - u64(target)) % sizeof(Word16);
  const DenseBytes stretch(target, nbytes, shift ? sizeof(Word16) : 0);
  Word16* const to = reinterpret_cast<Word16*>(target + stretch.head);
  const char* const start = source + stretch.head - shift;
  stretch.for_each_part([&](u64 first, u64 end) {
#ifdef HIPKERN_CPU
    __builtin_memcpy(to + first, start + first * sizeof(Word16), (end - first) * sizeof(Word16));
#else
    const Word16* const from = reinterpret_cast<const Word16*>(start);
    if (!shift) return store_words(to, first, end, [=](u64 n) { return from[n]; });
    store_words(to, first, end, [=](u64 n) { return straddling(from[n], from[n + 1], shift); });
#endif
  });
  stretch.for_each_outer_byte([=](u64 offset) { target[offset] = source[offset]; });
}

// The pattern is that of the first 16 bytes, and repeats.
HIPKERN_KERNEL(fill_stretch, kStreamThreads, char* target, Word16 pattern, u64 nbytes) {
  const DenseBytes stretch(target, nbytes);
  const Word16 word = straddling(pattern, pattern, stretch.head % sizeof(Word16));
  Word16* const to = reinterpret_cast<Word16*>(target + stretch.head);
  stretch.for_each_part([&](u64 first, u64 end) {
#ifdef HIPKERN_CPU
    if (word.low == word.high) return repeat_word(reinterpret_cast<char*>(to + first), word.low, 2 * (end - first));
#endif
    store_words(to, first, end, [=](u64) { return word; });
  });
  stretch.for_each_outer_byte([=](u64 n) { target[n] = (n & 8 ? pattern.high : pattern.low) >> n % 8 * 8; });
}

#ifdef HIPKERN_CPU
// A copy that leaves the target in no core's cache.
HIPKERN_KERNEL(send_stretch, kStreamThreads, char* target, const char* source, u64 nbytes) {
  const DenseBytes stretch(target, nbytes);
  const auto to = reinterpret_cast<__m128i*>(target + stretch.head);
  const auto from = reinterpret_cast<const __m128i_u*>(source + stretch.head);
  stretch.for_each_part([=](u64 first, u64 end) {
    for (u64 n = first; n < end; ++n) _mm_stream_si128(to + n, _mm_loadu_si128(from + n));
  });
  _mm_sfence();
  stretch.for_each_outer_byte([=](u64 offset) { target[offset] = source[offset]; });
}
#endif
