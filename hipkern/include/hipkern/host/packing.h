// Copies a step of one operand into a float64 panel, with zeros for padding.
#pragma once

#include <hipkern/host/table.h>
#include <hipkern/host/vectors.h>

namespace hipkern::host {

constexpr int kSliverVectors = 3;

// Some terms of some lines, which are rows or columns. Lines come in slivers, as wide as a register tile.
template <class Unit>
struct Panel {
  static constexpr u32 kSliver = kSliverVectors * Unit::kWidth;
  double* values;
  i64 sliver_step, line_step, term_step;

  // Within a sliver, the lines of a term are adjacent.
  static Panel by_term(double* values, int terms) { return {values, kSliver * terms, 1, kSliver}; }
  // The terms of a line are adjacent. The odd number of cache lines keeps lines from competing for one cache set.
  static Panel by_line(double* values, int terms) {
    const int pitch = (terms + 15) / 16 * 16 + 8;
    return {values, kSliver * pitch, pitch, 1};
  }

  double* at(u32 line, u32 term = 0) const {
    return values + line / kSliver * sliver_step + line % kSliver * line_step + term * term_step;
  }
};

// How to read an operand. All bytes from `first_byte` to `end_byte` lie in its tensor. Reading padding and gaps there
// does no harm, and spares a test for each element.
struct Reading {
  i64 first_byte, end_byte;
  u64 along_depth;  // Whether a vector holds terms of one line, and not lines of one term.
};

template <class Unit>
class Packer {
  static constexpr int kWidth = Unit::kWidth;
  using Reals = typename Unit::Reals;
  using Words = typename Unit::Words;

 public:
  Packer(const Sums& sums, bool is_left, const Reading& reading)
      : operand_(is_left ? sums.left : sums.right),
        image_(is_left ? sums.image : Image{}),
        reading_(reading),
        is_left_(is_left) {
    if (operand_.type.bytes() > 1) return;
    u8 codes[256];
    for (int code = 0; code < 256; ++code) codes[code] = code;
    Unit::run([&] { load(operand_.type, reinterpret_cast<const char*>(codes), 1, 256, byte_values_); });
  }

  bool along_depth() const { return reading_.along_depth; }

  // `corner` is the place of the first term of the first line.
  void pack(const Table& lines, const Table& terms, const Place& corner, const Panel<Unit>& panel) const {
    const Step step = {along_depth() ? terms : lines, along_depth() ? lines : terms, is_left_ ? corner.left : corner.right,
                       corner.coordinates, panel};
    switch (operand_.type.storage) {
      case Storage::kF64: return pack<double>(step, [](auto values) { return values; });
      case Storage::kF32: return pack<float>(step, [](auto values) { return Unit::widen(values); });
      case Storage::kF16: return pack<u16>(step, [](auto codes) { return Unit::widen_halves(codes); });
      case Storage::kBF16: return pack<u16>(step, [](auto codes) { return Unit::widen_bfloats(codes); });
      default:
        if (operand_.type.bytes() == 1) return pack<u8>(step, [](auto values) { return values; });
        pack_one_by_one(step, 0, step.outer.count);
    }
  }

 private:
  // Vectors follow the inner table.
  struct Step {
    const Table &inner, &outer;
    i64 offset, coordinates;
    Panel<Unit> panel;
  };

  const Offsets& offsets(const Table& table) const { return is_left_ ? table.left : table.right; }

  double* target(const Panel<Unit>& panel, int inner, int outer) const {
    return along_depth() ? panel.at(outer, inner) : panel.at(inner, outer);
  }

  template <class Code, class Decode>
  void pack(const Step& step, Decode decode) const {
    Unit::run([&] {
      const bool transposes = along_depth() && step.panel.term_step != 1;
      int outer = 0;
      for (; outer + (transposes ? 1 : kWidth) <= step.outer.count; outer += kWidth) {
        pack_rows<kWidth, Code>(step, outer, transposes, decode);
      }
      for (; outer < step.outer.count; ++outer) pack_rows<1, Code>(step, outer, false, decode);
    });
  }

  // Packs `Rows` entries of the outer table, from `outer` on.
  template <int Rows, class Code, class Decode>
  void pack_rows(const Step& step, int outer, bool transposes, Decode decode) const {
    const Offsets& inner = offsets(step.inner);
    const char* starts[Rows];
    bool is_readable = true;
    unrolled<Rows>([&](int row) {
      const i64 start = step.offset + offsets(step.outer).bytes[outer + row];
      is_readable &= (start + inner.lowest >= reading_.first_byte) & (start + inner.highest < reading_.end_byte);
      starts[row] = operand_.address + start;
    });
    if (!is_readable) return pack_one_by_one(step, outer, smaller(outer + Rows, step.outer.count));

    const Image image = image_;
    const Panel<Unit> panel = step.panel;
    const i64 pitch = along_depth() && !transposes ? panel.line_step : panel.term_step;
    for (int first = 0, count = step.inner.count; first < count; first += kWidth) {
      Reals rows[Rows];
      load_rows<Code>(starts, inner, first, decode, rows);
      if (image.has_padding()) {
        const Words coordinates = read<Words>(step.inner.coordinates + first) + step.coordinates;
        unrolled<Rows>([&](int row) {
          const Words own = coordinates + step.outer.coordinates[outer + row];
          rows[row] = Unit::unless(rows[row], ~(own ^ (own - image.sizes)), Words{} + image.top_bits);
        });
      }
      if constexpr (Rows == kWidth) {
        if (transposes) transpose(rows);
      }
      double* const values = target(panel, first, outer);
      unrolled<Rows>([&](int row) { write(values + row * pitch, rows[row]); });
    }
  }

  template <class Code, int Rows, class Decode>
  void load_rows(const char* const (&starts)[Rows], const Offsets& inner, int first, Decode decode,
                 Reals (&rows)[Rows]) const {
    const i64* const bytes = inner.bytes + first;
    if constexpr (sizeof(Code) > 1) {
      if (inner.is_dense[first]) {
        return unrolled<Rows>([&](int row) { rows[row] = decode(read<Vector<Code, kWidth>>(starts[row] + *bytes)); });
      }
    }
    unrolled<Rows>([&](int row) {
      const auto code = [&](int lane) { return read<Code>(starts[row] + bytes[lane]); };
      if constexpr (sizeof(Code) == 1) {
        rows[row] = from_lanes<double, kWidth>([&](int lane) { return byte_values_[code(lane)]; });
      } else {
        rows[row] = decode(from_lanes<Code, kWidth>(code));
      }
    });
  }

  // For the ends of a tensor, and for wide integers.
  __attribute__((noinline, flatten)) void pack_one_by_one(const Step& step, int outer, int end) const {
    for (; outer < end; ++outer) {
      const i64 start = step.offset + offsets(step.outer).bytes[outer];
      const i64 coordinates = step.coordinates + step.outer.coordinates[outer];
      for (int inner = 0; inner < step.inner.count; ++inner) {
        const bool exists = image_.contains(coordinates + step.inner.coordinates[inner]);
        *target(step.panel, inner, outer) = exists ? load_one<double>(operand_, start + offsets(step.inner).bytes[inner]) : 0;
      }
    }
  }

  const Operand operand_;
  const Image image_;
  const Reading reading_;
  const bool is_left_;
  double byte_values_[256];
};

}  // namespace hipkern::host
