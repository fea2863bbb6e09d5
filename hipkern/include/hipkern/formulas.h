// Every element-wise formula of the graph executors. The map and reduce kernels apply them, and Python picks by name.
#pragma once

#include <hipkern/elements.h>

// An entry gives the name, the count of operands, and the result. The operands are a, b, c…, and the settings s0, s1
// and s2. An EXACT formula is also built for integers. Going backward, a is the gradient and b the forward input.
//
// These can be the terms of a reduction, as well as mapped.
#define HIPKERN_TERMS(EXACT, REAL)                           \
  EXACT(identity, 1, a)                                      \
  EXACT(abs, 1, abs(a))                                      \
  EXACT(square, 1, a * a)                                    \
  EXACT(one_if_zero, 1, a == 0 ? 1 : a)                      \
  EXACT(mul, 2, a * b)                                       \
  REAL(squared_difference, 2, (a - b) * (a - b))             \
  REAL(times_standardised, 5, a * b * standardised(c, d, e))

#define HIPKERN_FORMULAS(EXACT, REAL)                                       \
  HIPKERN_TERMS(EXACT, REAL)                                                \
  /* hipDNN's other pointwise modes. */                                     \
  EXACT(add, 2, a + b)                                                      \
  EXACT(add_square, 2, a + b * b)                                           \
  EXACT(binary_select, 3, c != 0 ? a : b)                                   \
  EXACT(ceil, 1, ceil(a))                                                   \
  EXACT(cmp_eq, 2, a == b)                                                  \
  EXACT(cmp_ge, 2, a >= b)                                                  \
  EXACT(cmp_gt, 2, a > b)                                                   \
  EXACT(cmp_le, 2, a <= b)                                                  \
  EXACT(cmp_lt, 2, a < b)                                                   \
  EXACT(cmp_neq, 2, a != b)                                                 \
  REAL(div, 2, a / b)                                                       \
  REAL(elu_bwd, 2, b > 0 ? a : a * s0 * exp(b))                             \
  REAL(elu_fwd, 1, a > 0 ? a : s0 * expm1(a))                               \
  REAL(erf, 1, erf(a))                                                      \
  REAL(exp, 1, exp(a))                                                      \
  EXACT(floor, 1, floor(a))                                                 \
  REAL(gelu_approx_tanh_bwd, 2, a * tanh_gelu_slope(b))                     \
  REAL(gelu_approx_tanh_fwd, 1, a * tanh_gelu_gate(a))                      \
  REAL(gelu_bwd, 2, a * (normal_cdf(b) + b * normal_density(b)))            \
  REAL(gelu_fwd, 1, a * normal_cdf(a))                                      \
  REAL(log, 1, log(a))                                                      \
  EXACT(logical_and, 2, (a != 0) & (b != 0))                                \
  EXACT(logical_not, 1, a == 0)                                             \
  EXACT(logical_or, 2, (a != 0) | (b != 0))                                 \
  EXACT(max_op, 2, larger(a, b))                                            \
  EXACT(min_op, 2, smaller(a, b))                                           \
  EXACT(neg, 1, -a)                                                         \
  REAL(reciprocal, 1, 1 / a)                                                \
  EXACT(relu_bwd, 2, b <= s0 ? leaked(a, s2) : b > s1 ? 0 : a)              \
  EXACT(relu_fwd, 1, a <= s0 ? s0 + leaked(a - s0, s2) : a >= s1 ? s1 : a)  \
  REAL(rsqrt, 1, 1 / sqrt(a))                                               \
  REAL(sigmoid_bwd, 2, a * sigmoid_slope(b))                                \
  REAL(sigmoid_fwd, 1, sigmoid(a))                                          \
  REAL(sin, 1, sin(a))                                                      \
  REAL(softplus_bwd, 2, a * sigmoid(s0 * b))                                \
  REAL(softplus_fwd, 1, softplus(s0 * a) / s0)                              \
  REAL(sqrt, 1, sqrt(a))                                                    \
  EXACT(sub, 2, a - b)                                                      \
  REAL(swish_bwd, 2, a * (sigmoid(s0 * b) + s0 * b * sigmoid_slope(s0 * b))) \
  REAL(swish_fwd, 1, a * sigmoid(s0 * a))                                   \
  REAL(tan, 1, tan(a))                                                      \
  REAL(tanh_bwd, 2, a * 4 * sigmoid_slope(2 * b))                           \
  REAL(tanh_fwd, 1, tanh(a))                                                \
  /* Normalisation. */                                                      \
  REAL(inverse_deviation, 2, inverse_deviation(a, b))                       \
  REAL(scaled_product, 2, a * b * s0)                                       \
  REAL(running_average, 3, (1 - c) * a + c * b * s0)                        \
  REAL(normalise, 5, standardised(a, b, c) * d + e)                         \
  REAL(normalise_bwd, 7, input_gradient(a * b, standardised(c, d, e), e, f, g)) \
  /* Block scaling. */                                                      \
  REAL(block_scale, 2, smaller(round_up(a / b, s0, s1), s2))                \
  REAL(quantize, 2, b == 0 ? 0 : clamp(a / b, s0, s1))                      \
  REAL(times_negative_power, 2, a * exp2(-b))

