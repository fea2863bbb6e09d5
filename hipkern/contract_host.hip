// Contraction on the host's cores. It is not built for GPUs.
//
// A task is one tile of the output and one split of the depth. It goes through the depth in steps: each operand is
// packed into a float64 panel, unless it can serve as one, and their product is added to the tile's totals.
// No sum depends on the size of the tile, so that can be fitted to the number of cores.
#include <hipkern/host/packing.h>
#include <hipkern/host/products.h>
#include <hipkern/host/storing.h>

using namespace hipkern;
using namespace hipkern::host;

enum class Form : u32 { kOuter, kPaired, kInner };  // See Products.

// Lanes are lines of the first operand, which may be the left or the right, and columns are lines of the second.
// If the form is paired, lanes are lines of both, and there is one column.
struct HostJob {
  Sums sums;
  Index lanes, columns, batch;
  Reading first, second;
  u64 adjacent_batches;  // So many share cache lines, and take turns at each tile.
  u32 tile_lanes, tile_columns, step_terms;
  Form form;
  // A thin tile multiplies too briefly to hide a Prefetcher, or to repay the copy of any float64 matrix.
  u32 is_thin;
  u32 max_vector_bits;
};

// pyhip/graph/contraction/host_cuts.py keeps tiles and steps within these sizes.
struct Workspace {
  Table lanes, columns, terms;
  alignas(64) double strip[1 << 12], panel[3 << 14], totals[5 << 14];
  double margin[2 * kCoreVector];  // Storing a column reads whole vectors.
};

template <class Unit>
class Worker {
 public:
  Worker(const HostJob& job, Workspace& space)
      : job_(job), sums_(job.sums), space_(space), first_(sums_, job.first), second_(sums_, job.second) {
    for (Table* table : {&space.lanes, &space.columns, &space.terms}) table->forget();
  }

  void run(const Share& share) {
    Task task = locate(share.first);
    for (u64 number = share.first + 1; number <= share.end; ++number) {
      const Task next = number < share.end ? locate(number) : task;
      run(task, next);
      task = next;
    }
  }

 private:
  static constexpr int kStripElements = 3072;  // They stay in the first-level cache.

  struct Task {
    u64 lane, column, split;
    Place corner;
  };

  Task locate(u64 number) const {
    const auto take = [&](u64 total, u64 size) {
      if (total <= size) return u64(0);
      const u64 parts = (total + size - 1) / size, part = number % parts;
      number /= parts;
      return part;
    };
    const u64 adjacent = take(job_.adjacent_batches, 1);
    const u64 column = take(job_.columns.count, job_.tile_columns) * job_.tile_columns;
    const u64 lane = take(job_.lanes.count, job_.tile_lanes) * job_.tile_lanes;
    const u64 split = take(sums_.depth.count, sums_.split_depth);
    const Place batch = job_.batch.locate(number * job_.adjacent_batches + adjacent, sums_.origin(split));
    return {lane, column, split, job_.columns.locate(column, job_.lanes.locate(lane, batch))};
  }

  void run(const Task& task, const Task& next) {
    const int lanes = smaller<u64>(job_.lanes.count - task.lane, job_.tile_lanes);
    const int columns = smaller<u64>(job_.columns.count - task.column, job_.tile_columns);
    space_.lanes.cover<Unit>(sums_, job_.lanes, task.lane, lanes);
    space_.columns.cover<Unit>(sums_, job_.columns, task.column, columns);

    Totals totals = {space_.totals, pitch_for(lanes), lanes, columns, false};
    const u64 end = sums_.split_end(task.split);
    for (u64 term = task.split * sums_.split_depth; term < end; term += job_.step_terms) {
      space_.terms.cover<Unit>(sums_, sums_.depth, term, smaller<u64>(end - term, job_.step_terms));
      const bool is_last = term + job_.step_terms >= end;
      const Place coming = is_last ? sums_.depth.locate(next.split * sums_.split_depth, next.corner)
                                   : sums_.depth.locate(term + job_.step_terms, task.corner);
      add_step({space_.terms, sums_.depth.locate(term, task.corner), coming}, is_last, totals);
      totals.are_started = true;
    }
    Unit::run([&] { store_tile<Unit>(sums_, space_.lanes, space_.columns, task.corner, task.split, totals); });
  }

