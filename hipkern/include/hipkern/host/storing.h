// Rounds the finished totals of a tile, and puts them in their places.
#pragma once

#include <hipkern/host/panels.h>
#include <hipkern/host/table.h>
#include <hipkern/host/vectors.h>

namespace hipkern::host {

// Stores a value at each of `offsets`, converted to `Stored`.
template <class Stored, int Width, class Value>
inline void scatter(char* address, const Offsets& offsets, const Value* values) {
  for (int first = 0, count = offsets.count; first < count; first += Width) {
    if (offsets.is_dense[first] && first + Width <= count) {
      const auto wide = read<Vector<Value, Width>>(values + first);
      write(address + offsets.bytes[first], __builtin_convertvector(wide, Vector<Stored, Width>));
    } else {
      unrolled<Width>([&](int i) {
        if (first + i < count) write(address + offsets.bytes[first + i], Stored(values[first + i]));
      });
    }
  }
}

template <int Width>
inline void store_column(ElementType type, char* address, const Offsets& offsets, const double* totals) {
  if (type.storage == Storage::kF64) return scatter<double, Width>(address, offsets, totals);
  if (type.storage == Storage::kF32) return scatter<float, Width>(address, offsets, totals);
  const auto& values = *reinterpret_cast<const double(*)[kMaxEntries]>(totals);
  if (offsets.is_one_run()) return store(type, address, type.bytes(), offsets.count, values);
  u64 codes[kMaxEntries];
  encode(type, offsets.count, values, codes);
  if (type.bytes() == 8) return scatter<u64, Width>(address, offsets, codes);
  if (type.bytes() == 4) return scatter<u32, Width>(address, offsets, codes);
  if (type.bytes() == 2) return scatter<u16, Width>(address, offsets, codes);
  scatter<u8, Width>(address, offsets, codes);
}

inline void retake_nans(const Sums& sums, const Table& lanes, const Place& start, u64 split, double* totals) {
  u64 nans = 0;
  for (int i = 0; i < lanes.count; ++i) nans += totals[i] != totals[i];
  for (int i = 0; nans && i < lanes.count; ++i) {
    if (totals[i] != totals[i]) totals[i] = sum_term_by_term(sums, lanes.moved(start, i), split);
  }
}

// For columns without gaps, of at least one vector. The last vector overlaps the one before it.
template <class Stored, int Width>
inline void store_dense_columns(char* corner, const Offsets& columns, const Totals totals) {
  for (int column = 0; column < totals.columns; ++column) {
    char* const address = corner + columns.bytes[column];
    const auto store_from = [&](int lane) {
      const auto wide = read<Vector<double, Width>>(totals.at(lane, column));
      write(address + lane * sizeof(Stored), __builtin_convertvector(wide, Vector<Stored, Width>));
    };
    for (int lane = 0; lane + Width < totals.lanes; lane += Width) {
      store_from(lane);
      asm("");  // Or g++ would call memcpy, which takes longer than a short column.
    }
    store_from(totals.lanes - Width);
  }
}

template <class Unit>
inline void store_tile(const Sums& sums, const Table& lanes, const Table& columns, const Place& corner, u64 split,
                       const Totals& totals) {
  constexpr int kWidth = Unit::kWidth;
  for (int column = 0; sums.omits_terms() && column < columns.count; ++column) {
    retake_nans(sums, lanes, columns.moved(corner, column), split, totals.at(0, column));
  }
  char* const address = sums.out.address + corner.out;
  if (lanes.out.is_one_run() && lanes.count >= kWidth) {
    const Storage storage = sums.out.type.storage;
    if (storage == Storage::kF64) return store_dense_columns<double, kWidth>(address, columns.out, totals);
    if (storage == Storage::kF32) return store_dense_columns<float, kWidth>(address, columns.out, totals);
  }
  for (int column = 0; column < columns.count; ++column) {
    store_column<kWidth>(sums.out.type, address + columns.out.bytes[column], lanes.out, totals.at(0, column));
  }
}

}  // namespace hipkern::host
