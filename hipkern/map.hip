// Applies one formula to each element of strided arrays of any types.
#include <hipkern/expression.h>

using namespace hipkern;

// The operands are the output, and then the inputs.
template <class T, int Inputs>
using MapWalk = Walk<Inputs + 1, kFormulaRun<T>>;

// Each run of the walk starts a sweep over `count` runs.
template <int Inputs>
struct Repeats {
  i64 steps[Inputs + 1];
  u64 count;
};

template <class T, int Inputs>
HIPKERN_DEVICE void map_elements(Operand output, const Expression<Inputs>& expression, const Repeats<Inputs>& repeats,
                                 const MapWalk<T, Inputs>& walk) {
  for_each_run(walk, [&](i64* offsets, int count) {
    T values[Inputs][kFormulaRun<T>];
    const u32 end = repeats.count;
    HIPKERN_NO_UNROLL
    for (u32 repeat = 0; repeat < end; ++repeat) {
      const Sweep sweep = {repeats.steps + 1, repeat == 0, repeat + 1 == end};
      load_inputs(expression, walk.stride + 1, offsets + 1, count, sweep, values);
      evaluate<false>(expression, count, values);
      store(unhoisted(output.type), output.address + offsets[0], unhoisted(walk.stride[0]), count, values[0]);
      HIPKERN_UNROLL
      for (int k = 0; k <= Inputs; ++k) offsets[k] += repeats.steps[k];
    }
  });
}

#define MAP_KERNEL(kind, T, inputs, resident)                                                                \
  HIPKERN_RESIDENT_KERNEL(map_##kind##_##inputs, kStreamThreads, resident, Operand output,                   \
                          Expression<inputs> expression, Repeats<inputs> repeats, MapWalk<T, inputs> walk) { \
    map_elements<T>(output, expression, repeats, walk);                                                      \
  }

MAP_KERNEL(real, double, 1, 3)
MAP_KERNEL(real, double, 2, 3)
MAP_KERNEL(real, double, 3, 2)
MAP_KERNEL(real, double, 5, 2)
MAP_KERNEL(real, double, 7, 2)
MAP_KERNEL(exact, Integer, 1, 4)
MAP_KERNEL(exact, Integer, 2, 4)
MAP_KERNEL(exact, Integer, 3, 4)
