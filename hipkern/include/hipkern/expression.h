// Loads a formula's operands and applies it, a run at a time.
#pragma once

#include <hipkern/formulas.h>
#include <hipkern/numbers.h>

namespace hipkern {

// What a kernel computes from its `Inputs` operands. pyhip/graph/formulas.py fills this.
template <int Inputs>
struct Expression {
  Operand inputs[Inputs];
  double settings[3];
  Formula formula;
};

// Integers take shorter runs, since their code is long.
template <class T>
constexpr int kFormulaRun = kOnCpu ? 1024 : kIsReal<T> ? 8 : 4;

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

// A run of each input.
template <class T, int Inputs>
struct InputRuns {
  static constexpr int kLength = kFormulaRun<T>;

#ifdef HIPKERN_CPU
  Numbers<T, kLength> held[Inputs];
  const T* runs[Inputs];
  alignas(64) T results[kLength];

  auto& room_for_results() { return results; }
#else
  T runs[Inputs][kLength];

  HIPKERN_DEVICE auto& room_for_results() { return runs[0]; }
#endif

  // Brings them up to date with the run at `offsets`. A core will read `readable` elements of each.
  template <bool Plain = false>
  HIPKERN_DEVICE void read(const Expression<Inputs>& expression, const i64* strides, const i64* offsets, int count,
                           [[maybe_unused]] int readable, Sweep sweep) {
#ifdef HIPKERN_CPU
#pragma GCC unroll 1  // The values lie in memory there, so one copy of the loads serves all inputs.
#endif
    HIPKERN_UNROLL
    for (int k = 0; k < Inputs; ++k) {
      if (k > 0 && !sweep.is_first && sweep.steps[k] == 0) continue;  // Results may have replaced the first.
      const char* address = expression.inputs[k].address + offsets[k];
      const ElementType type = known_if<Plain>(expression.inputs[k].type);
      const i64 stride = unhoisted(strides[k]);
      // For a run that is spread out, a prefetch costs more than it brings. A core finds the next of a row by itself.
      const bool pays = !sweep.is_last && u64(stride) <= sizeof(double);
#ifdef HIPKERN_CPU
      if (pays && sweep.steps[k] != count * stride) prefetch(address + sweep.steps[k], count * stride);
      runs[k] = held[k].read(type, address, stride, count, readable);
#else
      if (kIsReal<T> && k > 0 && stride == 0 && type.storage == Storage::kF64) {
        // Statistics come this way, and skip the switch.
        const T statistic = convert<T>(*reinterpret_cast<const double*>(address));
        for_each<kLength>(kLength, [&](int i) { runs[k][i] = statistic; });
      } else {
        if (pays && !Plain) prefetch(address + sweep.steps[k], count * stride);
        load(type, address, stride, count, runs[k]);
      }
#endif
    }
  }
};

// The switch is taken once a run. With `OnlyTerms` it leaves out the formulas that no reduction uses.
// `results` may be where an input lies.
template <bool OnlyTerms, class T, int Inputs>
HIPKERN_DEVICE void evaluate(const Expression<Inputs>& expression, int count, const InputRuns<T, Inputs>& inputs,
                             T* results) {
  constexpr int kLength = kFormulaRun<T>;
  [[maybe_unused]] const T s0 = convert<T>(expression.settings[0]), s1 = convert<T>(expression.settings[1]),
                           s2 = convert<T>(expression.settings[2]);
  const T* values[Inputs];
  HIPKERN_UNROLL
  for (int k = 0; k < Inputs; ++k) values[k] = inputs.runs[k];

#define HIPKERN_CASE(name, wanted, ...)                                                                      \
  case name##_formula:                                                                                       \
    if constexpr (wanted) {                                                                                  \
      for_each_apart<kLength>(count, [&](int i) {                                                            \
        [[maybe_unused]] const T a = values[0][i], b = values[1 % Inputs][i], c = values[2 % Inputs][i],     \
                                 d = values[3 % Inputs][i], e = values[4 % Inputs][i],                       \
                                 f = values[5 % Inputs][i], g = values[6 % Inputs][i];                       \
        results[i] = T(__VA_ARGS__);                                                                         \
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
