// The codes of floats of 8 and 16 bits.
#pragma once

#include <hipkern/maths.h>

namespace hipkern {

// Which codes of a small float are not finite.
enum class Specials : u8 {
  kIeee,            // The top exponent holds infinities and NaNs.
  kTopCodeIsNan,    // OCP's E4M3.
  kMinusZeroIsNan,  // The FNUZ forms.
  kExponentOnly,    // E8M0: no sign, no zero, and the top code is NaN.
};

// It has no branch, so that CPUs vectorise it.
HIPKERN_DEVICE float decode_8_bit_float(u32 code, u32 mantissa_bits, u32 bias, Specials specials) {
  constexpr u32 kSign = 0x80, kInfinity = 0x7F800000, kNan = 0x7FC00000;
  const u32 magnitude = code & (kSign - 1), exponent = magnitude >> mantissa_bits;
  const u32 scale_exponent = exponent + (exponent == 0);
  const int significand = magnitude - (exponent << mantissa_bits) + (u32(exponent != 0) << mantissa_bits);
  u32 bits = bit_cast<u32>(float(significand) * bit_cast<float>((scale_exponent + 127 - bias - mantissa_bits) << 23));

  const u32 top_exponent = (kSign - 1) >> mantissa_bits << mantissa_bits;
  const u32 infinite_code = specials == Specials::kIeee ? top_exponent : kSign;
  const u32 last_number = specials == Specials::kTopCodeIsNan ? kSign - 2 : infinite_code;
  const u32 lone_nan = specials == Specials::kMinusZeroIsNan ? kSign : ~0u;
  bits = magnitude == infinite_code ? kInfinity : bits;
  bits = ((magnitude > last_number) | (code == lone_nan)) ? kNan : bits;
  return bit_cast<float>(bits | (code & kSign) << 24);
}

HIPKERN_DEVICE float decode_half(u16 code) {
#ifdef HIPKERN_CPU
  // The fields move to their places in a float. A subnormal gets a leading one, which is then subtracted. A NaN keeps
  // its payload, as it does in a core's own instruction.
  constexpr i32 kExponentStep = 1 << 23, kRebias = (127 - 15) * kExponentStep;
  const i32 fields = (code & 0x7FFF) << 13, shift = fields >= 31 * kExponentStep ? 2 * kRebias : kRebias;
  const float normal = bit_cast<float>(fields + shift);
  const float subnormal = bit_cast<float>(fields + kRebias + kExponentStep) - 0x1p-14f;
  return bit_cast<float>(bit_cast<u32>(fields < kExponentStep ? subnormal : normal) | u32(code & 0x8000) << 16);
#else
  return half_to_float(code);
#endif
}

// Rounds to the nearest float of `Bits` bits, ties to even, straight from float64: a detour through float32 would round
// twice. What is too large becomes infinity, or NaN in a type that has none.
template <int Bits>
HIPKERN_DEVICE u32 encode_small_float(double value, u32 mantissa_bits, u32 bias, Specials specials) {
  constexpr u32 kSign = 1 << (Bits - 1);
  const u32 high_word = bit_cast<u64>(value) >> 32, lowest = 1024 - bias;
  const u32 exponent = clamp(high_word >> 20 & 0x7FF, lowest, 1023u + 256);
  // The last place of `shifter` is worth one step of the result, so this addition does the rounding.
  const double shifter = bit_cast<double>(u64(exponent + 52 - mantissa_bits) << 52);
  const u32 steps = u32(bit_cast<u64>(hipkern::abs(value) + shifter)) & 0xFFFF;
  const u32 magnitude = ((exponent - lowest) << mantissa_bits) + steps, sign = high_word >> (32 - Bits) & kSign;

  if (specials == Specials::kMinusZeroIsNan) return magnitude >= kSign ? kSign : magnitude ? sign | magnitude : 0;
  const u32 too_large = specials == Specials::kIeee ? (kSign - 1) >> mantissa_bits << mantissa_bits : kSign - 1;
  return sign | (value != value ? kSign - 1 : magnitude < too_large ? magnitude : too_large);
}

}  // namespace hipkern
