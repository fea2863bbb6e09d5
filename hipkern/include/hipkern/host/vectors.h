// The vector units of x86-64, under one set of names. A register tile needs the width as a constant, which the
// compiler's own vectoriser does not tell.
#pragma once

#include <hipkern/small_floats.h>
#include <immintrin.h>

#pragma GCC diagnostic ignored "-Wpsabi"  // No vector is passed in a call that remains one.

namespace hipkern::host {

constexpr int kMaxWidth = 8;  // Doubles in the widest vector.

template <class T, int Width>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Width * sizeof(T))));
};
template <class T, int Width>
using Vector = typename VectorOf<T, Width>::Type;

template <class Vector>
inline Vector read(const void* address) {
  Vector vector;
  __builtin_memcpy(&vector, address, sizeof vector);
  return vector;
}

template <class Vector>
inline void write(void* address, Vector vector) {
  __builtin_memcpy(address, &vector, sizeof vector);
}

// Calls `visit(i)` with each `i` below `Count` as a constant, so that arrays indexed by it stay in registers.
template <int Count, class Visit>
inline void unrolled(Visit visit) {
  if constexpr (Count > 0) {
    unrolled<Count - 1>(visit);
    visit(std::integral_constant<int, Count - 1>());
  }
}

// The vector whose lane `i` is `lane(i)`.
template <class Vector, class Lane, int... I>
inline Vector from_lanes(Lane lane, std::integer_sequence<int, I...>) {
  return Vector{lane(I)...};
}
template <class T, int Width, class Lane>
inline Vector<T, Width> from_lanes(Lane lane) {
  return from_lanes<Vector<T, Width>>(lane, std::make_integer_sequence<int, Width>());
}

// In each unit, `run(work)` makes `work` one function of its own, with that unit's instructions.
// `in_register` keeps the compiler from loading a vector again for each use.
// `where_bits_differ(values, a, b, mask)` keeps the lanes in which `a` and `b` differ in every bit of `mask`, and
// clears the rest. That is the test of Image::contains.

#define HIPKERN_AVX512 __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c,prefer-vector-width=512")))
struct Avx512 {
  static constexpr int kWidth = 8;
  using Reals = Vector<double, kWidth>;
  using Words = Vector<i64, kWidth>;

  template <class Work>
  HIPKERN_AVX512 __attribute__((flatten, noinline)) static void run(Work work) {
    work();
  }
  HIPKERN_AVX512 static Reals repeat(double value) { return _mm512_set1_pd(value); }
  HIPKERN_AVX512 static Reals in_register(Reals values) {
    asm("" : "+v"(values));
    return values;
  }
  HIPKERN_AVX512 static Reals fma(Reals a, Reals b, Reals c) { return _mm512_fmadd_pd(a, b, c); }
  HIPKERN_AVX512 static Reals widen(Vector<float, kWidth> values) { return _mm512_cvtps_pd(values); }
  HIPKERN_AVX512 static Reals widen_halves(Vector<u16, kWidth> codes) { return widen(_mm256_cvtph_ps(__m128i(codes))); }
  HIPKERN_AVX512 static Reals widen_bfloats(Vector<u16, kWidth> codes) {
    return widen(__m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(__m128i(codes)), 16)));
  }
  HIPKERN_AVX512 static Vector<u16, kWidth> narrow_to_halves(Vector<float, kWidth> values) {
    return Vector<u16, kWidth>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  HIPKERN_AVX512 static Reals where_bits_differ(Reals values, Words a, Words b, Words mask) {
    return _mm512_maskz_mov_pd(_mm512_cmpeq_epi64_mask((a ^ b) & mask, mask), values);
  }
};
#undef HIPKERN_AVX512

#define HIPKERN_AVX2 __attribute__((target("avx2,fma,f16c")))
struct Avx2 {
  static constexpr int kWidth = 4;
  using Reals = Vector<double, kWidth>;
  using Words = Vector<i64, kWidth>;

