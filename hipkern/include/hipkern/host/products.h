// The three ways to multiply two panels. In each, the order of a sum is the same for every vector width.
#pragma once

#include <hipkern/host/packing.h>

namespace hipkern::host {

// The float64 sums of a tile. A column's lanes are adjacent.
struct Totals {
  double* values;
  i64 pitch;
  int lanes, columns;
  bool are_started;  // Otherwise they count as zero.

  double* at(int lane, int column) const { return values + column * pitch + lane; }
};

template <class Unit>
class Products {
  static constexpr int kWidth = Unit::kWidth;
  using Reals = typename Unit::Reals;

 public:
  Products(const Panel<Unit>& first, const Panel<Unit>& second, int terms, const Totals& totals)
      : first_(first), second_(second), terms_(terms), totals_(totals) {}

  // Every line of the first panel, which is by term, with every line of the second.
  void add_outer() const {
    for (int column = 0; column < totals_.columns; column += kWidth) {
      const int columns = totals_.columns - column;
      if (columns == 1) {
        add_outer<1>(column);
      } else if (columns <= kWidth / 2) {
        add_outer<kWidth / 2>(column);
      } else {
        add_outer<kWidth>(column);
      }
    }
  }

  // Each line of the first panel with the same line of the second. Both are by term.
  void add_paired() const {
    for_each_sliver([&](int lane, auto vectors) {
      const double* const factors = second_.at(lane);
      add_register_tile<vectors, 1>(lane, 0, [&](int term, int vector, int) {
        return read<Reals>(factors + term * Panel<Unit>::kSliver + vector * kWidth);
      });
    });
  }

  // Like `add_outer`, for too few lines to fill a vector. Both panels are by line.
  void add_inner() const {
    const auto clear_tails = [&](const Panel<Unit>& panel, int lines) {
      for (int line = 0; line < lines; ++line) {
        for (int term = terms_; term % kStrands; ++term) *panel.at(line, term) = 0;
      }
    };
    clear_tails(first_, totals_.lanes);
    clear_tails(second_, totals_.columns);
    for (int column = 0; column < totals_.columns; ++column) {
      for (int lane = 0; lane < totals_.lanes; ++lane) {
        double& total = *totals_.at(lane, column);
        total = (totals_.are_started ? total : 0) + dot(first_.at(lane), second_.at(column));
      }
    }
  }

 private:
  static constexpr int kStrands = 16;  // A dot product is this many interleaved sums.

  template <class Visit>
  void for_each_sliver(Visit visit) const {
    int lane = 0;
    for (; totals_.lanes - lane > 2 * kWidth; lane += 3 * kWidth) visit(lane, std::integral_constant<int, 3>());
    if (totals_.lanes - lane > kWidth) return visit(lane, std::integral_constant<int, 2>());
    if (totals_.lanes > lane) visit(lane, std::integral_constant<int, 1>());
  }

  template <int Columns>
  void add_outer(int column) const {
    const double* const factors = second_.at(column);
    const i64 line_step = second_.line_step, term_step = second_.term_step;
    for_each_sliver([&](int lane, auto vectors) {
      add_register_tile<vectors, Columns>(lane, column, [=](i64 term, int, int line) {
        return Unit::repeat((factors + line * line_step)[term * term_step]);
      });
    });
  }

  // `factor(term, vector, column)` is what a vector of the first panel is multiplied by.
  template <int Vectors, int Columns, class Factor>
  void add_register_tile(int lane, int column, Factor factor) const {
    Unit::run([=, totals = totals_.at(lane, column), pitch = totals_.pitch, values = first_.at(lane)] {
      Reals sums[Columns][Vectors];
      const auto for_each_sum = [&](auto visit) {
        unrolled<Columns>([&](int across) {
          unrolled<Vectors>([&](int down) { visit(sums[across][down], across, down); });
        });
      };
      for_each_sum([](Reals& sum, int, int) { sum = Reals{}; });
      if (totals_.are_started) {
        for_each_sum([&](Reals& sum, int across, int down) { sum = read<Reals>(totals + across * pitch + down * kWidth); });
      }
      i64 term = 0;
      do {
        for_each_sum([&](Reals& sum, int across, int down) {
          const Reals value = read<Reals>(values + term * Panel<Unit>::kSliver + down * kWidth);
          sum = Unit::fma(value, factor(term, down, across), sum);
        });
      } while (++term < terms_);
      for_each_sum([&](Reals& sum, int across, int down) { write(totals + across * pitch + down * kWidth, sum); });
    });
  }

  double dot(const double* one, const double* other) const {
    Reals sums[kStrands / kWidth] = {};
    for (int term = 0; term < terms_; term += kStrands) {
      unrolled<kStrands / kWidth>([&](int i) {
        sums[i] = Unit::fma(read<Reals>(one + term + i * kWidth), read<Reals>(other + term + i * kWidth), sums[i]);
      });
    }
    double strands[kStrands];
    __builtin_memcpy(strands, sums, sizeof strands);
    unrolled<4>([&](auto round) {
      constexpr int kHalf = kStrands / 2 >> round;
      unrolled<kHalf>([&](int i) { strands[i] += strands[i + kHalf]; });
    });
    return strands[0];
  }

  const Panel<Unit> first_, second_;
  const int terms_;
  const Totals totals_;
};

}  // namespace hipkern::host
