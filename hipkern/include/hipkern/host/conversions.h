// Converts a core's runs between float64 and the floats of 16 bits, to the bits that small_floats.h gives one by one.
#pragma once

#include <hipkern/host/vectors.h>

namespace hipkern::host {

inline void widen_halves(const void* codes, int count, double* values) {
  on_widest_unit([=](auto unit) {
    constexpr int kWidth = unit.kWidth;
    using Codes = Vector<u16, kWidth>;
    const auto code_at = [=](int i) { return static_cast<const char*>(codes) + i * sizeof(u16); };
    int i = 0;
    for (; i + kWidth <= count; i += kWidth) write(values + i, unit.widen_halves(read<Codes>(code_at(i))));
    for (; i < count; ++i) values[i] = unit.widen_halves(Codes{read<u16>(code_at(i))})[0];
  });
}

// The bits of a float32 that rounds to 16 bits as `value` does. A vector holds twice as many of those.
// It keeps 16 significant bits, and sets the last if it drops any, which makes no new tie. That is exact in float32
// unless the result is zero or infinite anyway.
inline u32 rounded_to_odd(double value) {
  constexpr u64 kDropped = (1ull << 37) - 1;
  const u64 bits = bit_cast<u64>(value);
  return bit_cast<u32>(float(bit_cast<double>((bits | ((bits & kDropped) + kDropped)) & ~kDropped)));
}

inline bool is_nan(u32 bits) { return i32(bits & 0x7FFFFFFF) > 0x7F800000; }

// Both take a multiple of kMaxWidth.
inline void narrow_to_bfloats(const double* values, int count, u16* codes) {
  for (int i = 0; i < count; ++i) {
    const u32 bits = rounded_to_odd(values[i]);
    codes[i] = (is_nan(bits) ? bits | 0x7FFF0000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
}

template <int Length>
inline void narrow_to_halves(const double* values, int count, u16 (&codes)[Length]) {
  u32 floats[Length];
  for (int i = 0; i < count; ++i) {
    const u32 bits = rounded_to_odd(values[i]);
    floats[i] = is_nan(bits) ? bits | 0x7FFFFFFF : bits;
  }
  on_widest_unit([count, source = floats + 0, target = codes + 0](auto unit) {
    for (int i = 0; i < count; i += unit.kWidth) {
      write(target + i, unit.narrow_to_halves(read<Vector<float, unit.kWidth>>(source + i)));
    }
  });
}

}  // namespace hipkern::host
