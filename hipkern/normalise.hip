// Normalises groups of elements, or finds the gradient of that, in one launch. The threads of a group make all passes
// over it in a row, so only the first reads it from memory and the others find it in the cache.
#include <hipkern/formulas.h>
#include <hipkern/lanes.h>

using namespace hipkern;

// The operands of both walks. Going forward the third is the bias and the result y. Going backward they are dy and dx.
enum { kX, kScale, kThird, kResult, kMean, kInverse, kOperands };

enum Pass : u32 { kFindMean = 1, kFindDeviation = 2, kFindGradientMeans = 4, kWrite = 8 };

// pyhip/graph/normalising.py fills this. The statistics are written if `passes` finds the deviation, and read if it
// does not. One without an address is not wanted, or zero.
struct Normalisation {
  Operand operands[kOperands], epsilon;
  double group_size;
  u32 passes, lanes;
};

constexpr int kRun = kFormulaRun<double>;

struct Pair {
  double first, second;
};

template <class Term>
HIPKERN_DEVICE double add_up(int count, Term term) {
  double sum = 0;
  if constexpr (kOnCpu) {
    // A CPU vectorises a sum only if it has many totals.
    constexpr int kTotals = 16;
    double totals[kTotals] = {};
    int done = 0;
    for (; done + kTotals <= count; done += kTotals) {
      for (int i = 0; i < kTotals; ++i) totals[i] += term(done + i);
    }
    for (; done < count; ++done) sum += term(done);
    for (int i = 0; i < kTotals / 2; ++i) totals[i] += totals[i + kTotals / 2];
    for (int i = 0; i < kTotals / 4; ++i) totals[i] += totals[i + kTotals / 4];
    sum += (totals[0] + totals[2]) + (totals[1] + totals[3]);
  } else {
    for_each<kRun>(kRun, [&](int i) { sum += i < count ? term(i) : 0; });
  }
  return sum;
}

// What the passes so far have found out about a group.
struct Group {
  double mean, inverse;
  Pair gradient_means;  // Of g, and of g·x̂.
};

// Does one pass's work on one run, and returns what that adds to the pass's sums.
HIPKERN_DEVICE Pair visit_run(const Normalisation& job, u32 pass, const Group& group, const i64* offsets,
                              const i64* strides, int count) {
  const auto read = [&](int k, double (&values)[kRun]) {
    const Operand& operand = job.operands[k];
    load(unhoisted(operand.type), operand.address + offsets[k], unhoisted(strides[k]), count, values);
  };
  double x[kRun], scale[kRun], third[kRun];
  read(kX, x);
  if (pass == kFindMean) return {add_up(count, [&](int i) { return x[i]; }), 0};
  // The shortcut mean(x²) − mean² would spare this pass, but it cancels when the mean is large.
  if (pass == kFindDeviation) return {add_up(count, [&](int i) { return (x[i] - group.mean) * (x[i] - group.mean); }), 0};

  read(kScale, scale);
  read(kThird, third);
  const auto each = [&](auto visit) { for_each<kRun>(kOnCpu ? count : kRun, visit); };
  each([&](int i) { x[i] = standardised(x[i], group.mean, group.inverse); });
  if (job.passes & kFindGradientMeans) {
    const auto g = [&](int i) { return third[i] * scale[i]; };
    if (pass == kFindGradientMeans) return {add_up(count, g), add_up(count, [&](int i) { return g(i) * x[i]; })};
    const Pair means = group.gradient_means;
    each([&](int i) { x[i] = input_gradient(g(i), x[i], group.inverse, means.first, means.second); });
  } else {
    each([&](int i) { x[i] = normalised(x[i], scale[i], third[i]); });
  }
  const Operand& result = job.operands[kResult];
  store(unhoisted(result.type), result.address + offsets[kResult], unhoisted(strides[kResult]), count, x);
  return {0, 0};
}

// Reads or writes the group's statistics.
HIPKERN_DEVICE void move_statistics(const Normalisation& job, const i64* start, bool writes, Group& group) {
  HIPKERN_NO_UNROLL
  for (int k = kMean; k <= kInverse; ++k) {
    if (!job.operands[k].address) continue;
    const i64 offset = k == kMean ? start[kMean] : start[kInverse];
    if (writes) {
      store_one(job.operands[k], offset, k == kMean ? group.mean : group.inverse);
    } else {
      const double value = load_one<double>(job.operands[k], offset);
      group.mean = k == kMean ? value : group.mean;
      group.inverse = value;
    }
  }
}

HIPKERN_RESIDENT_KERNEL(normalise_groups, kStreamThreads, 3, Normalisation job, Walk<kOperands, 1> groups,
                        Walk<kOperands, kRun> members) {
  const u32 lane = thread_id() % job.lanes;
  const bool finds_statistics = job.passes & kFindDeviation;
  const bool is_centred = finds_statistics ? job.passes & kFindMean : job.operands[kMean].address != nullptr;
  const double epsilon = finds_statistics ? load_one<double>(job.epsilon, 0) : 0;
  const Share share = share_of_block(groups.runs, kStreamThreads / job.lanes);
  for (u64 first = share.first; first < share.end; first += share.step) {
    // Threads past the last group have no runs, but take part in the folds.
    const u64 wanted = first + thread_id() / job.lanes, runs = wanted < groups.runs ? members.runs : 0;
    i64 start[kOperands];
    groups.locate(smaller(wanted, groups.runs - 1), start);
    Group group = {};
    if (!finds_statistics) move_statistics(job, start, false, group);

    HIPKERN_NO_UNROLL
    for (u32 passes = job.passes; passes; passes &= passes - 1) {
      const u32 pass = passes & -passes;
      const auto add = [](Pair& into, Pair other) { into = {into.first + other.first, into.second + other.second}; };
      Pair sums = {0, 0};
      sweep_runs(members, start, lane, runs, job.lanes, [&](const i64* offsets, int count, bool, bool) {
        add(sums, visit_run(job, pass, group, offsets, members.stride, count));
      });
      if (pass == kWrite) break;
      fold_lanes(sums, job.lanes, 1, add);
      const double mean = sums.first / job.group_size;
      if (pass == kFindMean) group.mean = mean;
      if (pass == kFindDeviation) group.inverse = inverse_deviation(mean, epsilon);
      if (pass == kFindGradientMeans) group.gradient_means = {is_centred ? mean : 0, sums.second / job.group_size};
    }
    if (finds_statistics && runs && lane == 0) move_statistics(job, start, true, group);
  }
}
