// Copies part of an operand into a float64 panel, with zeros for padding.
#pragma once

#include <hipkern/host/panels.h>
#include <hipkern/host/prefetcher.h>
#include <hipkern/host/vectors.h>

namespace hipkern::host {

// How to read an operand. All bytes from `first_byte` to `end_byte` lie in its tensor. Reading padding and gaps there
// does no harm, and spares a test for each element.
struct Reading {
  i64 first_byte, end_byte;
  u32 is_left;
  u32 along_depth;  // Whether a vector holds terms of one line, and not lines of one term.
};

// The tables of lines and of terms count from `corner`. Those of the next step probably are the same, from `coming`.
struct Step {
  const Table& terms;
  Place corner, coming;
};

// One operand, as the source of panels.
class Source {
 public:
  Source(const Sums& sums, const Reading& reading)
      : operand_(reading.is_left ? sums.left : sums.right),
        image_(reading.is_left ? sums.image : Image{}),
        reading_(reading) {
    if (operand_.type.bytes() > 1) return;
    for (int code = 0; code < 256; ++code) byte_values_[code] = decoded(code);
  }

  // The first of `lines` becomes line 0 of the panel. Each vector prefetches its like in the coming step.
  template <class Unit>
  void pack(const Stretch& lines, const Step& step, const Panel<Unit>& panel) const {
    const Block block = block_of(lines, step);
    switch (operand_.type.storage) {
      case Storage::kF64: return pack<double>(block, panel, [](auto values) { return values; });
      case Storage::kF32: return pack<float>(block, panel, [](auto values) { return Unit::widen(values); });
      case Storage::kF16: return pack<u16>(block, panel, [](auto codes) { return Unit::widen_halves(codes); });
      case Storage::kBF16: return pack<u16>(block, panel, [](auto codes) { return Unit::widen_bfloats(codes); });
      default:
        if (operand_.type.bytes() > 1) return pack_one_by_one(block, block.inner, block.rows, panel);
        pack<u8>(block, panel, [&](auto codes) {
          return from_lanes<double, Unit::kWidth>([&](int lane) { return byte_values_[codes[lane]]; });
        });
    }
  }

  // Like `pack`, unless the operand already is such a panel and a copy would not pay. Returns the panel to use.
  template <class Unit>
  Panel<Unit> borrow_or_pack(const Stretch& lines, const Step& step, const Panel<Unit>& panel, bool is_thin) const {
    const Block block = block_of(lines, step);
    const Offsets &inner = offsets(block.inner), &rows = offsets(block.rows);
    const bool by_line = panel.term_step == 1;
    const i64 pitch = rows.count > 1 ? rows.bytes[1] / i64(sizeof(double)) : 0, sliver = Panel<Unit>::kSliver;
    const bool is_matrix = operand_.type.storage == Storage::kF64 && !image_.has_padding() && inner.is_one_run() &&
                           rows.is_evenly_spaced && bool(reading_.along_depth) == by_line;
    // Short rows that follow each other lie in the cache as well as a copy would.
    if (is_matrix && (is_thin || u64(pitch) <= kCompactPitch)) {
      // Products read whole vectors, and whole register tiles of lines.
      const int last_row = by_line ? (lines.end - 1) | (kMaxWidth - 1) : rows.count - 1;
      const i64 first = rows.bytes[block.rows.first], last = last_row * pitch * i64(sizeof(double));
      const int last_entry = (block.inner.end - 1) | (kMaxWidth - 1);
      if (is_readable(block, {0, last_entry * i64(sizeof(double))}, {smaller(first, last), larger(first, last)})) {
        char* const start = operand_.address + block.offset + offsets(lines).bytes[lines.first];
        const auto values = reinterpret_cast<double*>(start);
        return by_line ? Panel<Unit>{values, sliver * pitch, pitch, 1} : Panel<Unit>{values, sliver, 1, pitch};
      }
    }
    pack(lines, step, panel);
    return panel;
  }

