// Folds a formula's results over some axes. The order of the fold depends only on the arguments, so its bits repeat.
#include <hipkern/expression.h>
#include <hipkern/lanes.h>

using namespace hipkern;

enum class Fold : u32 { kAdd, kMul, kMin, kMax };

// The operands of both walks are the inputs, and then the output.
//
// Runs follow the axis that is innermost in memory. If it is reduced, a run holds terms of one result. If it is kept,
// the kernel goes across: a run holds one term for each of several results, and the reduced walk has runs of one.
// Going along, a core still takes a run of results, one after another, since short rows would not pay for finding each.
template <bool Across, class T>
constexpr int kKeptRun = Across ? kFormulaRun<T> : kOnCpu ? 64 : 1;
template <bool Across, class T, int Inputs>
using KeptWalk = Walk<Inputs + 1, kKeptRun<Across, T>>;
template <bool Across, class T, int Inputs>
using ReducedWalk = Walk<Inputs + 1, Across ? 1 : kFormulaRun<T>>;

// pyhip/graph/reducing.py fills this. `splits` blocks share a kept run, each with an output of its own, and `lanes`
// threads of each do.
struct Reduction {
  i64 split_stride;
  double divisor;
  u32 lanes, splits;
  Fold fold;
  u32 lanes_lie_apart;  // In a plain kernel that goes along: neighbouring threads take neighbouring results.
};

// A GPU thread's or a CPU core's sums so far.
template <class T, int Length>
struct Totals {
  T at[Length];
};

// Calls `use(combine)` with a function of two values, so that the switch stays outside the caller's loop.
template <class T, class Use>
HIPKERN_DEVICE void with_fold(Fold fold, Use use) {
  switch (unhoisted(fold)) {
    case Fold::kAdd: return use([](T a, T b) { return a + b; });
    case Fold::kMul: return use([](T a, T b) { return a * b; });
    case Fold::kMin: return use([](T a, T b) { return smaller(a, b); });
    default: return use([](T a, T b) { return larger(a, b); });
  }
}

template <class T>
HIPKERN_DEVICE T neutral(Fold fold) {
  return convert<T>(fold == Fold::kAdd ? 0 : fold == Fold::kMul ? 1 : fold == Fold::kMin ? infinity() : -infinity());
}

// Folds a run of terms into one total or a few, or into one total for each.
template <int Length, class T, int Count>
HIPKERN_DEVICE void fold_in(Fold fold, T (&totals)[Count], const T* given, int count) {
  if constexpr (kOnCpu) {
    with_fold<T>(fold, [&](auto combine) {
      if constexpr (Count < Length) {
        fold_vectors(totals, count, neutral<T>(fold), combine, [&](i64 i) { return given[i]; });
      } else {
        for_each_apart<Length>(count, [&](int i) { totals[i] = combine(totals[i], given[i]); });
      }
    });
  } else {
    T terms[Length];
    for_each<Length>(Length, [&](int i) { terms[i] = given[i]; });
    if (count < Length) for_each<Length>(Length, [&](int i) { terms[i] = i < count ? terms[i] : neutral<T>(fold); });
    with_fold<T>(fold, [&](auto combine) {
      for_each<Length>(Length, [&](int i) { totals[i % Count] = combine(totals[i % Count], terms[i]); });
    });
  }
}

// The formula's results for one run.
template <bool Plain, class T, int Inputs>
HIPKERN_DEVICE const T* terms_at(const Expression<Inputs>& expression, const i64* strides, const i64* offsets,
                                 int count, int readable, Sweep sweep, InputRuns<T, Inputs>& inputs) {
  inputs.template read<Plain>(expression, strides, offsets, count, readable, sweep);
  if (Plain || (kOnCpu && expression.formula == identity_formula)) return inputs.runs[0];
  evaluate<true>(expression, readable, inputs, inputs.room_for_results());
  return inputs.room_for_results();
}

// For a core: folds `rows` short rows, each to one of `totals`, if they join up into one run in every input.
template <bool Plain, class T, int Inputs>
HIPKERN_DEVICE bool fold_joined_rows(const Expression<Inputs>& expression, Fold fold, const i64* between_rows,
                                     const ReducedWalk<false, T, Inputs>& row, const i64* start, int rows, T* totals) {
  const int length = row.full, count = rows * length;
  if (row.runs != 1 || length < kCoreVector || count > kFormulaRun<T>) return false;
  i64 offsets[Inputs];
  for (int k = 0; k < Inputs; ++k) {
    if (between_rows[k] != length * row.stride[k]) return false;
    offsets[k] = start[k] + row.start[k];
  }
  InputRuns<T, Inputs> inputs;
  const T* terms = terms_at<Plain>(expression, row.stride, offsets, count, count, {between_rows, true, true}, inputs);
  const T nothing = neutral<T>(fold);
  with_fold<T>(fold, [&](auto combine) {
    for (int n = 0; n < rows; ++n, terms += length) {
      T own[kTotalsOfAFold];
      in_vectors<kTotalsOfAFold>([&](i64 i) { own[i] = nothing; });
      fold_vectors(own, length, nothing, combine, [&](i64 i) { return terms[i]; });
      fold_halves<kTotalsOfAFold / 2>(own, combine);
      totals[n] = own[0];
    }
  });
  return true;
}

