// Contraction in tiles, on the float64 matrix unit.
//
// A block owns one tile of the output and one split of the depth. It goes through the depth in steps: while one step
// is multiplied out of shared memory, the next is on its way from global memory into registers. On an H100 every other
// instruction takes a cycle or more from the matrix unit, so the loops are written to have few.
#define HIPKERN_NO_CALLS
#include <hipkern/matrix_unit.h>
#include <hipkern/panel.h>

using namespace hipkern;

constexpr int kThreads = kTabulatedTerms;

// Within a batch, the lines and the depth of an operand each span under 2³¹ elements, and the image is narrow.
// The flags say which index neighbouring threads follow, so that they touch neighbouring memory.
struct TiledJob {
  Sums sums;
  Index batch, rows, columns;
  u32 tiles_across, tiles_down, splits;
  u32 left_along_depth, right_along_depth, out_along_rows;
};

// One block's work. Its waves form a grid over the tile.
template <class Staged, int Rows, int Columns, int Depth>
class Tile {
  using Unit = MatrixUnit;
  static constexpr int kWaves = kThreads / Unit::kLanes, kWavesAcross = Columns == Rows ? kWaves / 2 : 1;
  static constexpr int kWaveRows = Rows / (kWaves / kWavesAcross), kWaveColumns = Columns / kWavesAcross;
  static constexpr int kUnitsDown = kWaveRows / Unit::kRows, kUnitsAcross = kWaveColumns / Unit::kColumns;
  static constexpr int kResults = Rows * Columns / kThreads;  // Of each thread.
  // How many slices of a step are unrolled. With doubles, more would not fit the registers.
  static constexpr int kUnrolled = Unit::kDepth == 1 ? 1 : sizeof(Staged) == 8 ? 2 : Depth / Unit::kDepth;
  using Left = Panel<Staged, Rows, kWaveRows, Depth, kThreads>;
  using Right = Panel<Staged, Columns, kWaveColumns, Depth, kThreads>;

  struct Step {
    typename Left::Values left;
    typename Right::Values right;
  };

 public:
  struct Shared {
    typename Left::Table left_offsets, coordinates;
    typename Right::Table right_offsets;
    i64 out_offsets[Rows + Columns];
    union {
      Step steps[2];
      // Each thread stores adjacent ones. The two spare entries keep that free of bank conflicts.
      double by_row[Rows][Columns + 2], by_column[Columns][Rows + 2];
    };
  };

  HIPKERN_DEVICE Tile(const TiledJob& job, Shared& shared)
      : job_(job),
        sums_(job.sums),
        shared_(shared),
        first_column_(u64(block_id() % job.tiles_across) * Columns),
        first_row_(u64(block_id() / job.tiles_across % job.tiles_down) * Rows),
        split_(block_id() / job.tiles_across / job.tiles_down % job.splits),
        batch_(block_id() / job.tiles_across / job.tiles_down / job.splits),
        terms_(sums_.split_end(split_) - split_ * sums_.split_depth),
        corner_(corner()),
        left_({sums_.left.address + corner_.left, sums_.left.type}, job.left_along_depth),
        right_({sums_.right.address + corner_.right, sums_.right.type}, job.right_along_depth) {}

  HIPKERN_DEVICE void run() {
    tabulate_lines();
    tabulate_terms(0);
    barrier();
    fetch_any(0);
    for (int term = steady_rounds(); term < terms_; term += Depth) general_round(term);
    barrier();
    share_results();
    barrier();
    store_results();
  }

 private:
  HIPKERN_DEVICE u32 rows() const { return smaller<u64>(job_.rows.count - first_row_, Rows); }
  HIPKERN_DEVICE u32 columns() const { return smaller<u64>(job_.columns.count - first_column_, Columns); }
  static HIPKERN_DEVICE u32 lane() { return thread_id() % Unit::kLanes; }
  static HIPKERN_DEVICE u32 wave_row() { return thread_id() / Unit::kLanes / kWavesAcross * kWaveRows; }
  static HIPKERN_DEVICE u32 wave_column() { return thread_id() / Unit::kLanes % kWavesAcross * kWaveColumns; }
  HIPKERN_DEVICE Place corner() const { return job_.batch.locate(batch_, sums_.origin(split_)); }
  HIPKERN_DEVICE Step& step_at(int term) const { return shared_.steps[u32(term) / Depth % 2]; }

  // Lines past the edge repeat the last one, and their results are dropped.
  HIPKERN_DEVICE void tabulate_lines() {
    if (const u32 row = thread_id(); row < Rows) {
      const Place start = {0, 0, corner_.out, corner_.coordinates};
      const Place place = job_.rows.locate(first_row_ + smaller(row, rows() - 1), start);
      shared_.left_offsets.entries[Left::of_line(row)] = left_.in_elements(place.left);
      shared_.coordinates.entries[Left::of_line(row)] = place.coordinates;
      shared_.out_offsets[row] = place.out;
    } else if (const u32 column = row - Rows; column < Columns) {
      const Place place = job_.columns.locate(first_column_ + smaller(column, columns() - 1));
      shared_.right_offsets.entries[Right::of_line(column)] = right_.in_elements(place.right);
      shared_.out_offsets[Rows + column] = place.out;
    }
  }