  // Leaves the coming step's memory to `prefetcher`.
  void announce(const Stretch& lines, const Step& step, Prefetcher& prefetcher) const {
    const Block block = block_of(lines, step);
    if (!block.ahead) return;
    prefetcher.add({operand_.address + block.offset + block.ahead, &offsets(block.inner), &offsets(block.rows)});
  }

 private:
  static constexpr u64 kCompactPitch = 80;

  // Vectors follow the inner stretch.
  struct Block {
    Stretch inner, rows;
    i64 offset, ahead, coordinates;
  };

  Block block_of(const Stretch& lines, const Step& step) const {
    const Stretch terms = Stretch::all(step.terms);
    const auto offset = [&](const Place& place) { return reading_.is_left ? place.left : place.right; };
    return {reading_.along_depth ? terms : lines, reading_.along_depth ? lines : terms, offset(step.corner),
            offset(step.coming) - offset(step.corner), step.corner.coordinates};
  }

  const Offsets& offsets(const Stretch& stretch) const {
    return reading_.is_left ? stretch.table.left : stretch.table.right;
  }

  template <class Unit>
  double* target(const Block& block, const Panel<Unit>& panel, int entry, int row) const {
    entry -= block.inner.first, row -= block.rows.first;
    return reading_.along_depth ? panel.at(row, entry) : panel.at(entry, row);
  }

  bool is_readable(const Block& block, const Bounds& inner, const Bounds& rows) const {
    return block.offset + inner.lowest + rows.lowest >= reading_.first_byte &&
           block.offset + inner.highest + rows.highest < reading_.end_byte;
  }

  // `decode` turns a vector of `Code` into one of doubles.
  template <class Code, class Unit, class Decode>
  void pack(const Block& block, const Panel<Unit>& panel, Decode decode) const {
    Unit::run([&] {
      const Offsets& inner = offsets(block.inner);
      const bool is_all_readable = is_readable(block, inner.bounds, offsets(block.rows).bounds);
      const bool is_by_line = reading_.along_depth && panel.term_step == 1;
      with_padding<Unit, (Unit::kWidth > 2 && sizeof(Code) > 1)>([&](auto padded) {
        if (is_by_line && inner.are_all_dense && is_all_readable) return pack_rows<Code>(block, panel, decode, padded);
        pack_vectors<Code>(block, panel, decode, padded, is_all_readable);
      });
    });
  }

  // Calls `use(padded)`, where `padded(values, coordinates)` clears the lanes that are padding. Only the
  // `Common` cases get a second copy of their loops, for when there is none.
  template <class Unit, bool Common, class Use>
  void with_padding(Use use) const {
    using Words = typename Unit::Words;
    if (Common && !image_.has_padding()) return use([](auto values, Words) { return values; });
    use([sizes = Words{} + image_.sizes, top_bits = Words{} + image_.top_bits](auto values, Words coordinates) {
      return Unit::where_bits_differ(values, coordinates, coordinates - sizes, top_bits);
    });
  }

  // For a panel by line, if all vectors are dense and readable.
  template <class Code, class Unit, class Decode, class Padded>
  void pack_rows(const Block& block, const Panel<Unit>& panel, Decode decode, Padded padded) const {
    const i64 *const bytes = offsets(block.inner).bytes, *const moves = block.inner.table.coordinates;
    for (int row = block.rows.first; row < block.rows.end; ++row) {
      const char* const start = operand_.address + block.offset + offsets(block.rows).bytes[row];
      const i64 coordinates = block.coordinates + block.rows.table.coordinates[row];
      double* const values = target(block, panel, 0, row);
      for (i64 i = 0, end = block.inner.end, ahead = block.ahead; i < end; i += Unit::kWidth) {
        const auto codes = read_and_prefetch<Code, Unit::kWidth>(start + bytes[i], ahead);
        write(values + i, padded(decode(codes), read<typename Unit::Words>(moves + i) + coordinates));
      }
    }
  }

