// Compares two arrays of any element types in one pass.
#include <hipkern/crossing.h>
#include <hipkern/elements.h>
#include <hipkern/lanes.h>

using namespace hipkern;

constexpr u64 kNowhere = ~0ull;

// Among equal errors the first in C order counts, so the result does not depend on how the work was split.
struct Worst {
  double error;
  u64 position;

  HIPKERN_DEVICE void consider(double other_error, u64 other_position) {
    const bool is_worse = other_error > error || (other_error == error && other_position < position);
    if (is_worse) *this = {other_error, other_position};
  }

  // No smaller error can be the worst of all. The wave's other lanes know of records that this one has not met.
  HIPKERN_DEVICE double bar() const {
    const double nearby = bit_cast<double>(u64(max_nearby(bit_cast<u64>(error) >> 32)) << 32);
    return nearby > error ? nearby : error;
  }

  // The bits of errors have their order, since none is negative.
  HIPKERN_DEVICE Worst of_wave() const {
    const u64 own = bit_cast<u64>(error), largest = largest_in_wave(own);
    return {bit_cast<double>(largest), ~largest_in_wave(own == largest ? ~position : 0)};
  }
};

struct alignas(16) Findings {
  u64 mismatches, first_mismatch;
  Worst absolute, relative;
};

struct Settings {
  double rtol, atol;
  ElementType actual, expected;
  // How many bytes after an element's real part its imaginary part lies, or 0 if it has none.
  int actual_imag, expected_imag;
  // The types are equal, and so coarse that most elements have the very bits that are expected.
  int usually_equal;
};

#ifdef HIPKERN_CPU
using Counter = u64;  // As wide as a double, so that vectors of the two line up.
#else
using Counter = u32;
#endif

enum class Numbers { kReal, kWideInteger, kComplex };

// Equal values have no error, and neither have two NaNs. Anything else that is not finite is infinitely far off.
HIPKERN_DEVICE double distance(double actual, double expected) {
  const double apart = hipkern::abs(actual - expected);
  const bool same = (actual == expected) | ((actual != actual) & (expected != expected));
  return same ? 0 : apart == apart ? apart : infinity();
}

// A core does not vectorise a loop that has a choice which is the same in each round.
HIPKERN_DEVICE double value_or_zero(bool is_there, const double& value) {
  return kOnCpu ? bit_cast<double>(bit_cast<u64>(value) & -u64(is_there)) : is_there ? value : 0;
}

// Loads one run of each array, and gives each element's error and the size of its expected value.
template <Numbers Kind, int Length>
HIPKERN_DEVICE void measure(const Settings& settings, const char* actual, i64 actual_stride, const char* expected,
                            i64 expected_stride, int count, double (&errors)[Length], double (&sizes)[Length]) {
  if constexpr (Kind == Numbers::kWideInteger) {
    double actual_low[Length], expected_low[Length];
    load_split_doubles(settings.actual, actual, actual_stride, count, errors, actual_low);
    load_split_doubles(settings.expected, expected, expected_stride, count, sizes, expected_low);
    for_each<Length>(count, [&](int i) {
      errors[i] = distance(errors[i] - sizes[i], expected_low[i] - actual_low[i]);
      sizes[i] = hipkern::abs(sizes[i] + expected_low[i]);
    });
    return;
  }
  load(settings.actual, actual, actual_stride, count, errors);
  load(settings.expected, expected, expected_stride, count, sizes);
  for_each<Length>(count, [&](int i) {
    errors[i] = distance(errors[i], sizes[i]);
    sizes[i] = hipkern::abs(sizes[i]);
  });
  if constexpr (Kind == Numbers::kComplex) {
    double actual_imag[Length], expected_imag[Length];
    load(settings.actual, actual + settings.actual_imag, actual_stride, count, actual_imag);
    load(settings.expected, expected + settings.expected_imag, expected_stride, count, expected_imag);
    for_each<Length>(count, [&](int i) {
      const double imag = value_or_zero(settings.expected_imag, expected_imag[i]);
      errors[i] = hipkern::hypot(errors[i], distance(value_or_zero(settings.actual_imag, actual_imag[i]), imag));
      // An infinite part that matches must not widen the tolerance of the other part.
      sizes[i] = hipkern::hypot(sizes[i] < infinity() ? sizes[i] : 0, hipkern::abs(imag) < infinity() ? imag : 0);
    });
  }
}

template <class T, int Length>
HIPKERN_DEVICE bool have_equal_bits(const char* one, const char* other, const i64* strides, int count) {
  const Run<T, Length> first(one, strides[0], count), second(other, strides[1], count);
  T differences = 0;
  for_each<Length>(kOnCpu ? count : Length, [&](int i) { differences |= first[i] ^ second[i]; });
  return !differences;
}

