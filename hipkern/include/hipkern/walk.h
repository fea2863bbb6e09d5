// Visits the elements of strided arrays, in runs. Kernels are written once, against runs, and the host decides how
// those lie: see pyhip/runtime/cuts.py.
#pragma once

#include <hipkern/run.h>

namespace hipkern {

constexpr int kMaxRank = 8;

// pyhip/runtime/walk.py fills this, and learns `Length`, the most elements of a run, from the kernel's signature.
//
// One axis of the arrays is cut into runs, and then counts those. Strides of arrays count bytes. An operand may also
// be a plain number that changes along the axes, such as an element's position in C order.
template <int Operands, int Length>
struct Walk {
  struct Axis {
    u64 extent, reciprocal, shift;
    i64 step[Operands];

    // A GPU has no instruction that divides.
    HIPKERN_DEVICE u64 quotient(u64 number) const { return high_product(2 * number, reciprocal) >> u32(shift); }
  };

  u64 runs;
  u64 full_runs;  // On the cut axis, this many runs have `full` elements, and those after them `rest`.
  int full, rest;
  u32 rank, cut;
  i64 start[Operands];
  i64 stride[Operands];  // Within a run.
  Axis axes[kMaxRank];   // The outermost comes first.

  HIPKERN_DEVICE const Axis& innermost() const { return axes[rank - 1]; }

  HIPKERN_DEVICE int count_at(u64 place) const { return Length == 1 ? 1 : place < full_runs ? full : rest; }

  // Finds where a run starts in each operand, and returns its place on the cut axis.
  HIPKERN_DEVICE u64 locate(u64 run, i64 (&offsets)[Operands]) const {
    u64 place = 0;
    HIPKERN_UNROLL
    for (int k = 0; k < Operands; ++k) offsets[k] = start[k];
    // Unrolled, this loop would keep every axis in registers, even where the rank is 1.
    HIPKERN_NO_UNROLL
    for (u32 axis = rank - 1; axis; --axis) {
      const u64 outer = axes[axis].quotient(run), index = run - outer * axes[axis].extent;
      HIPKERN_UNROLL
      for (int k = 0; k < Operands; ++k) offsets[k] += index * axes[axis].step[k];
      if (axis == cut) place = index;
      run = outer;
    }
    HIPKERN_UNROLL
    for (int k = 0; k < Operands; ++k) offsets[k] += run * axes[0].step[k];
    return cut ? place : run;
  }
};

// Which of `total` tasks fall to this block, if it does `width` at a time.
struct Share {
  u64 first, end, step;
};

HIPKERN_DEVICE Share share_of_block(u64 total, u32 width = 1) {
  if constexpr (kOnCpu) {
    const u64 share = (total + block_count() - 1) / block_count(), first = share * block_id();
    return {first, first + share < total ? first + share : total, 1};
  } else {
    return {u64(block_id()) * width, total, u64(block_count()) * width};
  }
}

// Calls `visit(offsets, count)` for each of this thread's runs, where `offsets[k]` is where the run starts in
// operand `k`, and `count` is at most `Length`. The kernel's block size must be kStreamThreads.
template <int Operands, int Length, class Visit>
HIPKERN_DEVICE void for_each_run(const Walk<Operands, Length>& walk, Visit visit) {
  const Share share = share_of_block(walk.runs, kStreamThreads);
  for (u64 run = share.first + (kOnCpu ? 0 : thread_id()); run < share.end; run += share.step) {
    i64 offsets[Operands];
    const int count = walk.count_at(walk.locate(run, offsets));
    visit(offsets, count);
  }
}

// Calls `visit(offsets, count, is_first, is_last)` for every `lanes`th run from `first` to `end`, of a walk whose cut
// axis is the innermost. Along that axis it sweeps from run to run without finding each, and tells where a sweep starts
// and ends. `base` is added to the offsets.
template <int Operands, int Length, class Visit>
HIPKERN_DEVICE void sweep_runs(const Walk<Operands, Length>& walk, const i64* base, u64 first, u64 end, u32 lanes,
                               Visit visit) {
  const auto& row = walk.innermost();
  for (u64 run = first; run < end;) {
    i64 offsets[Operands];
    u64 place = walk.locate(run, offsets);
    HIPKERN_UNROLL
    for (int k = 0; k < Operands; ++k) offsets[k] += base[k];
    const u64 stop = place + (end - run) < row.extent ? place + (end - run) : row.extent;
    HIPKERN_NO_UNROLL
    for (bool is_first = true; place < stop; is_first = false, place += lanes, run += lanes) {
      visit(offsets, walk.count_at(place), is_first, place + lanes >= stop);
      HIPKERN_UNROLL
      for (int k = 0; k < Operands; ++k) offsets[k] += row.step[k] * lanes;
    }
  }
}

}  // namespace hipkern
