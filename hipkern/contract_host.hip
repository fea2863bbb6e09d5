// Contraction on the host's cores. It is not built for GPUs.
//
// A task is one tile of the output and one split of the depth. It goes through the depth in steps: both operands are
// packed into float64 panels straight from where they lie, and their product is added to the tile's totals.
// No sum depends on the size of the tile, so the host can fit that to the number of cores.
#include <hipkern/host/products.h>

using namespace hipkern;
using namespace hipkern::host;

enum class Form : u32 { kOuter, kPaired, kInner };  // See Products.

// Lanes are lines of the first operand, which may be the left or the right, and columns are lines of the second.
// If the form is paired, lanes are lines of both, and there is one column.
struct HostJob {
  Sums sums;
  Index batch, lanes, columns;
  Reading first, second;
  u64 adjacent_batches;  // So many share cache lines, and so they take turns at each tile.
  u64 tasks;
  u32 tile_lanes, tile_columns, step_terms, first_is_left;
  Form form;
  u32 max_vector_bits;
};

// pyhip/graph/contraction/host.py keeps tiles and steps within these sizes.
struct Workspace {
  Table lanes, columns, terms;
  alignas(64) double first[3 << 14], second[3 << 14], totals[5 << 14];
};

template <class Unit>
class Worker {
  static constexpr int kWidth = Unit::kWidth;

 public:
  Worker(const HostJob& job, Workspace& space)
      : job_(job),
        sums_(job.sums),
        space_(space),
        first_(sums_, job.first_is_left, job.first),
        second_(sums_, !job.first_is_left, job.second) {
    for (Table* table : {&space.lanes, &space.columns, &space.terms}) table->forget();
  }

  void run(u64 task) {
    const auto take = [&](u64 total, u64 size) {
      const u64 parts = (total + size - 1) / size, part = task % parts;
      task /= parts;
      return part;
    };
    const u64 adjacent = take(job_.adjacent_batches, 1);
    const u64 column = take(job_.columns.count, job_.tile_columns) * job_.tile_columns;
    const u64 lane = take(job_.lanes.count, job_.tile_lanes) * job_.tile_lanes;
    const u64 split = take(sums_.depth.count, sums_.split_depth);
    const int lanes = smaller<u64>(job_.lanes.count - lane, job_.tile_lanes);
    const int columns = smaller<u64>(job_.columns.count - column, job_.tile_columns);
    Place corner = job_.batch.locate(task * job_.adjacent_batches + adjacent, sums_.origin(split));
    corner = space_.lanes.cover<Unit>(sums_, job_.lanes, lane, lanes, corner);
    corner = space_.columns.cover<Unit>(sums_, job_.columns, column, columns, corner);

    Totals totals = {space_.totals, (lanes + 7) / 16 * 16 + 8, lanes, columns, false};
    for (u64 term = split * sums_.split_depth, end = sums_.split_end(split); term < end; term += job_.step_terms) {
      const int terms = smaller<u64>(end - term, job_.step_terms);
      add_step(space_.terms.cover<Unit>(sums_, sums_.depth, term, terms, corner), totals);
      totals.are_started = true;
    }
    Unit::run([&] {
      for (int i = 0; i < columns; ++i) finish_column(moved(corner, space_.columns, i), split, totals.at(0, i));
    });
  }

 private:
  static Place moved(Place place, const Table& table, int i) {
    place.advance({table.left.bytes[i], table.right.bytes[i], table.out.bytes[i], table.coordinates[i]});
    return place;
  }

  void add_step(const Place& corner, const Totals& totals) const {
    const int terms = space_.terms.count;
    const auto panel = [=](double* values, bool by_line) {
      return by_line ? Panel<Unit>::by_line(values, terms) : Panel<Unit>::by_term(values, terms);
    };
    const bool is_paired = job_.form == Form::kPaired;
    const auto first = panel(space_.first, job_.form == Form::kInner);
    const auto second = panel(space_.second, !is_paired && second_.along_depth());
    second_.pack(is_paired ? space_.lanes : space_.columns, space_.terms, corner, second);
    first_.pack(space_.lanes, space_.terms, corner, first);
    const Products<Unit> products(first, second, terms, totals);
    if (job_.form == Form::kOuter) return products.add_outer();
    if (is_paired) return products.add_paired();
    Unit::run([&] { products.add_inner(); });
  }

  void finish_column(const Place& start, u64 split, double* totals) const {
    const int lanes = space_.lanes.count;
    if (sums_.omits_terms()) {
      u64 nans = 0;
      for (int i = 0; i < lanes; ++i) nans += totals[i] != totals[i];
      for (int i = 0; nans && i < lanes; ++i) {
        if (totals[i] != totals[i]) totals[i] = sum_term_by_term(sums_, moved(start, space_.lanes, i), split);
      }
    }
    u64 codes[kMaxEntries];
    encode(sums_.out.type, lanes, *reinterpret_cast<const double(*)[kMaxEntries]>(totals), codes);
    char* const address = sums_.out.address + start.out;
    const u32 size = sums_.out.type.bytes();
    if (size == 8) return scatter<u64>(address, codes);
    if (size == 4) return scatter<u32>(address, codes);
    if (size == 2) return scatter<u16>(address, codes);
    scatter<u8>(address, codes);
  }

  template <class Code>
  void scatter(char* address, const u64* codes) const {
    const Offsets& offsets = space_.lanes.out;
    for (int first = 0, lanes = space_.lanes.count; first < lanes; first += kWidth) {
      if (offsets.is_dense[first] && first + kWidth <= lanes) {
        const auto wide = read<Vector<u64, kWidth>>(codes + first);
        write(address + offsets.bytes[first], __builtin_convertvector(wide, Vector<Code, kWidth>));
      } else {
        for (int i = first; i < smaller(first + kWidth, lanes); ++i) write(address + offsets.bytes[i], Code(codes[i]));
      }
    }
  }

  const HostJob& job_;
  const Sums& sums_;
  Workspace& space_;
  const Packer<Unit> first_, second_;
};

// Out of line, or the entry point would hold a copy of all this for each of its own vector widths.
__attribute__((noinline)) static void run_share(const HostJob& job, Workspace& space) {
  with_widest_unit(job.max_vector_bits, [&](auto unit) {
    Worker<decltype(unit)> worker(job, space);
    const Share share = share_of_block(job.tasks);
    for (u64 task = share.first; task < share.end; ++task) worker.run(task);
  });
}

HIPKERN_KERNEL(contract_host, 1, HostJob job) {
  __shared__ Workspace space;
  run_share(job, space);
}
