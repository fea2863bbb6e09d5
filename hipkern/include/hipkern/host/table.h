// The places of a stretch of an index, laid out for vector code.
#pragma once

#include <hipkern/contraction.h>

namespace hipkern::host {

constexpr int kMaxEntries = 1024;

// Where the entries lie in one operand. Past the last one they go on without gaps, to the end of its vector.
struct Offsets {
  alignas(64) i64 bytes[kMaxEntries];
  i64 lowest, highest;
  bool is_dense[kMaxEntries];  // Whether a vector has no gaps, by its first entry.

  template <int Width>
  void complete(int count, i64 size) {
    for (; count % Width; ++count) bytes[count] = bytes[count - 1] + size;
    i64 low = 0, high = 0;
    for (int i = 0; i < count; ++i) low = smaller(low, bytes[i]), high = larger(high, bytes[i]);
    lowest = low, highest = high;
    for (int first = 0; first < count; first += Width) {
      int next = 1;
      while (next < Width && bytes[first + next] == bytes[first] + next * size) ++next;
      is_dense[first] = next == Width;
    }
  }
};

// Entries count from the first, so a table often serves the next stretch as it is.
struct Table {
  Offsets left, right, out;
  alignas(64) i64 coordinates[kMaxEntries];
  int count;

  void forget() { count = 0; }

  // Makes this the table of `entries` elements of `index` from `first` on, and adds the place of the first to `place`.
  template <class Unit>
  Place cover(const Sums& sums, const Index& index, u64 first, int entries, const Place& place) {
    // After a whole number of steps along the outermost axis that the stretch moves on, the entries are the same.
    u64 period = 1;
    for (u32 axis = 0; axis + 1 < index.rank; ++axis) {
      const u64 longer = period * index.axes[axis].extent;
      if (first % longer + entries <= longer) break;
      period = longer;
    }
    if (entries != count || period != period_ || first % period != phase_) {
      count = entries, period_ = period, phase_ = first % period;
      Unit::run([&] { fill<Unit::kWidth>(sums, index, first); });
    }
    return index.locate(first, place);
  }

 private:
  template <int Width>
  void fill(const Sums& sums, const Index& index, u64 first) {
    const IndexAxis inner = index.axes[0];
    Place back = {};
    back.advance(index.locate(first), -1);
    for (int entry = 0; entry < count;) {
      const u64 number = first + entry;
      const int row_end = smaller<u64>((inner.quotient(number) + 1) * inner.extent - first, count);
      for (Place place = index.locate(number, back); entry < row_end; ++entry, place.advance(inner.step)) {
        left.bytes[entry] = place.left;
        right.bytes[entry] = place.right;
        out.bytes[entry] = place.out;
        coordinates[entry] = place.coordinates;
      }
    }
    left.complete<Width>(count, sums.left.type.bytes());
    right.complete<Width>(count, sums.right.type.bytes());
    out.complete<Width>(count, sums.out.type.bytes());
  }

  u64 period_, phase_;
};

}  // namespace hipkern::host
