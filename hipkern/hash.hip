// The buffer hash: the sum, modulo 2⁶⁴, of mix(bits ^ mix(position)) over all elements.
#include <hipkern/lanes.h>
#include <hipkern/walk.h>

#ifdef HIPKERN_CPU
#include <hipkern/host/vectors.h>
#endif

using namespace hipkern;

// A `Word` is a u64, or a core's vector of them.
template <class Word>
struct Parts {
  Word real, imag;
};
using Sums = Parts<u64>;

// SplitMix64's output function is finish_mix(start_mix(z) * kFirstFactor). The first step distributes over xor, so the
// two halves of a complex element share it for their position. Below 2³⁰ it is the identity.
constexpr u64 kFirstFactor = 0xBF58476D1CE4E5B9, kSecondFactor = 0x94D049BB133111EB;

HIPKERN_DEVICE u64 times(u64 z, u64 factor) { return z * factor; }
#ifdef HIPKERN_CPU
using host::Avx2;
inline Avx2::Naturals times(Avx2::Naturals z, u64 factor) { return Avx2::times(z, factor); }
#endif

template <class Word>
HIPKERN_DEVICE Word start_mix(Word z) {
  return z ^ (z >> 30);
}

template <class Word>
HIPKERN_DEVICE Word finish_mix(Word z) {
  z = times(z ^ (z >> 27), kSecondFactor);
  return z ^ (z >> 31);
}

// A complex element is loaded whole, where an integer is wide enough for that.
template <bool Complex, class Element, class Word, class Bits>
HIPKERN_DEVICE Parts<Word> split(Bits bits) {
  constexpr u32 kBits = 4 * sizeof(Element);
  if constexpr (Complex) return {bits & Element((1ull << kBits) - 1), bits >> kBits};
  return {bits, Word{}};
}

template <bool Complex, class Element>
HIPKERN_DEVICE Sums parts_of(Element element) {
  if constexpr (sizeof(Element) == sizeof(Sums)) {
    return element;
  } else {
    return split<Complex, Element, u64>(element);
  }
}

template <class Word>
HIPKERN_DEVICE Word key_of(Word half_mixed_position) {
  return start_mix(finish_mix(half_mixed_position));
}

template <bool Complex, class Word>
HIPKERN_DEVICE void add_parts(Parts<Word>& sums, Parts<Word> bits, Word key) {
  sums.real += finish_mix(times(key ^ start_mix(bits.real), kFirstFactor));
  if constexpr (Complex) sums.imag += finish_mix(times(key ^ start_mix(bits.imag), kFirstFactor));
}

template <bool Complex, class Element>
HIPKERN_DEVICE void add_element(Sums& sums, Element element, u64 half_mixed_position) {
  const u64 key = key_of(half_mixed_position);
  add_parts<Complex>(sums, parts_of<Complex>(element), key);
}

#ifdef HIPKERN_CPU
template <bool Complex, class Element>
Parts<Avx2::Naturals> vector_of_parts(const char* address) {
  if constexpr (sizeof(Element) == sizeof(Sums)) {
    const auto low = Avx2::widen_naturals<u64>(address), high = Avx2::widen_naturals<u64>(address + sizeof low);
    return {__builtin_shufflevector(low, high, 0, 2, 4, 6), __builtin_shufflevector(low, high, 1, 3, 5, 7)};
  } else {
    return split<Complex, Element, Avx2::Naturals>(Avx2::widen_naturals<Element>(address));
  }
}

// AVX2 takes several steps for a product of 64 bits, so the core's scalar multiplier gets every fifth element.
constexpr int kWidth = Avx2::kWidth, kRound = kWidth + 1;

// Adds up whole rounds of elements whose half-mixed positions are evenly spaced.
template <bool Complex, class Element>
Sums add_with_both_multipliers(Sums sums, const void* elements, int count, u64 product, u64 step) {
  Avx2::run([=, &sums] {
    Parts<Avx2::Naturals> wide = {};
    Sums own = sums;
    auto products = product + Avx2::Naturals{0, 1, 2, 3} * step;
    for (int first = 0; first < count; first += kRound, products += kRound * step) {
      const char* const address = static_cast<const char*>(elements) + first * sizeof(Element);
      add_parts<Complex>(wide, vector_of_parts<Complex, Element>(address), key_of(products));
      const auto last = host::read<Element>(address + kWidth * sizeof(Element));
      add_element<Complex>(own, last, product + (first + kWidth) * step);
    }
    for (int i = 0; i < kWidth; ++i) own.real += wide.real[i], own.imag += wide.imag[i];
    sums = own;
  });
  return sums;
}
#endif

template <bool Complex, class Element, int Length>
HIPKERN_DEVICE Sums add_run(Sums sums, const Run<Element, Length>& run, int count, u64 position, u64 step) {
  if ((kOnCpu || count == Length) && (position | (position + (count - 1) * step)) < 1u << 30) {
    // Such positions pass the first step unchanged, so their products are evenly spaced too.
    u64 product = u32(position) * kFirstFactor;
    int done = 0;
#ifdef HIPKERN_CPU
    if (cpu::widest_vector_bits() == 256) {
      const void* const elements = run.elements().values;
      done = count - count % kRound;
      sums = add_with_both_multipliers<Complex, Element>(sums, elements, done, product, step * kFirstFactor);
      product += done * step * kFirstFactor;
    }
#endif
    for_each<Length>(count - done, [&](int i) {
      add_element<Complex>(sums, run[done + i], product);
      product += step * kFirstFactor;
    });
    return sums;
  }
  for_each<Length>(count, [&](int i) {
    add_element<Complex>(sums, run[i], start_mix(position) * kFirstFactor);
    position += step;
  });
  return sums;
}

// On a GPU all but the widest elements are bound by arithmetic, and longer runs spend less of it on finding them.
template <class Element>
constexpr int kHashRun = kOnCpu || sizeof(Element) == 16 ? kRunLength<Element> : sizeof(Element) == 8 ? 8 : 16;

// The operands are the data and the position.
template <class Element>
using HashWalk = Walk<2, kHashRun<Element>>;

template <class Element, bool Complex>
HIPKERN_DEVICE void hash_elements(Sums* results, const char* data, const HashWalk<Element>& walk) {
  Sums sums = {0, 0};
  for_each_run(walk, [&](const i64* offsets, int count) {
    const Run<Element, kHashRun<Element>> run(data + offsets[0], walk.stride[0], count);
    sums = add_run<Complex>(sums, run, count, offsets[1], walk.stride[1]);
  });
  store_block_result(results, sums, [](Sums& value, u32 lanes) {
    fold_in_wave(value, 1, lanes, [](Sums& into, Sums other) { into.real += other.real, into.imag += other.imag; });
  });
}

#define HASH_KERNEL(name, Element, complex)                                                       \
  HIPKERN_KERNEL(name, kStreamThreads, Sums* results, const char* data, HashWalk<Element> walk) { \
    hash_elements<Element, complex>(results, data, walk);                                         \
  }

// Named by the bytes of one real number.
HASH_KERNEL(hash_real_1, u8, false)
HASH_KERNEL(hash_real_2, u16, false)
HASH_KERNEL(hash_real_4, u32, false)
HASH_KERNEL(hash_real_8, u64, false)
HASH_KERNEL(hash_complex_2, u32, true)
HASH_KERNEL(hash_complex_4, u64, true)
HASH_KERNEL(hash_complex_8, Sums, true)
