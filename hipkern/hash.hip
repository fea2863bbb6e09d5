// The buffer hash: the sum, modulo 2⁶⁴, of mix(bits ^ mix(position)) over all elements.
#include <hipkern/lanes.h>
#include <hipkern/walk.h>

using namespace hipkern;

struct Sums {
  u64 real, imag;
};

// SplitMix64's output function is finish_mix(start_mix(z) * kFirstFactor). The first step distributes over xor, so the
// two halves of a complex element share it for their position. Below 2³⁰ it is the identity.
constexpr u64 kFirstFactor = 0xBF58476D1CE4E5B9, kSecondFactor = 0x94D049BB133111EB;

HIPKERN_DEVICE u64 start_mix(u64 z) { return z ^ (z >> 30); }

HIPKERN_DEVICE u64 finish_mix(u64 z) {
  z = (z ^ (z >> 27)) * kSecondFactor;
  return z ^ (z >> 31);
}

// A complex element is loaded whole, where an integer is wide enough for that.
HIPKERN_DEVICE Sums halves(u32 pair) { return {pair & 0xFFFF, pair >> 16}; }
HIPKERN_DEVICE Sums halves(u64 pair) { return {pair & 0xFFFFFFFF, pair >> 32}; }
HIPKERN_DEVICE Sums halves(Sums pair) { return pair; }

template <bool Complex, class Element>
HIPKERN_DEVICE void add_element(Sums& sums, Element element, u64 half_mixed_position) {
  const u64 key = start_mix(finish_mix(half_mixed_position));
  if constexpr (Complex) {
    const Sums bits = halves(element);
    sums.real += finish_mix((key ^ start_mix(bits.real)) * kFirstFactor);
    sums.imag += finish_mix((key ^ start_mix(bits.imag)) * kFirstFactor);
  } else {
    sums.real += finish_mix((key ^ start_mix(element)) * kFirstFactor);
  }
}

template <bool Complex, class Element, int Length>
HIPKERN_DEVICE Sums add_run(Sums sums, const Run<Element, Length>& run, int count, u64 position, u64 step) {
  if ((kOnCpu || count == Length) && (position | (position + (count - 1) * step)) < 1u << 30) {
    // Such positions pass the first step unchanged, so their products are evenly spaced too.
    u64 product = u32(position) * kFirstFactor;
    for_each<Length>(count, [&](int i) {
      add_element<Complex>(sums, run[i], product);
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
