// The three ways to multiply two panels. In each, the order of a sum is the same for every vector width.
#pragma once

#include <hipkern/host/panels.h>
#include <hipkern/host/prefetcher.h>
#include <hipkern/host/vectors.h>

namespace hipkern::host {

// The lines of the first panel are the lanes of the totals.
template <class Unit>
class Products {
  static constexpr int kWidth = Unit::kWidth, kSliver = Panel<Unit>::kSliver;
  using Reals = typename Unit::Reals;

 public:
  Products(const Panel<Unit>& first, const Panel<Unit>& second, int terms, const Totals& totals)
      : first_(first), second_(second), terms_(terms), totals_(totals) {}

  // Every line of the first panel, which is by term, with every line of the second.
  void add_outer(Prefetcher& prefetcher) const {
    for (int column = 0; column < totals_.columns; column += kWidth) {
      with_tile_columns(totals_.columns - column, [&](auto columns) {
        for_each_sliver([&](int lane, auto vectors) {
          prefetcher.advance(vectors * kWidth * columns);
          // In a function of its own, the loop has all registers to itself.
          Unit::run([&] { add_outer_tile<vectors, columns>(lane, column); });
        });
      });
    }
  }

  // Each line of the first panel with the same line of the second. Both are by term.
  void add_paired() const {
    for_each_sliver([&](int lane, auto vectors) {
      add_register_tile<vectors, 1>(lane, 0, [&, factors = second_.at(lane)](i64 term, int vector, int) {
        return read<Reals>(factors + term * second_.term_step + vector * kWidth);
      });
    });
  }

  // Like `add_outer`, but with vectors along the depth. Both panels are by line.
  void add_inner() const {
    for (int lane = 0; lane < totals_.lanes; lane += kWidth) {
      for (int column = 0; column < totals_.columns; ++column) add_dot_products(lane, column);
    }
  }

 private:
  static constexpr int kStrands = kMaxWidth;  // A dot product is this many interleaved sums.
  static constexpr i64 kOnesThenZeros[2 * kStrands] = {-1, -1, -1, -1, -1, -1, -1, -1};

  template <int Count>
  using Constant = std::integral_constant<int, Count>;

  // More than four are rounded up to a whole register tile.
  template <int Columns = 1, class Use>
  static void with_tile_columns(int remaining, Use use) {
    if constexpr (Columns > 4 || Columns == kWidth) {
      use(Constant<kWidth>());
    } else {
      remaining == Columns ? use(Constant<Columns>()) : with_tile_columns<Columns + 1>(remaining, use);
    }
  }

  // Calls `visit(lane, vectors)`.
  template <class Visit>
  void for_each_sliver(Visit visit) const {
    int lane = 0;
    for (; totals_.lanes - lane > 2 * kWidth; lane += kSliver) visit(lane, Constant<3>());
    if (totals_.lanes - lane > kWidth) return visit(lane, Constant<2>());
    if (totals_.lanes > lane) visit(lane, Constant<1>());
  }

  template <int Vectors, int Columns>
  void add_outer_tile(int lane, int column) const {
    const double* const factors = second_.at(column);
    const i64 line_step = second_.line_step, term_step = second_.term_step;
    add_register_tile<Vectors, Columns>(lane, column, [=](i64 term, int, int line) {
      return Unit::repeat((factors + line * line_step)[term * term_step]);
    });
  }

  // `factor(term, vector, column)` is what a vector of the first panel is multiplied by.
  template <int Vectors, int Columns, class Factor>
  void add_register_tile(int lane, int column, Factor factor) const {
    const double* const values = first_.at(lane);
    const auto total = [first = totals_.at(lane, column), pitch = totals_.pitch](int down, int across) {
      return first + across * pitch + down * kWidth;
    };
    Reals sums[Columns][Vectors];
    const auto for_each_sum = [&](auto visit) {
      unrolled<Columns * Vectors>([&](int i) { visit(sums[i / Vectors][i % Vectors], i % Vectors, i / Vectors); });
    };
    for_each_sum([](Reals& sum, int, int) { sum = Reals{}; });
    if (totals_.are_started) {
      for_each_sum([&](Reals& sum, int down, int across) { sum = read<Reals>(total(down, across)); });
    }
    i64 term = 0;
    do {
      Reals lanes[Vectors];
      unrolled<Vectors>([&](int down) {
        lanes[down] = Unit::in_register(read<Reals>(values + term * first_.term_step + down * kWidth));
      });
      for_each_sum([&](Reals& sum, int down, int across) {
        sum = Unit::fma(lanes[down], factor(term, down, across), sum);
      });
    } while (++term < terms_);
    for_each_sum([&](Reals& sum, int down, int across) { write(total(down, across), sum); });
  }

  // Those of one column with a vector's worth of lanes.
  void add_dot_products(int lane, int column) const {
    constexpr int kParts = kStrands / kWidth;
    const double *const lines = first_.at(lane), *const factors = second_.at(column);
    Reals sums[kParts][kWidth] = {};
    const auto add = [&](int term, auto load) {
      unrolled<kParts * kWidth>([&](int i) {
        const int part = i / kWidth, line = i % kWidth, first = term + part * kWidth;
        const Reals values = load(lines + line * first_.line_step, first);
        sums[part][line] = Unit::fma(values, load(factors, first), sums[part][line]);
      });
    };
    int term = 0;
    for (; term + kStrands <= terms_; term += kStrands) {
      add(term, [](const double* line, int first) { return read<Reals>(line + first); });
    }
    if (term < terms_) {  // What lies past the last term may be anything, and counts as zero.
      add(term, [&](const double* line, int first) {
        using Words = typename Unit::Words;
        return Reals(read<Words>(line + first) & read<Words>(kOnesThenZeros + kStrands - (terms_ - first)));
      });
    }
    Reals total = totals_.are_started ? read<Reals>(totals_.at(lane, column)) : Reals{};
    unrolled<kParts>([&](int part) {
      transpose(sums[part]);
      unrolled<kWidth>([&](int strand) { total += sums[part][strand]; });
    });
    write(totals_.at(lane, column), total);
  }

  const Panel<Unit> first_, second_;
  const int terms_;
  const Totals totals_;
};

}  // namespace hipkern::host
