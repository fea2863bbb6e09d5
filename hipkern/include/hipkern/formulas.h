// Every element-wise formula of the graph executors. The map and reduce kernels apply them, and Python picks by name.
#pragma once

#include <hipkern/integer.h>
#include <hipkern/maths.h>

// pyhip/graph/formulas.py reads this table too, so each entry keeps to one line.
//
// An entry gives the name, hipDNN's number for that pointwise mode or else 0, the count of operands, and the result.
// The operands are a, b, c…. The settings are s0, s1 and s2: for a mode, the node's fields that start with its first
// word. An EXACT formula is also built for integers. Going backward, a is the gradient and b the forward input.
#define HIPKERN_FORMULAS(EXACT, REAL)                                              \
  EXACT(abs, 1, 1, abs(a))                                                         \
  EXACT(add, 2, 2, a + b)                                                          \
  EXACT(add_square, 3, 2, a + b * b)                                               \
  EXACT(binary_select, 4, 3, c != 0 ? a : b)                                       \
  EXACT(ceil, 5, 1, ceil(a))                                                       \
  EXACT(cmp_eq, 6, 2, a == b)                                                      \
  EXACT(cmp_ge, 7, 2, a >= b)                                                      \
  EXACT(cmp_gt, 8, 2, a > b)                                                       \
  EXACT(cmp_le, 9, 2, a <= b)                                                      \
  EXACT(cmp_lt, 10, 2, a < b)                                                      \
  EXACT(cmp_neq, 11, 2, a != b)                                                    \
  REAL(div, 12, 2, a / b)                                                          \
  REAL(elu_bwd, 13, 2, b > 0 ? a : a * s0 * exp(b))                                \
  REAL(elu_fwd, 14, 1, a > 0 ? a : s0 * expm1(a))                                  \
  REAL(erf, 15, 1, erf(a))                                                         \
  REAL(exp, 16, 1, exp(a))                                                         \
  EXACT(floor, 17, 1, floor(a))                                                    \
  REAL(gelu_approx_tanh_bwd, 18, 2, a * tanh_gelu_slope(b))                        \
  REAL(gelu_approx_tanh_fwd, 19, 1, a * tanh_gelu_gate(a))                         \
  REAL(gelu_bwd, 20, 2, a * (normal_cdf(b) + b * normal_density(b)))               \
  REAL(gelu_fwd, 21, 1, a * normal_cdf(a))                                         \
  EXACT(gen_index, 22, 1, a)                                                       \
  EXACT(identity, 23, 1, a)                                                        \
  REAL(log, 24, 1, log(a))                                                         \
  EXACT(logical_and, 25, 2, (a != 0) & (b != 0))                                   \
  EXACT(logical_not, 26, 1, a == 0)                                                \
  EXACT(logical_or, 27, 2, (a != 0) | (b != 0))                                    \
  EXACT(max_op, 28, 2, larger(a, b))                                               \
  EXACT(min_op, 29, 2, smaller(a, b))                                              \
  EXACT(mul, 30, 2, a * b)                                                         \
  EXACT(neg, 31, 1, -a)                                                            \
  REAL(reciprocal, 32, 1, 1 / a)                                                   \
  EXACT(relu_bwd, 33, 2, b <= s0 ? leaked(a, s2) : b > s1 ? 0 : a)                 \
  EXACT(relu_fwd, 34, 1, a <= s0 ? s0 + leaked(a - s0, s2) : a >= s1 ? s1 : a)     \
  REAL(rsqrt, 35, 1, 1 / sqrt(a))                                                  \
  REAL(sigmoid_bwd, 36, 2, a * sigmoid_slope(b))                                   \
  REAL(sigmoid_fwd, 37, 1, sigmoid(a))                                             \
  REAL(sin, 38, 1, sin(a))                                                         \
  REAL(softplus_bwd, 39, 2, a * sigmoid(s0 * b))                                   \
  REAL(softplus_fwd, 40, 1, softplus(s0 * a) / s0)                                 \
  REAL(sqrt, 41, 1, sqrt(a))                                                       \
  EXACT(sub, 42, 2, a - b)                                                         \
  REAL(swish_bwd, 43, 2, a * (sigmoid(s0 * b) + s0 * b * sigmoid_slope(s0 * b)))   \
  REAL(swish_fwd, 44, 1, a * sigmoid(s0 * a))                                      \
  REAL(tan, 45, 1, tan(a))                                                         \
  REAL(tanh_bwd, 46, 2, a * 4 * sigmoid_slope(2 * b))                              \
  REAL(tanh_fwd, 47, 1, tanh(a))                                                   \
  /* Terms of reductions. */                                                       \
  EXACT(square, 0, 1, a * a)                                                       \
  EXACT(one_if_zero, 0, 1, a == 0 ? 1 : a)                                         \
  REAL(squared_difference, 0, 2, (a - b) * (a - b))                                \
  REAL(times_standardised, 0, 5, a * b * standardised(c, d, e))                    \
  /* Normalisation. */                                                             \
  REAL(inverse_deviation, 0, 2, inverse_deviation(a, b))                           \
  REAL(scaled_product, 0, 2, a * b * s0)                                           \
  REAL(running_average, 0, 3, (1 - c) * a + c * b * s0)                            \
  REAL(normalise, 0, 5, standardised(a, b, c) * d + e)                             \
  REAL(normalise_bwd, 0, 7, input_gradient(a * b, standardised(c, d, e), e, f, g)) \
  /* Block scaling. */                                                             \
  REAL(block_scale, 0, 2, smaller(round_up(a / b, s0, s1), s2))                    \
  REAL(quantize, 0, 2, b == 0 ? 0 : clamp(a / b, s0, s1))                          \
  REAL(times_negative_power, 0, 2, a * exp2(-b))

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

// The reduce kernels are built with these alone.
template <Formula F>
constexpr bool kIsTerm = F == identity_formula || F == abs_formula || F == mul_formula ||
                         (F >= square_formula && F <= times_standardised_formula);

}  // namespace hipkern