template <Numbers Kind, int Length>
HIPKERN_DEVICE bool have_equal_bits(u32 bytes, const char* one, const char* other, const i64* strides, int count) {
  if constexpr (Kind == Numbers::kWideInteger) return have_equal_bits<u64, Length>(one, other, strides, count);
  if constexpr (Kind == Numbers::kComplex) return false;
  if (bytes == 1) return have_equal_bits<u8, Length>(one, other, strides, count);
  if (bytes == 2) return have_equal_bits<u16, Length>(one, other, strides, count);
  return have_equal_bits<u32, Length>(one, other, strides, count);
}

template <Numbers Kind>
constexpr int kCompareRun = kOnCpu ? 256 : Kind == Numbers::kReal ? 8 : 4;

// The operands are the actual values, the expected values and the position.
template <Numbers Kind>
using CompareWalk = Walk<3, kCompareRun<Kind>>;

template <Numbers Kind>
HIPKERN_DEVICE void compare_elements(Findings* results, const char* actual, const char* expected,
                                     const Settings& settings, const CompareWalk<Kind>& walk) {
  constexpr int kLength = kCompareRun<Kind>;
  Findings found = {0, kNowhere, {0, kNowhere}, {0, kNowhere}};
  const bool threads_are_close = u64(walk.innermost().step[1]) <= kLength * sizeof(double);
  Crossing crossing(walk, [=, &settings](int k) {
    if (k == 0) return Source{actual, settings.actual.bytes() + settings.actual_imag};
    return k == 1 ? Source{expected, settings.expected.bytes() + settings.expected_imag} : Source{};
  });
  for_each_run(walk, [&](i64* offsets, int count) {
    const i64* const strides = crossing.turn(offsets, count);
    const char *const one = actual + offsets[0], *const other = expected + offsets[1];
    // Its load starts only when the first has been decoded. A scattered prefetch would cost more than that.
    if (!kOnCpu && threads_are_close) prefetch(other);
    const u32 bytes = settings.actual.bytes();
    if (settings.usually_equal && have_equal_bits<Kind, kLength>(bytes, one, other, strides, count)) return;
    double errors[kLength], sizes[kLength];
    measure<Kind>(settings, one, strides[0], other, strides[1], count, errors, sizes);
    const auto mismatched = [&](int i) {
      const bool within = (errors[i] <= settings.atol + settings.rtol * sizes[i]) & (errors[i] < infinity());
      return (errors[i] != 0) & !within;
    };

    const u64 start = offsets[2];
    const i64 step = walk.stride[2];
    const u64 lowest = step < 0 ? start + (count - 1) * step : start;

    // Most runs set no record, and this pass shows that without a division or a branch. Absolute errors tie all the
    // time, and a tie counts only at an earlier position. The margin on the relative error covers rounding.
    double absolute_bar = found.absolute.bar();
    const bool ties_lose = absolute_bar == found.absolute.error && lowest > found.absolute.position;
    if (ties_lose && absolute_bar < infinity()) absolute_bar = bit_cast<double>(bit_cast<u64>(absolute_bar) + 1);
    const double relative_bar = found.relative.bar() * (1 - 0x1p-50);
    Counter mismatches = 0, candidates = 0;
    for_each<kLength>(count, [&](int i) {
      const bool ordinary = (errors[i] < absolute_bar) & (errors[i] < relative_bar * sizes[i]);
      mismatches += mismatched(i);
      candidates += (errors[i] != 0) & !ordinary;
    });
    found.mismatches += mismatches;
    if (!candidates && !(mismatches && lowest < found.first_mismatch)) return;

    // One jump past a short run's end, and not one for each element, spares a small job the fetch of all this code.
    HIPKERN_UNROLL
    for (int i = 0; i < kLength; ++i) {
      if (i >= count) break;
      if (errors[i] == 0) continue;
      const u64 position = start + i * step;
      if (position < found.first_mismatch && mismatched(i)) found.first_mismatch = position;
      found.absolute.consider(errors[i], position);
      if (errors[i] < relative_bar * sizes[i]) continue;
      const double relative = errors[i] / sizes[i];
      found.relative.consider(relative == relative ? relative : infinity(), position);
    }
  });
  store_block_result(results, found, [](Findings& value, u32 lanes) {
    value.first_mismatch = ~largest_in_wave(~value.first_mismatch);
    value.absolute = value.absolute.of_wave();
    value.relative = value.relative.of_wave();
    if (value.first_mismatch == kNowhere) return;
    fold_in_wave(value.mismatches, 1, lanes, [](u64& into, u64 other) { into += other; });
  });
}

#define COMPARE_KERNEL(name, kind)                                                                  \
  HIPKERN_KERNEL(name, kStreamThreads, Findings* results, const char* actual, const char* expected, \
                 Settings settings, CompareWalk<Numbers::kind> walk) {                              \
    compare_elements<Numbers::kind>(results, actual, expected, settings, walk);                     \
  }

COMPARE_KERNEL(compare_real, kReal)
COMPARE_KERNEL(compare_wide_integer, kWideInteger)
COMPARE_KERNEL(compare_complex, kComplex)