namespace hipkern {

HIPKERN_DEVICE double inverse_deviation(double variance, double epsilon) { return 1 / sqrt(variance + epsilon); }
HIPKERN_DEVICE double standardised(double x, double mean, double inverse) { return (x - mean) * inverse; }

// Of a normalisation, where `g` is the incoming gradient times the scale.
HIPKERN_DEVICE double input_gradient(double g, double x_hat, double inverse, double mean_g, double mean_g_x_hat) {
  return inverse * (g - mean_g - x_hat * mean_g_x_hat);
}

// A slope of 0 gives 0 even for an infinite value.
template <class T>
HIPKERN_DEVICE T leaked(T value, T slope) {
  return slope == 0 ? 0 : value * slope;
}

HIPKERN_DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// σ(x)·(1 − σ(x)), without the cancellation at large x.
HIPKERN_DEVICE double sigmoid_slope(double x) {
  const double decay = exp(-abs(x));
  return decay / ((1 + decay) * (1 + decay));
}

HIPKERN_DEVICE double softplus(double x) { return larger(x, 0.0) + log1p(exp(-abs(x))); }

HIPKERN_DEVICE double normal_cdf(double x) { return 0.5 * (1 + erf(x * 0.70710678118654752440)); }
HIPKERN_DEVICE double normal_density(double x) { return 0.39894228040143267794 * exp(-0.5 * x * x); }

// (1 + tanh u) / 2 is σ(2u), so the scale is twice √(2/π).
constexpr double kGeluScale = 1.59576912160573071176, kGeluCubic = 0.044715;
HIPKERN_DEVICE double tanh_gelu_argument(double x) { return kGeluScale * (x + kGeluCubic * x * x * x); }
HIPKERN_DEVICE double tanh_gelu_gate(double x) { return sigmoid(tanh_gelu_argument(x)); }
HIPKERN_DEVICE double tanh_gelu_slope(double x) {
  return tanh_gelu_gate(x) + x * sigmoid_slope(tanh_gelu_argument(x)) * kGeluScale * (1 + 3 * kGeluCubic * x * x);
}

// The least float that is no smaller than `x`, in a type with the given epsilon and smallest positive value.
HIPKERN_DEVICE double round_up(double x, double epsilon, double smallest) {
  const double power_of_two = bit_cast<double>(bit_cast<u64>(x) & 0x7FF0000000000000ull);
  const double step = larger(power_of_two * epsilon, smallest);
  return ceil(x / step) * step;
}

#define HIPKERN_ENUMERATOR(name, ...) name##_formula,
enum Formula : u32 { HIPKERN_FORMULAS(HIPKERN_ENUMERATOR, HIPKERN_ENUMERATOR) };
#undef HIPKERN_ENUMERATOR

// What a kernel computes from its `Inputs` operands. pyhip/graph/elementwise.py fills this.
template <int Inputs>
struct Expression {
  Operand inputs[Inputs];
  double settings[3];
  Formula formula;
};

template <class T>
constexpr bool kIsReal = true;
template <>
constexpr bool kIsReal<Integer> = false;

// Integers take shorter runs, since their code is long.
template <class T>
constexpr int kFormulaRun = kOnCpu ? 256 : kIsReal<T> ? 8 : 4;

template <class T>
HIPKERN_DEVICE T convert(double value) {
  if constexpr (kIsReal<T>) {
    return value;
  } else {
    return round_to_integer(value);
  }
}

// A thread that has found one run goes on to others at equal steps. That spares it the divisions of finding each, and
// the loads of the inputs that stay put, such as a channel's mean.
struct Sweep {
  const i64* steps;  // In bytes, for each input.
  bool is_first, is_last;
};

// Brings `values` up to date with the run at `offsets`. The first input's are always loaded, since results replace them.
template <class T, int Inputs, int Length>
HIPKERN_DEVICE void load_inputs(const Expression<Inputs>& expression, const i64* strides, const i64* offsets, int count,
                                Sweep sweep, T (&values)[Inputs][Length]) {
#ifdef HIPKERN_CPU
#pragma GCC unroll 1  // The values lie in memory there, so one copy of the loads serves all inputs.
#endif
  HIPKERN_UNROLL
  for (int k = 0; k < Inputs; ++k) {
    if (k > 0 && !sweep.is_first && sweep.steps[k] == 0) continue;
    const char* address = expression.inputs[k].address + offsets[k];
    const ElementType type = unhoisted(expression.inputs[k].type);
    const i64 stride = unhoisted(strides[k]);
    if (kIsReal<T> && k > 0 && stride == 0 && type.storage == Storage::kF64) {
      // Statistics come this way, and skip the switch.
      const T statistic = convert<T>(*reinterpret_cast<const double*>(address));
      for_each<Length>(kOnCpu ? count : Length, [&](int i) { values[k][i] = statistic; });
    } else {
      // For a run that is spread out, a prefetch costs more than it brings.
      if (!sweep.is_last && u64(stride) <= sizeof(double)) prefetch(address + sweep.steps[k], count * stride);
      load(type, address, stride, count, values[k]);
    }
  }
}

// Leaves the formula's results in `values[0]`. The switch is taken once a run.
// With `OnlyTerms` it leaves out the formulas that no reduction uses.
template <bool OnlyTerms, class T, int Inputs, int Length>
HIPKERN_DEVICE void evaluate(const Expression<Inputs>& expression, int count, T (&values)[Inputs][Length]) {
  [[maybe_unused]] const T s0 = convert<T>(expression.settings[0]), s1 = convert<T>(expression.settings[1]),
                           s2 = convert<T>(expression.settings[2]);
  if constexpr (kOnCpu && !OnlyTerms) {
    // A function's vector and scalar forms differ in the last bits. Without a remainder, equal inputs give equal results.
    constexpr int kVector = 16;
    const int whole = (count + kVector - 1) & -kVector;
    for (int k = 0; k < Inputs; ++k) {
      for (int i = count; i < whole; ++i) values[k][i] = 1;
    }
    count = whole;
  }

#define HIPKERN_CASE(name, wanted, ...)                                                                      \
  case name##_formula:                                                                                       \
    if constexpr (wanted) {                                                                                  \
      for_each<Length>(kOnCpu ? count : Length, [&](int i) {                                                 \
        [[maybe_unused]] const T a = values[0][i], b = values[1 % Inputs][i], c = values[2 % Inputs][i],     \
                                 d = values[3 % Inputs][i], e = values[4 % Inputs][i],                       \
                                 f = values[5 % Inputs][i], g = values[6 % Inputs][i];                       \
        values[0][i] = T(__VA_ARGS__);                                                                       \
      });                                                                                                    \
    }                                                                                                        \
    break;
#define HIPKERN_EXACT(name, operands, ...) HIPKERN_CASE(name, operands == Inputs, __VA_ARGS__)
#define HIPKERN_REAL(name, operands, ...) HIPKERN_CASE(name, operands == Inputs && kIsReal<T>, __VA_ARGS__)
  if constexpr (OnlyTerms) {
    switch (unhoisted(expression.formula)) {
      HIPKERN_TERMS(HIPKERN_EXACT, HIPKERN_REAL)
      default: break;
    }
  } else {
    switch (unhoisted(expression.formula)) { HIPKERN_FORMULAS(HIPKERN_EXACT, HIPKERN_REAL) }
  }
#undef HIPKERN_REAL
#undef HIPKERN_EXACT
#undef HIPKERN_CASE
}

}  // namespace hipkern