  HIPKERN_DEVICE void tabulate_terms(int first) {
    if (first % kTabulatedTerms || first >= terms_) return;
    const u32 term = first + thread_id();
    const Place place = sums_.depth.locate(split_ * sums_.split_depth + term);
    shared_.left_offsets.entries[Left::entry_of_term(term)] = left_.in_elements(place.left);
    shared_.coordinates.entries[Left::entry_of_term(term)] = place.coordinates;
    shared_.right_offsets.entries[Right::entry_of_term(term)] = right_.in_elements(place.right);
  }

  HIPKERN_DEVICE void fetch_any(int term) {
    u32 wanted = left_.present(term, terms_);
    if (sums_.image.has_padding()) wanted &= left_.inside(sums_.image, left_.entries(shared_.coordinates, term));
    left_.fetch(left_.entries(shared_.left_offsets, term), wanted);
    right_.fetch(right_.entries(shared_.right_offsets, term), right_.present(term, terms_));
  }

  // A round stages the step at `term`, fetches the next, and multiplies the first while the loads are under way.
  HIPKERN_DEVICE void general_round(int term) {
    stage<kAnySize, kAnySize>(term);
    if (term + Depth < terms_) fetch_any(term + Depth);
    finish_round(term);
  }

  HIPKERN_DEVICE void finish_round(int term) {
    tabulate_terms(term + 2 * Depth);
    barrier();
    multiply(term);
  }

  // The rounds that have no ragged step have versions for the common types. Returns the next round's term.
  HIPKERN_DEVICE int steady_rounds() {
    constexpr int kWidest = sizeof(Staged);
    int term = 0;
    if (sums_.image.has_padding()) {
      steady_rounds<kWidest, kWidest, true>(term);
      if constexpr (kWidest == 4) steady_rounds<2, 2, true>(term);
    } else if constexpr (kWidest == 4) {
      steady_rounds<4, 4, false>(term);
      steady_rounds<2, 2, false>(term);
    } else {
      // Attention multiplies its float64 weights with narrower values.
      steady_rounds<8, 8, false>(term);
      steady_rounds<8, 4, false>(term);
      steady_rounds<8, 2, false>(term);
    }
    return term;
  }

  // It does nothing unless the operands are floats of these sizes.
  template <int LeftSize, int RightSize, bool HasPadding>
  HIPKERN_DEVICE void steady_rounds(int& term) {
    if (!is_float_of_size<LeftSize>(sums_.left.type) || !is_float_of_size<RightSize>(sums_.right.type)) return;
    for (; term + 2 * Depth <= terms_ || term + Depth == terms_; term += Depth) {
      stage<LeftSize, RightSize>(term);
      if (const int next = term + Depth; next < terms_) {
        const auto coordinates = left_.entries(shared_.coordinates, next);
        const auto is_inside = [&](int i) { return !HasPadding || coordinates.is_in(sums_.image, i); };
        left_.template fetch<LeftSize>(left_.entries(shared_.left_offsets, next), is_inside);
        right_.template fetch<RightSize>(right_.entries(shared_.right_offsets, next), [](int) { return true; });
      }
      finish_round(term);
    }
  }

  template <int LeftSize, int RightSize>
  HIPKERN_DEVICE void stage(int term) {
    left_.template stage<LeftSize>(step_at(term).left);
    right_.template stage<RightSize>(step_at(term).right);
  }

  HIPKERN_DEVICE void multiply(int term) {
    const u32 own_term = Unit::term(lane());
    const Staged* const left = step_at(term).left.values + Left::of_term(own_term) + wave_row();
    const Staged* const right = step_at(term).right.values + Right::of_term(own_term) + wave_column();
    const u32 own_row = Left::of_line(Unit::left_row(lane(), 0));
    const u32 own_column = Right::of_line(Unit::right_column(lane(), 0));
    HIPKERN_NO_UNROLL
    for (int first = 0; first < Depth; first += kUnrolled * Unit::kDepth) {
      for_each<kUnrolled>(kUnrolled, [&](int slice) {
        multiply_slice(left + own_row + Left::of_term(first) + Left::of_term(slice * Unit::kDepth),
                       right + own_column + Right::of_term(first) + Right::of_term(slice * Unit::kDepth));
      });
    }
  }