// Folds one lane's runs from `first` to `end` into `totals`. `start` is where the `results` results lie.
template <bool Across, bool Plain, class T, int Inputs, int Count>
HIPKERN_DEVICE void accumulate(const Expression<Inputs>& expression, const Reduction& job,
                               const KeptWalk<Across, T, Inputs>& kept, const ReducedWalk<Across, T, Inputs>& reduced,
                               const i64* start, int results, u64 first, u64 end, T (&totals)[Count]) {
  const T nothing = neutral<T>(job.fold);
  if constexpr (kOnCpu && !Across) {
    in_vectors<Count>([&](i64 i) { totals[i] = nothing; });
  } else {
    for_each<Count>(kOnCpu ? results : Count, [&](int i) { totals[i] = nothing; });
  }
  i64 steps[Inputs];
  HIPKERN_UNROLL
  for (int k = 0; k < Inputs; ++k) steps[k] = reduced.innermost().step[k] * job.lanes;
  InputRuns<T, Inputs> inputs;
  const auto add_run = [&](const i64* offsets, int length, bool is_first, bool is_last) {
    const int count = Across ? results : length, readable = Across || count > kCoreVector ? count : kCoreVector;
    const i64* const strides = Across ? kept.stride : reduced.stride;
    const T* terms = terms_at<Plain>(expression, strides, offsets, count, readable, {steps, is_first, is_last}, inputs);
    fold_in<kFormulaRun<T>>(job.fold, totals, terms, count);
  };
  sweep_runs(reduced, start, first, end, kOnCpu ? 1 : job.lanes, add_run);
  if constexpr (!Across && Count > 1) {
    with_fold<T>(job.fold, [&](auto combine) { fold_halves<Count / 2>(totals, combine); });
  }
}

// A `Plain` kernel has no formula either.
template <bool Across, bool Plain, class T, int Inputs>
HIPKERN_DEVICE void reduce_elements(Operand output, const Expression<Inputs>& expression, const Reduction& job,
                                    const KeptWalk<Across, T, Inputs>& kept,
                                    const ReducedWalk<Across, T, Inputs>& reduced) {
  constexpr int kCount = kKeptRun<Across, T>;
  // Neighbouring threads take neighbouring memory, whichever walk has it.
  const bool lanes_lie_apart = Across || (Plain && job.lanes_lie_apart);
  const u32 runs_per_block = kStreamThreads / job.lanes;
  const u32 lane = lanes_lie_apart ? thread_id() / runs_per_block : thread_id() % job.lanes;
  const u32 place = lanes_lie_apart ? thread_id() % runs_per_block : thread_id() / job.lanes;
  const u64 groups = (kept.runs + runs_per_block - 1) / runs_per_block;

  const Share tasks = share_of_block(groups * job.splits);
  for (u64 task = tasks.first; task < tasks.end; task += tasks.step) {
    const u64 split = task / groups, run = (task - split * groups) * runs_per_block + place;
    Totals<T, kCount> totals;
    i64 start[Inputs + 1] = {};
    const int results = run < kept.runs ? kept.count_at(kept.locate(run, start)) : 0;
    const u64 share = (reduced.runs + job.splits - 1) / job.splits, first = share * split + lane;
    const u64 end = results ? smaller(share * (split + 1), reduced.runs) : 0;
    if constexpr (Across || !kOnCpu) {
      accumulate<Across, Plain>(expression, job, kept, reduced, start, results, first, end, totals.at);
    } else if (!fold_joined_rows<Plain>(expression, job.fold, kept.stride, reduced, start, results, totals.at)) {
      for (int n = 0; n < results; ++n) {
        T own[kTotalsOfAFold];
        accumulate<Across, Plain>(expression, job, kept, reduced, start, 1, first, end, own);
        totals.at[n] = own[0];
        for (int k = 0; k < Inputs; ++k) start[k] += kept.stride[k];
      }
    }
    const u32 spacing = lanes_lie_apart ? runs_per_block : 1;
    fold_lanes(totals, job.lanes, spacing, [&](Totals<T, kCount>& into, Totals<T, kCount> other) {
      fold_in<kCount>(job.fold, into.at, other.at, kCount);
    });
    if (lane == 0 && results) {
      if constexpr (kIsReal<T>) {
        if (job.divisor != 1) for_each<kCount>(kOnCpu ? results : kCount, [&](int i) { totals.at[i] /= job.divisor; });
      }
      char* address = output.address + start[Inputs] + split * job.split_stride;
      store(unhoisted(output.type), address, unhoisted(kept.stride[Inputs]), results, totals.at);
    }
  }
}

#define REDUCE_KERNEL(name, across, plain, T, inputs, resident)                                                   \
  HIPKERN_RESIDENT_KERNEL(name, kStreamThreads, resident, Operand output, Expression<inputs> expression,          \
                          Reduction job, KeptWalk<across, T, inputs> kept, ReducedWalk<across, T, inputs> reduced) { \
    reduce_elements<across, plain, T>(output, expression, job, kept, reduced);                                    \
  }
#define REDUCE_KERNELS(kind, plain, T, inputs, resident_along, resident_across)          \
  REDUCE_KERNEL(reduce_along_##kind##_##inputs, false, plain, T, inputs, resident_along) \
  REDUCE_KERNEL(reduce_across_##kind##_##inputs, true, plain, T, inputs, resident_across)

REDUCE_KERNELS(plain, true, double, 1, 4, 4)
REDUCE_KERNELS(real, false, double, 1, 4, 3)
REDUCE_KERNELS(real, false, double, 2, 3, 2)
REDUCE_KERNELS(real, false, double, 5, 2, 2)
REDUCE_KERNELS(exact, false, Integer, 1, 4, 4)
