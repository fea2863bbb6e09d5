// The places of consecutive elements of an index, laid out for vector code.
#pragma once

#include <hipkern/contraction.h>

namespace hipkern::host {

constexpr int kMaxEntries = 1024;

struct Bounds {
  i64 lowest, highest;
};

// Where the entries lie in one operand. Past the last one they go on without gaps, to the end of its vector.
struct Offsets {
  alignas(64) i64 bytes[kMaxEntries];
  int count;
  Bounds bounds;
  bool is_evenly_spaced;
  bool is_dense[kMaxEntries], are_all_dense;  // Whether a vector has no gaps, by its first entry.

  bool is_one_run() const { return are_all_dense && is_evenly_spaced; }

  Bounds bounds_of(int first, int entries) const {
    i64 lowest = bytes[first], highest = lowest;
    for (int i = first; i < first + entries; ++i) {
      lowest = smaller(lowest, bytes[i]);
      highest = larger(highest, bytes[i]);
    }
    return {lowest, highest};
  }

  // Works out all else from the first `entries` of `bytes`, for elements of `size` bytes.
  template <int Width>
  void complete(int entries, i64 size) {
    count = entries;
    i64 unevenness = 0;
    for (int i = 2; i < entries; ++i) unevenness |= bytes[i] - bytes[i - 1] - bytes[1];
    is_evenly_spaced = !unevenness;
    for (; entries % Width; ++entries) bytes[entries] = bytes[entries - 1] + size;
    bounds = bounds_of(0, entries);
    are_all_dense = true;
    for (int first = 0; first < entries; first += Width) {
      i64 gaps = 0;
      for (int i = 1; i < Width; ++i) gaps |= bytes[first + i] - bytes[first + i - 1] - size;
      is_dense[first] = !gaps;
      are_all_dense &= !gaps;
    }
  }
};

// Places count from that of the first entry, so a table often serves the next elements as it is.
class Table {
 public:
  Offsets left, right, out;
  alignas(64) i64 coordinates[kMaxEntries];
  int count;

  void forget() { count = 0; }

  Place moved(Place place, int entry) const {
    place.advance({left.bytes[entry], right.bytes[entry], out.bytes[entry], coordinates[entry]});
    return place;
  }

  // Makes this the table of `entries` elements of `index`, from `first` on.
  template <class Unit>
  void cover(const Sums& sums, const Index& index, u64 first, int entries) {
    // Whole steps along the outermost axis that these elements move on leave their table the same.
    u64 period = 1;
    for (u32 axis = 0; axis + 1 < index.rank; ++axis) {
      const u64 longer = period * index.axes[axis].extent;
      if (first % longer + entries <= longer) break;
      period = longer;
    }
    if (entries == count && period == period_ && first % period == phase_) return;
    count = entries, period_ = period, phase_ = first % period;
    Unit::run([&] { fill<Unit::kWidth>(sums, index, first); });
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

// The entries of a table from `first` to `end`.
struct Stretch {
  const Table& table;
  int first, end;

  static Stretch all(const Table& table) { return {table, 0, table.count}; }
  Stretch part(int from, int most) const { return {table, from, smaller(from + most, end)}; }
};

}  // namespace hipkern::host