  // Multiplies as many terms as the matrix unit takes at once. The pointers are to this lane's first elements.
  HIPKERN_DEVICE void multiply_slice(const Staged* left, const Staged* right) {
    double lefts[kUnitsDown][Unit::kLefts], rights[kUnitsAcross][Unit::kRights];
    for_each_pair<kUnitsDown, Unit::kLefts>([&](int unit, int i) {
      lefts[unit][i] = left[Left::of_line(unit * Unit::kRows + Unit::left_row(0, i))];
    });
    for_each_pair<kUnitsAcross, Unit::kRights>([&](int unit, int i) {
      rights[unit][i] = right[Right::of_line(unit * Unit::kColumns + Unit::right_column(0, i))];
    });
    for_each_pair<kUnitsDown, kUnitsAcross>([&](int down, int across) {
      Unit::multiply_add(totals_[down][across], lefts[down], rights[across]);
    });
  }

  template <int Outer, int Inner, class Visit>
  static HIPKERN_DEVICE void for_each_pair(Visit visit) {
    for_each<Outer * Inner>(Outer * Inner, [&](int number) { visit(number / Inner, number % Inner); });
  }

  HIPKERN_DEVICE void share_results() {
    const auto share = [&](auto place_of) {
      for_each_pair<kUnitsDown, kUnitsAcross>([&](int down, int across) {
        for_each<Unit::kSums>(Unit::kSums, [&](int i) {
          *place_of(wave_row() + down * Unit::kRows + Unit::sum_row(lane(), i),
                    wave_column() + across * Unit::kColumns + Unit::sum_column(lane(), i)) = totals_[down][across][i];
        });
      });
    };
    if (job_.out_along_rows) return share([&](int row, int column) { return &shared_.by_row[row][column]; });
    share([&](int row, int column) { return &shared_.by_column[column][row]; });
  }

  // A thread stores results of one row and adjacent columns, or the other way round.
  HIPKERN_DEVICE void store_results() const {
    const bool along_rows = job_.out_along_rows;
    const u32 row = along_rows ? thread_id() % Rows : thread_id() / Columns * kResults;
    const u32 column = along_rows ? thread_id() / Rows * kResults : thread_id() % Columns;
    if (row >= rows() || column >= columns()) return;
    const int count = smaller<int>(along_rows ? columns() - column : rows() - row, kResults);
    const double* const results = along_rows ? &shared_.by_row[row][column] : &shared_.by_column[column][row];
    const i64* const offsets = shared_.out_offsets + (along_rows ? Rows + column : row);
    char* const common = sums_.out.address + shared_.out_offsets[along_rows ? row : Rows + column];

    int stored = 0;
    with_common_type(sums_.out.type, [&](ElementType type) {
      stored = store_numbers({common, type}, offsets, results, count);
    });
    HIPKERN_NO_UNROLL
    for (int i = stored; i < count; ++i) {
      double result = results[i];
      if (result != result && sums_.omits_terms()) {
        const Place of_row = job_.rows.locate(first_row_ + row + (along_rows ? 0 : i), corner());
        const Place place = job_.columns.locate(first_column_ + column + (along_rows ? i : 0), of_row);
        result = sum_term_by_term(sums_, place, split_);
      }
      store_one({common, unhoisted(sums_.out.type)}, offsets[i], result);
    }
  }

  // Stores whole runs until one has a NaN, and returns how many results are done.
  static HIPKERN_DEVICE int store_numbers(Operand out, const i64* offsets, const double* results, int count) {
    constexpr int kRun = 8;
    int first = 0;
    HIPKERN_NO_UNROLL
    for (; first + kRun <= count; first += kRun) {
      const auto run = *reinterpret_cast<const Packed<double, kRun>*>(results + first);
      const auto places = *reinterpret_cast<const Packed<i64, kRun>*>(offsets + first);
      bool has_nan = false;
      for_each<kRun>(kRun, [&](int i) {
        store_one(out, places.values[i], run.values[i]);
        has_nan |= run.values[i] != run.values[i];
      });
      if (has_nan) break;
    }
    return first;
  }

  const TiledJob& job_;
  const Sums& sums_;
  Shared& shared_;
  const u64 first_column_, first_row_;
  const u32 split_, batch_;
  const int terms_;
  const Place corner_;
  Left left_;
  Right right_;
  double totals_[kUnitsDown][kUnitsAcross][Unit::kSums] = {};
};

#define TILED_KERNEL(name, resident, ...)                           \
  HIPKERN_RESIDENT_KERNEL(name, kThreads, resident, TiledJob job) { \
    __shared__ Tile<__VA_ARGS__>::Shared shared;                    \
    Tile<__VA_ARGS__>(job, shared).run();                           \
  }

TILED_KERNEL(tile_float_64x64, 3, float, 64, 64, 32)
TILED_KERNEL(tile_float_64x16, 5, float, 64, 16, 16)
TILED_KERNEL(tile_float_32x32, 6, float, 32, 32, 16)
TILED_KERNEL(tile_double_64x64, 3, double, 64, 64, 16)
TILED_KERNEL(tile_double_64x16, 4, double, 64, 16, 16)
TILED_KERNEL(tile_double_32x32, 5, double, 32, 32, 16)