  // One operand is packed whole. The one with more lines comes in strips, each of which is used up at once.
  void add_step(Step step, bool is_last, const Totals& totals) const {
    const Stretch lanes = Stretch::all(space_.lanes), columns = Stretch::all(space_.columns);
    Prefetcher prefetcher(totals.lanes * totals.columns);
    if (!job_.is_thin) {
      if (is_last) prefetcher.add({sums_.out.address + step.corner.out, &lanes.table.out, &columns.table.out});
      first_.announce(lanes, step, prefetcher);
      second_.announce(columns, step, prefetcher);
      step.coming = step.corner;  // Packing has nothing left to prefetch.
    }

    const int terms = step.terms.count;
    const bool is_paired = job_.form == Form::kPaired, streams_first = lanes.end >= columns.end;
    const auto panel_of = [&](const Source& source, const Stretch& lines, double* room, bool by_line) {
      const auto panel = by_line ? Panel<Unit>::by_line(room, terms) : Panel<Unit>::by_term(room, terms);
      return source.borrow_or_pack(lines, step, panel, job_.is_thin);
    };
    const bool first_by_line = job_.form == Form::kInner, second_by_line = !is_paired && job_.second.along_depth;
    Panel<Unit> first, second;
    if (!streams_first) first = panel_of(first_, lanes, space_.panel, first_by_line);
    if (streams_first && !is_paired) second = panel_of(second_, columns, space_.panel, second_by_line);

    const int grain = job_.form == Form::kInner ? Unit::kWidth : Panel<Unit>::kSliver;
    const int strip_lines = larger(kStripElements / pitch_for(terms) / grain, 1) * grain;
    const Stretch& streamed = streams_first ? lanes : columns;
    for (int line = 0; line < streamed.end; line += strip_lines) {
      const Stretch strip = streamed.part(line, strip_lines);
      if (streams_first) first = panel_of(first_, strip, space_.strip, first_by_line);
      if (!streams_first) second = panel_of(second_, strip, space_.strip, second_by_line);
      if (is_paired) second = panel_of(second_, strip, space_.panel, second_by_line);
      const Totals part = streams_first ? totals.of_lanes(line, strip.end) : totals.of_columns(line, strip.end);
      const Products<Unit> products(first, second, terms, part);
      if (job_.form == Form::kOuter) {
        products.add_outer(prefetcher);
      } else {
        Unit::run([&] { is_paired ? products.add_paired() : products.add_inner(); });
      }
    }
  }

  const HostJob& job_;
  const Sums& sums_;
  Workspace& space_;
  const Source first_, second_;
};

// In a job that fills the machine, each core starts on a few neighbouring blocks. The first get long runs of tasks, in
// which each prefetches for the next, and the last even out the load. No block goes without a task.
inline Share shrinking_share(u64 first_task, u64 end_task) {
  constexpr u32 kOfACore = 8;  // As in pyhip/graph/contraction/host_cuts.py.
  const u64 spare = end_task - first_task - block_count();
  const auto start = [&](u32 block) {
    const u32 later = block_count() - block, of_this_core = later % kOfACore;
    const double weight = later - of_this_core + double(of_this_core * of_this_core) / kOfACore;
    return block ? end_task - later - u64(spare * (weight / block_count())) : first_task;
  };
  return {start(block_id()), start(block_id() + 1), 1};
}

// Out of line, or the entry point would hold a copy of it for each of its own vector widths.
__attribute__((noinline)) static void run_block(const HostJob& job, Workspace& space, const Share& share) {
  with_widest_unit(job.max_vector_bits, [&](auto unit) { Worker<decltype(unit)>(job, space).run(share); });
}

HIPKERN_KERNEL(contract_host, 1, HostJob job, u64 first_task, u64 end_task) {
  __shared__ Workspace space;
  run_block(job, space, shrinking_share(first_task, end_task));
}
