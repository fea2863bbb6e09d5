// What the contraction kernels share. Each computes
//
//   out[batch, row, column] = the sum over depth of left[batch, row, depth] × right[batch, column, depth]
//
// where each of the four indices runs over several strided axes. pyhip/graph/contraction/ fills these structs.
#pragma once

#include <hipkern/numbers.h>

namespace hipkern {

constexpr int kMaxIndexAxes = 6;

// Byte offsets in the three operands, and coordinates in the image.
struct Place {
  i64 left, right, out, coordinates;

  HIPKERN_DEVICE void advance(const Place& step, i64 times = 1) {
    left += step.left * times;
    right += step.right * times;
    out += step.out * times;
    coordinates += step.coordinates * times;
  }
};

// The part of a convolution's image that is not padding. All coordinates of an element share one word, each in a field
// whose top bit is set unless the coordinate is negative. Taking the size away clears that bit only if it was inside.
struct Image {
  i64 origin, sizes, top_bits;

  HIPKERN_DEVICE bool has_padding() const { return top_bits != 0; }
  // Whether the lower half of the word holds all fields, so that `contains` may take a u32.
  HIPKERN_DEVICE bool is_narrow() const { return top_bits >> 32 == 0; }

  template <class Word>
  HIPKERN_DEVICE bool contains(Word coordinates) const {
    return (~(coordinates ^ (coordinates - Word(sizes))) & Word(top_bits)) == 0;
  }
};

struct IndexAxis {
  u64 extent;
  double reciprocal;
  Place step;

  // Exact, since counts stay below 2⁵⁰.
  HIPKERN_DEVICE u64 quotient(u64 number) const { return i64((double(i64(number)) + 0.5) * reciprocal); }
};

// Axis 0 is the innermost.
struct Index {
  u64 count, rank;
  IndexAxis axes[kMaxIndexAxes];

  // Adds the place of element `number` to `place`.
  HIPKERN_DEVICE Place locate(u64 number, Place place = {}) const {
    HIPKERN_NO_UNROLL
    for (u32 axis = 0; axis < u32(rank); ++axis) {
      const u64 rest = axis + 1 < u32(rank) ? axes[axis].quotient(number) : 0;
      place.advance(axes[axis].step, number - rest * axes[axis].extent);
      number = rest;
    }
    return place;
  }
};

// The sums of a launch. The depth is cut into splits of `split_depth` terms, whose outputs are `split_stride` apart.
struct Sums {
  Operand left, right, out;
  Image image;
  Index depth;
  u64 split_depth;
  i64 split_stride;
  u64 skips_zeros;  // A zero on the left is no term at all, as padding never is.

  HIPKERN_DEVICE Place origin(u64 split = 0) const { return {0, 0, i64(split) * split_stride, image.origin}; }
  HIPKERN_DEVICE bool omits_terms() const { return image.has_padding() || skips_zeros; }
  HIPKERN_DEVICE u64 split_end(u64 split) const { return smaller((split + 1) * split_depth, depth.count); }
};

// Calls `add(left, right)` for each term of one split of the sum at `start`, until that returns false.
template <class T, class Add>
HIPKERN_DEVICE void for_each_term(const Sums& sums, const Place& start, u64 split, Add add) {
  const IndexAxis& inner = sums.depth.axes[0];
  const u64 end = sums.split_end(split);
  for (u64 term = split * sums.split_depth; term < end;) {
    Place place = sums.depth.locate(term, start);
    const u64 row_end = smaller((inner.quotient(term) + 1) * inner.extent, end);
    HIPKERN_NO_UNROLL
    for (; term < row_end; ++term, place.advance(inner.step)) {
      if (!sums.image.contains(place.coordinates)) continue;
      const T left = load_one<T>(sums.left, place.left);
      if (sums.skips_zeros && left == 0) continue;
      if (!add(left, load_one<T>(sums.right, place.right))) return;
    }
  }
}

// Matrix products put a zero for each omitted term, and beside an infinity that makes a NaN where there should be none.
// So a sum that comes out as NaN is taken again in this way.
HIPKERN_DEVICE double sum_term_by_term(const Sums& sums, const Place& start, u64 split) {
  double sum = 0;
  for_each_term<double>(sums, start, split, [&](double left, double right) {
    sum = fma(left, right, sum);
    return sum == sum;
  });
  return sum;
}

}  // namespace hipkern
