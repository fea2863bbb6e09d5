// How a core holds operands and sums while it works on them.
#pragma once

#include <hipkern/platform.h>

namespace hipkern::host {

// Room for `count` doubles in an odd number of cache lines, so that rows do not compete for one set of the cache.
inline int pitch_for(int count) { return (count + 7) / 16 * 16 + 8; }

// Some terms of some lines of an operand. Lines come in slivers, as wide as a register tile. There is room to round
// both up to whole vectors.
template <class Unit>
struct Panel {
  static constexpr int kSliver = 3 * Unit::kWidth;
  double* values;
  i64 sliver_step, line_step, term_step;

  // Within a sliver, the lines of a term are adjacent.
  static Panel by_term(double* values, int terms) { return {values, kSliver * pitch_for(terms), 1, kSliver}; }
  // The terms of a line are adjacent.
  static Panel by_line(double* values, int terms) { return {values, kSliver * pitch_for(terms), pitch_for(terms), 1}; }

  double* at(u32 line, u32 term = 0) const {
    return values + line / kSliver * sliver_step + line % kSliver * line_step + term * term_step;
  }
};

// The sums of a tile. A column's lanes are adjacent. There is room to round both up to whole vectors.
struct Totals {
  double* values;
  i64 pitch;
  int lanes, columns;
  bool are_started;  // Otherwise they count as zero.

  double* at(int lane, int column) const { return values + column * pitch + lane; }
  Totals of_lanes(int first, int end) const { return {at(first, 0), pitch, end - first, columns, are_started}; }
  Totals of_columns(int first, int end) const { return {at(0, first), pitch, lanes, end - first, are_started}; }
};

}  // namespace hipkern::host
