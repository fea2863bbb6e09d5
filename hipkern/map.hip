// Applies one formula to each element of strided arrays of any types.
#include <hipkern/crossing.h>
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

template <bool Plain, class T, int Inputs>
HIPKERN_DEVICE void map_sweep(Operand output, const Expression<Inputs>& expression, const Repeats<Inputs>& repeats,
                              const i64* strides, i64* offsets, int count, InputRuns<T, Inputs>& inputs) {
  // A function's vector and scalar forms differ in the last bits, so a core leaves no element to the scalar one.
  const int whole = (count + kCoreVector - 1) & -kCoreVector;
  const bool is_in_place = count == whole && lies_as_held<T>(output.type, strides[0]);
  auto& room = inputs.room_for_results();
  const u32 end = Plain ? 1 : repeats.count;  // Wide results are not worth a sweep.
  HIPKERN_NO_UNROLL
  for (u32 repeat = 0; repeat < end; ++repeat) {
    const Sweep sweep = {repeats.steps + 1, repeat == 0, repeat + 1 == end};
    inputs.template read<Plain>(expression, strides + 1, offsets + 1, count, whole, sweep);
    char* const address = output.address + offsets[0];
    evaluate<false>(expression, whole, inputs, is_in_place ? reinterpret_cast<T*>(address) : room);
    if (!is_in_place) store(known_if<Plain>(output.type), address, unhoisted(strides[0]), count, room);
    HIPKERN_UNROLL
    for (int k = 0; k <= Inputs; ++k) offsets[k] += repeats.steps[k];
  }
}

template <bool Plain, class T, int Inputs>
HIPKERN_DEVICE void map_elements(Operand output, const Expression<Inputs>& expression, const Repeats<Inputs>& repeats,
                                 const MapWalk<T, Inputs>& walk) {
  KeptByCores<InputRuns<T, Inputs>> held;
  Crossing crossing(walk, [&](int k) {
    const Operand operand = k ? expression.inputs[k - 1] : output;
    return Source{operand.address, repeats.count > 1 ? 0 : operand.type.bytes()};  // A sweep would leave a run's copy.
  });
  for_each_run(walk, [&](i64* offsets, int count) {
    const i64* const strides = crossing.turn(offsets, count);
    held.use([&](auto& inputs) { map_sweep<Plain>(output, expression, repeats, strides, offsets, count, inputs); });
  });
}

#define MAP_KERNEL(kind, plain, T, inputs, resident)                                                         \
  HIPKERN_RESIDENT_KERNEL(map_##kind##_##inputs, kStreamThreads, resident, Operand output,                   \
                          Expression<inputs> expression, Repeats<inputs> repeats, MapWalk<T, inputs> walk) { \
    map_elements<plain, T>(output, expression, repeats, walk);                                               \
  }

MAP_KERNEL(real, false, double, 1, 3)
MAP_KERNEL(real, false, double, 2, 3)
MAP_KERNEL(real, false, double, 3, 2)
MAP_KERNEL(real, false, double, 5, 2)
MAP_KERNEL(real, false, double, 7, 2)
MAP_KERNEL(exact, false, Integer, 1, 4)
MAP_KERNEL(exact, false, Integer, 2, 4)
MAP_KERNEL(exact, false, Integer, 3, 4)
#ifndef HIPKERN_CPU  // A core has no registers to gain.
MAP_KERNEL(plain, true, double, 1, 4)
MAP_KERNEL(plain, true, double, 2, 3)
#endif
