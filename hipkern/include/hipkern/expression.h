// Loads a formula's operands and applies it, a run at a time.
#pragma once

#include <hipkern/elements.h>
#include <hipkern/formulas.h>

namespace hipkern {

// What a kernel computes from its `Inputs` operands. pyhip/graph/formulas.py fills this.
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

// Brings `values` up to date with the run at `offsets`. The first input is always loaded, as results replace it.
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
    // A function's vector and scalar forms differ in the last bits, so no element is left to the scalar one.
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
#define HIPKERN_WANTED(name, operands) operands == Inputs && (!OnlyTerms || kIsTerm<name##_formula>)
#define HIPKERN_EXACT(name, mode, operands, ...) HIPKERN_CASE(name, HIPKERN_WANTED(name, operands), __VA_ARGS__)
#define HIPKERN_REAL(name, mode, operands, ...) \
  HIPKERN_CASE(name, HIPKERN_WANTED(name, operands) && kIsReal<T>, __VA_ARGS__)
  switch (unhoisted(expression.formula)) { HIPKERN_FORMULAS(HIPKERN_EXACT, HIPKERN_REAL) }
#undef HIPKERN_REAL
#undef HIPKERN_EXACT
#undef HIPKERN_WANTED
#undef HIPKERN_CASE
}

}  // namespace hipkern