  template <class Work>
  HIPKERN_AVX2 __attribute__((flatten, noinline)) static void run(Work work) {
    work();
  }
  HIPKERN_AVX2 static Reals repeat(double value) { return _mm256_set1_pd(value); }
  HIPKERN_AVX2 static Reals in_register(Reals values) {
    asm("" : "+x"(values));
    return values;
  }
  HIPKERN_AVX2 static Reals fma(Reals a, Reals b, Reals c) { return _mm256_fmadd_pd(a, b, c); }
  HIPKERN_AVX2 static Reals widen(Vector<float, kWidth> values) { return _mm256_cvtps_pd(values); }
  HIPKERN_AVX2 static Reals widen_halves(Vector<u16, kWidth> codes) { return widen(_mm_cvtph_ps(__m128i{i64(codes)})); }
  HIPKERN_AVX2 static Reals widen_bfloats(Vector<u16, kWidth> codes) {
    return widen(__m128(_mm_unpacklo_epi16(__m128i{}, __m128i{i64(codes)})));
  }
  HIPKERN_AVX2 static Vector<u16, kWidth> narrow_to_halves(Vector<float, kWidth> values) {
    return Vector<u16, kWidth>(_mm_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)[0]);
  }
  HIPKERN_AVX2 static Reals where_bits_differ(Reals values, Words a, Words b, Words mask) {
    return Reals(Words(values) & _mm256_cmpeq_epi64((a ^ b) & mask, mask));
  }

  using Naturals = Vector<u64, kWidth>;
  template <class T>
  HIPKERN_AVX2 static Naturals widen_naturals(const void* address) {
    if constexpr (sizeof(T) == 1) return Naturals(_mm256_cvtepu8_epi64(_mm_cvtsi32_si128(read<i32>(address))));
    if constexpr (sizeof(T) == 2) return Naturals(_mm256_cvtepu16_epi64(__m128i{read<i64>(address)}));
    if constexpr (sizeof(T) == 4) return Naturals(_mm256_cvtepu32_epi64(read<__m128i>(address)));
    return read<Naturals>(address);
  }
  // One instruction makes both of the products that count only by their lower halves.
  HIPKERN_AVX2 static Naturals times(Naturals values, u64 factor) {
    const auto crossed = Naturals(_mm256_mullo_epi32(__m256i(values), _mm256_set1_epi64x(factor << 32 | factor >> 32)));
    const auto lower = Naturals(_mm256_mul_epu32(__m256i(values), _mm256_set1_epi64x(factor)));
    return lower + (crossed << 32) + (crossed & ~0xFFFFFFFFull);
  }
};
#undef HIPKERN_AVX2

// It rounds each product, since a fused multiply-add in software takes many times as long. That changes no bit unless
// an operand is wider than float32.
struct Sse2 {
  static constexpr int kWidth = 2;
  using Reals = Vector<double, kWidth>;
  using Words = Vector<i64, kWidth>;

  template <class Work>
  __attribute__((flatten, noinline)) static void run(Work work) {
    work();
  }
  static Reals repeat(double value) { return Reals{value, value}; }
  static Reals in_register(Reals values) {
    asm("" : "+x"(values));
    return values;
  }
  static Reals fma(Reals a, Reals b, Reals c) { return a * b + c; }
  static Reals widen(Vector<float, kWidth> values) { return Reals{values[0], values[1]}; }
  static Reals widen_halves(Vector<u16, kWidth> codes) { return Reals{decode_half(codes[0]), decode_half(codes[1])}; }
  static Reals widen_bfloats(Vector<u16, kWidth> codes) {
    return widen(Vector<float, kWidth>(Vector<u32, kWidth>{codes[0], codes[1]} << 16));
  }
  static Vector<u16, kWidth> narrow_to_halves(Vector<float, kWidth> values) {
    const auto code = [&](int i) -> u16 { return encode_small_float<16>(values[i], 10, 15, Specials::kIeee); };
    return from_lanes<u16, kWidth>(code);
  }
  static Reals where_bits_differ(Reals values, Words a, Words b, Words mask) {
    return Reals(Words(values) & (((a ^ b) & mask) == mask));
  }
};

// Calls `use(unit)` with the widest unit that the processor has, of at most `max_bits`.
template <class Use>
inline void with_widest_unit(u32 max_bits, Use use) {
  const unsigned bits = cpu::widest_vector_bits(max_bits);
  bits == 512 ? use(Avx512()) : bits == 256 ? use(Avx2()) : use(Sse2());
}

// Runs `work(unit)` as one function, with the instructions of the widest unit.
template <class Work>
inline void on_widest_unit(Work work) {
  with_widest_unit(HIPKERN_MAX_VECTOR_BITS, [&](auto unit) { unit.run([=] { work(unit); }); });
}

// Each round swaps the two off-diagonal quarters of every square whose side is twice `Distance`.
template <int Distance = 1, int Width>
inline void transpose(Vector<double, Width> (&rows)[Width]) {
  if constexpr (Distance < Width) {
    const auto upper = from_lanes<i64, Width>([](int i) { return i & Distance ? Width + i - Distance : i; });
    unrolled<Width>([&](int row) {
      if (row & Distance) return;
      const auto one = rows[row], other = rows[row | Distance];
      rows[row] = __builtin_shuffle(one, other, upper);
      rows[row | Distance] = __builtin_shuffle(one, other, upper + Distance);
    });
    transpose<2 * Distance>(rows);
  }
}

}  // namespace hipkern::host
