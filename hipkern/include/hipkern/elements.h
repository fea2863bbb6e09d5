// Loads and stores elements of any supported type. The type is a run-time value, and its switch is taken once a run.
#pragma once

#include <hipkern/integer.h>
#include <hipkern/small_floats.h>
#include <hipkern/walk.h>

#ifdef HIPKERN_CPU
#include <hipkern/host/conversions.h>
#endif

namespace hipkern {

// pyhip/runtime/elements.py holds the table of types, and numbers this enum and Specials alike.
enum class Storage : u8 { kBool, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kF8, kF16, kBF16, kF32, kF64 };

struct ElementType {
  Storage storage;
  u8 mantissa_bits, bias;  // These three describe the floats of 8 and 16 bits.
  Specials specials;

  // Two bits for each kind of storage, the first lowest, hold the logarithm.
  HIPKERN_DEVICE u32 bytes() const {
    return 1u << (0b11'10'01'01'00'11'11'10'10'01'01'00'00'00 >> 2 * u32(storage) & 3);
  }
};

HIPKERN_DEVICE ElementType unhoisted(ElementType type) { return bit_cast<ElementType>(unhoisted(bit_cast<u32>(type))); }

template <class T>
constexpr bool kIsReal = true;
template <>
constexpr bool kIsReal<Integer> = false;

HIPKERN_DEVICE double infinity() { return bit_cast<double>(0x7FF0000000000000ull); }
HIPKERN_DEVICE double not_a_number() { return bit_cast<double>(0x7FF8000000000000ull); }

HIPKERN_OUTLINED double decode_fp8(u8 code, ElementType type) {
  const double power = code == 255 ? not_a_number() : bit_cast<double>(u64(code + 1023 - type.bias) << 52);
  const double number = decode_8_bit_float(code, type.mantissa_bits, type.bias, type.specials);
  return type.specials == Specials::kExponentOnly ? power : number;
}

template <class T, class Value, int Length, class Decode>
HIPKERN_DEVICE void decode_run(const Run<T, Length>& run, int count, Value (&values)[Length], Decode decode) {
  const auto& elements = run.elements();
  for_each<Length>(kOnCpu ? count : Length, [&](int i) { values[i] = decode(elements[i]); });
}

// Booleans and integers of 8 or 16 bits, without a branch.
HIPKERN_DEVICE int decode_short_integer(int code, Storage storage) {
  const int sign = storage == Storage::kI8 ? 0x80 : storage == Storage::kI16 ? 0x8000 : 0;
  return smaller((code ^ sign) - sign, storage == Storage::kBool ? 1 : 0xFFFF);
}

// Every type loads exactly, but for 64-bit integers beyond 2⁵³. Types of one size share the code that moves them.
template <int Length>
HIPKERN_DEVICE void load_doubles(ElementType type, const char* address, i64 stride, int count,
                                 double (&values)[Length]) {
  const Storage storage = type.storage;
  const auto short_integer = [=](int code) { return decode_short_integer(code, storage); };
  if (type.bytes() == 8) {
    const Run<u64, Length> run(address, stride, count);
    if (storage == Storage::kI64) return decode_run(run, count, values, [](i64 code) { return code; });
    if (storage == Storage::kU64) return decode_run(run, count, values, [](u64 code) { return code; });
    decode_run(run, count, values, [](u64 code) { return bit_cast<double>(code); });
  } else if (type.bytes() == 4) {
    const Run<u32, Length> run(address, stride, count);
    if (storage == Storage::kF32) return decode_run(run, count, values, [](u32 code) { return bit_cast<float>(code); });
    const u32 shift = storage == Storage::kU32 ? 0x80000000 : 0;
    decode_run(run, count, values, [=](u32 code) { return double(i32(code - shift)) + shift; });
  } else if (type.bytes() == 2) {
    const Run<u16, Length> run(address, stride, count);
#ifdef HIPKERN_CPU
    const bool pays_for_a_call = Length > kCoreVector && storage == Storage::kF16;
    if (pays_for_a_call) return host::widen_halves(run.elements().values, count, values);
#endif
    if (storage == Storage::kF16) return decode_run(run, count, values, [](u16 code) { return decode_half(code); });
    if (storage != Storage::kBF16) return decode_run(run, count, values, short_integer);
    decode_run(run, count, values, [](u32 code) { return bit_cast<float>(code << 16); });
  } else {
    const Run<u8, Length> run(address, stride, count);
    if (storage != Storage::kF8) return decode_run(run, count, values, short_integer);
    decode_run(run, count, values, [=](u8 code) { return decode_fp8(code, type); });
  }
}

HIPKERN_DEVICE u32 encode_16_bit_float(double value, ElementType type) {
  return encode_small_float<16>(value, type.mantissa_bits, type.bias, Specials::kIeee);
}

// E8M0 holds only powers of two. Ties go up, and zero becomes the smallest.
HIPKERN_OUTLINED u32 encode_fp8(double value, ElementType type) {
  const int exponent = int((bit_cast<u64>(hipkern::abs(value)) + (1ull << 51)) >> 52) - 1023 + type.bias;
  const u32 power = value >= 0 ? clamp(exponent, 0, 255) : 255;
  const u32 number = encode_small_float<8>(value, type.mantissa_bits, type.bias, type.specials);
  return type.specials == Specials::kExponentOnly ? power : number;
}

// Rounds to the nearest integer, ties to even, and saturates. NaN becomes 0.
HIPKERN_DEVICE Integer round_to_integer(double value) {
  if (hipkern::abs(value) < 0x1p63) return i64(hipkern::rint(value));
  return value > 0 ? Integer::kLargest : value < 0 ? Integer::kSmallest : 0;
}

// The nearest value that the type has. Graphs have no integers of 16 bits, and no unsigned ones of more.
HIPKERN_DEVICE i64 encode_integer(Integer number, Storage storage) {
  if (storage == Storage::kBool) return number.value != 0;
  const i64 highest = storage == Storage::kI64 ? Integer::kLargest : storage == Storage::kI32 ? 0x7FFFFFFF : 127;
  const bool is_unsigned = storage == Storage::kU8;
  return clamp(number.value, is_unsigned ? 0 : ~highest, is_unsigned ? 255 : highest);
}

HIPKERN_OUTLINED i64 encode_as_integer(double value, Storage storage) {
  return storage == Storage::kBool ? value != 0 : encode_integer(round_to_integer(value), storage);
}

// Rounds each value once, to the type's bits.
template <int Length>
HIPKERN_DEVICE void encode(ElementType type, int count, const double (&values)[Length], u64 (&codes)[Length]) {
  const auto each = [&](auto encode_one) {
    for_each<Length>(kOnCpu ? count : Length, [&](int i) { codes[i] = encode_one(values[i]); });
  };
  switch (type.storage) {
    case Storage::kF64: return each([](double value) { return bit_cast<u64>(value); });
    case Storage::kF32: return each([](float value) { return bit_cast<u32>(value); });
    case Storage::kF16:
#ifdef HIPKERN_ROUNDS_TO_16_BITS
      return each([](double value) { return double_to_half(value); });
    case Storage::kBF16: return each([](double value) { return double_to_bfloat16(value); });
#else
    case Storage::kBF16: return each([=](double value) { return encode_16_bit_float(value, type); });
#endif
    case Storage::kF8: return each([=](double value) { return encode_fp8(value, type); });
    default: return each([=](double value) { return encode_as_integer(value, type.storage); });
  }
}

template <int Length>
HIPKERN_DEVICE void encode(ElementType type, int count, const Integer (&values)[Length], u64 (&codes)[Length]) {
  for_each<Length>(kOnCpu ? count : Length, [&](int i) { codes[i] = encode_integer(values[i], type.storage); });
}

template <int Length>
HIPKERN_DEVICE void store_bits(ElementType type, char* address, i64 stride, int count, const u64 (&codes)[Length]) {
  const auto code = [&](int i) { return codes[i]; };
  if (type.bytes() == 8) return store_run<u64, Length>(address, stride, count, code);
  if (type.bytes() == 4) return store_run<u32, Length>(address, stride, count, code);
  if (type.bytes() == 2) return store_run<u16, Length>(address, stride, count, code);
  store_run<u8, Length>(address, stride, count, code);
}

// A CPU's long runs pay for a call, and one copy of `move` then serves all kernels of a file.
template <int Length, class Move>
HIPKERN_DEVICE void once_per_file(Move move) {
#ifdef HIPKERN_CPU
  if constexpr (Length > 16) return cpu::with_widest_vectors(move);
#endif
  move();
}

// `load` and `store` move a run as float64, or as exact integers if the type is an integer.
template <int Length>
HIPKERN_DEVICE void load(ElementType type, const char* address, i64 stride, int count, double (&values)[Length]) {
  once_per_file<Length>([=, &values] { load_doubles(type, address, stride, count, values); });
}

template <int Length>
HIPKERN_DEVICE void load(ElementType type, const char* address, i64 stride, int count, Integer (&values)[Length]) {
  const auto widen = [](i64 code) { return code; };
  if (type.bytes() == 8) return decode_run(Run<i64, Length>(address, stride, count), count, values, widen);
  if (type.bytes() == 4) return decode_run(Run<i32, Length>(address, stride, count), count, values, widen);
  const Run<u8, Length> run(address, stride, count);
  decode_run(run, count, values, [=](int code) { return i64(decode_short_integer(code, type.storage)); });
}

template <class T, int Length>
HIPKERN_DEVICE void store(ElementType type, char* address, i64 stride, int count, const T (&values)[Length]) {
  once_per_file<Length>([=, &values] {
#ifdef HIPKERN_CPU
    constexpr int kCodes = 2 * kCoreVector;
    if constexpr (Length % kCodes == 0 && kIsReal<T>) {  // The common types skip the wide codes.
      const auto value = [&](int i) { return values[i]; };
      if (type.storage == Storage::kF32) return store_run<float, Length>(address, stride, count, value);
      if (type.storage == Storage::kF64) return store_run<double, Length>(address, stride, count, value);
      if (type.storage == Storage::kF16 || type.storage == Storage::kBF16) {
        // It rounds whole vectors, since the last few one by one would take longer than a short row.
        u16 codes[Length];
        const int whole = (count + kCodes - 1) & -kCodes;
        type.storage == Storage::kF16 ? host::narrow_to_halves(values, whole, codes)
                                      : host::narrow_to_bfloats(values, whole, codes);
        return store_run<u16, Length>(address, stride, count, [&](int i) { return codes[i]; });
      }
    }
#endif
    u64 codes[Length];
    encode(type, count, values, codes);
    store_bits(type, address, stride, count, codes);
  });
}

// Loads each element exactly, as the sum `high + low`. Only 64-bit integers have a low part.
template <int Length>
HIPKERN_DEVICE void load_split_doubles(ElementType type, const char* address, i64 stride, int count,
                                       double (&high)[Length], double (&low)[Length]) {
  if (type.storage != Storage::kI64 && type.storage != Storage::kU64) {
    load(type, address, stride, count, high);
    return for_each<Length>(count, [&](int i) { low[i] = 0; });
  }
  const Run<u64, Length> run(address, stride, count);
  for_each<Length>(count, [&](int i) {
    const u32 upper = run[i] >> 32;
    high[i] = (type.storage == Storage::kI64 ? double(i32(upper)) : double(upper)) * 0x1p32;
    low[i] = u32(run[i]);
  });
}

// A tensor as a kernel sees it. Its strides are passed apart.
struct Operand {
  char* address;
  ElementType type;
};

template <class T>
HIPKERN_DEVICE T load_one(Operand operand, i64 offset) {
  T value[1];
  load(operand.type, operand.address + offset, 0, 1, value);
  return value[0];
}

template <class T>
HIPKERN_DEVICE void store_one(Operand operand, i64 offset, T result) {
  const T value[1] = {result};
  store(operand.type, operand.address + offset, 0, 1, value);
}

}  // namespace hipkern
