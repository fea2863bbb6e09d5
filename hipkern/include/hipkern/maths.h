// The float64 functions of each platform's own library, under one set of names.
#pragma once

#include <hipkern/platform.h>

namespace hipkern {

#ifdef HIPKERN_AMD
#define HIPKERN_OF_DOUBLE(name, inlining)                          \
  extern "C" __device__ double __ocml_##name##_f64(double);       \
  inlining double name(double x) { return __ocml_##name##_f64(x); }
#else
#define HIPKERN_OF_DOUBLE(name, inlining) \
  inlining double name(double x) { return ::name(x); }
#endif

#if defined(HIPKERN_CPU) && defined(__x86_64__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35
}  // namespace hipkern

// glibc has these for vectors too, but tells the compiler only under -ffast-math. They are off by at most
// 4 units in the last place. exp2 is left out, since block scales need its exact powers.
#define HIPKERN_VECTORISED(name) extern "C" __attribute__((simd("notinbranch"), const)) double name(double) noexcept;
HIPKERN_VECTORISED(erf)
HIPKERN_VECTORISED(exp)
HIPKERN_VECTORISED(expm1)
HIPKERN_VECTORISED(log)
HIPKERN_VECTORISED(log1p)
HIPKERN_VECTORISED(sin)
HIPKERN_VECTORISED(tan)
HIPKERN_VECTORISED(tanh)
#undef HIPKERN_VECTORISED

namespace hipkern {
#endif

HIPKERN_OF_DOUBLE(ceil, HIPKERN_DEVICE)
HIPKERN_OF_DOUBLE(floor, HIPKERN_DEVICE)
HIPKERN_OF_DOUBLE(rint, HIPKERN_DEVICE)
HIPKERN_OF_DOUBLE(sqrt, HIPKERN_DEVICE)
#ifdef HIPKERN_NVIDIA
HIPKERN_OF_DOUBLE(erf, HIPKERN_DEVICE)  // It has no branches there, and the elements of a run share its many constants.
#else
HIPKERN_OF_DOUBLE(erf, HIPKERN_OUTLINED)
#endif
HIPKERN_OF_DOUBLE(exp, HIPKERN_OUTLINED)
HIPKERN_OF_DOUBLE(exp2, HIPKERN_OUTLINED)
HIPKERN_OF_DOUBLE(expm1, HIPKERN_OUTLINED)
HIPKERN_OF_DOUBLE(log, HIPKERN_OUTLINED)
HIPKERN_OF_DOUBLE(log1p, HIPKERN_OUTLINED)
HIPKERN_OF_DOUBLE(sin, HIPKERN_OUTLINED)
HIPKERN_OF_DOUBLE(tan, HIPKERN_OUTLINED)
#ifndef HIPKERN_NVIDIA
HIPKERN_OF_DOUBLE(tanh, HIPKERN_OUTLINED)
#else
// Its own has two branches, and a wave usually takes both. From 20 on the result rounds to 1.
HIPKERN_DEVICE double tanh(double x) {
  const double grown = ::expm1(2 * (hipkern::abs(x) > 20 ? 20 : hipkern::abs(x)));
  return ::copysign(grown / (grown + 2), x);
}
#endif
#undef HIPKERN_OF_DOUBLE

// Built-in kernels are compiled to fuse nothing unasked.
HIPKERN_DEVICE double fma(double a, double b, double c) {
#ifdef HIPKERN_NVIDIA
  return __fma_rn(a, b, c);
#else
  return __builtin_fma(a, b, c);
#endif
}

template <class T>
HIPKERN_DEVICE T clamp(T value, T lowest, T highest) {
  return value < lowest ? lowest : value > highest ? highest : value;
}

// Unlike fmax and fmin, these let a NaN through.
template <class T>
HIPKERN_DEVICE T larger(T a, T b) {
  return ((a > b) | (a != a)) ? a : b;
}

template <class T>
HIPKERN_DEVICE T smaller(T a, T b) {
  return ((a < b) | (a != a)) ? a : b;
}

}  // namespace hipkern