  // For any block. Several rows at a time share the choice of how to load a vector.
  template <class Code, class Unit, class Decode, class Padded>
  void pack_vectors(const Block& block, const Panel<Unit>& panel, Decode decode, Padded padded,
                    bool is_all_readable) const {
    constexpr int kWidth = Unit::kWidth;
    const bool transposes = reading_.along_depth && panel.term_step != 1;
    const i64 pitch = reading_.along_depth && !transposes ? panel.line_step : panel.term_step;
    // Rows a whole number of KiB apart compete for a few sets of the cache, which cannot hold many for the next vector.
    const bool rows_collide = offsets(block.rows).bytes[1] % 1024 == 0;
    const int most_rows = transposes ? kWidth : rows_collide ? 16 : reading_.along_depth ? 32 : kMaxEntries;
    for (int row = block.rows.first; row < block.rows.end; row += most_rows) {
      const int rows = transposes ? kWidth : smaller(most_rows, block.rows.end - row);
      const Bounds row_bounds = is_all_readable ? Bounds{} : offsets(block.rows).bounds_of(row, rows);
      for (int first = block.inner.first; first < block.inner.end; first += kWidth) {
        if (!is_all_readable && !is_readable(block, offsets(block.inner).bounds_of(first, kWidth), row_bounds)) {
          pack_one_by_one(block, block.inner.part(first, kWidth), block.rows.part(row, rows), panel);
          continue;
        }
        double* const values = target(block, panel, first, row);
        const auto coordinates = read<typename Unit::Words>(block.inner.table.coordinates + first) + block.coordinates;
        const i64* const moves = block.rows.table.coordinates + row;
        with_codes<Code, kWidth>(block, first, row, [&](auto codes) {
          const auto load = [&](int i) { return padded(decode(codes(i)), coordinates + moves[i]); };
          if (transposes) {
            typename Unit::Reals square[kWidth];
            unrolled<kWidth>([&](int i) { square[i] = load(i); });
            transpose(square);
            unrolled<kWidth>([&](int i) { write(values + i * pitch, square[i]); });
          } else {
            for (int i = 0; i < rows; ++i) write(values + i * pitch, load(i));
          }
        });
      }
    }
  }

  // Calls `use(codes)`, where `codes(i)` reads the vector from inner entry `first` on, in row `row + i`.
  template <class Code, int Width, class Use>
  void with_codes(const Block& block, int first, int row, Use use) const {
    const i64 *const lanes = offsets(block.inner).bytes + first, *const rows = offsets(block.rows).bytes + row;
    const char* const corner = operand_.address + block.offset;
    if (offsets(block.inner).is_dense[first]) {
      return use([rows, start = corner + lanes[0], ahead = block.ahead](int i) {
        return read_and_prefetch<Code, Width>(start + rows[i], ahead);
      });
    }
    use([=, ahead = lanes[0] + block.ahead](int i) {
      const char* const start = corner + rows[i];
      fetch_to_second_level(start + ahead);
      return from_lanes<Code, Width>([&](int lane) { return *reinterpret_cast<const Code*>(start + lanes[lane]); });
    });
  }

  template <class Code, int Width>
  static Vector<Code, Width> read_and_prefetch(const char* address, i64 ahead) {
    fetch_to_second_level(address + ahead);
    return read<Vector<Code, Width>>(address);
  }

  // For the two ends of a tensor, and for wide integers.
  template <class Unit>
  __attribute__((noinline)) void pack_one_by_one(const Block& block, Stretch inner, Stretch rows,
                                                 const Panel<Unit>& panel) const {
    for (int row = rows.first; row < rows.end; ++row) {
      const char* const start = operand_.address + block.offset + offsets(rows).bytes[row];
      const i64 coordinates = block.coordinates + rows.table.coordinates[row];
      for (int entry = inner.first; entry < inner.end; ++entry) {
        const bool exists = image_.contains(coordinates + inner.table.coordinates[entry]);
        *target(block, panel, entry, row) =
            exists ? decoded(load_bits(operand_.type.bytes(), start + offsets(inner).bytes[entry])) : 0;
      }
    }
  }

  __attribute__((noinline, flatten)) double decoded(u64 bits) const { return decode_bits(operand_.type, bits); }

  const Operand operand_;
  const Image image_;
  const Reading reading_;
  double byte_values_[256];
};

}  // namespace hipkern::host
