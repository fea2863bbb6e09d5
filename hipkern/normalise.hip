// Normalises groups of elements, or finds the gradient of that, in one launch. The threads of a group make all passes
// over it in a row, so only the first reads it from memory and the others find it in the cache.
#include <hipkern/expression.h>
#include <hipkern/lanes.h>

using namespace hipkern;

// Going forward the third operand is the bias and the result y. Going backward they are dy and dx. The statistics are
// no operands of the walk within a group.
enum { kX, kScale, kThird, kResult, kArrays, kMean = kArrays, kInverse, kOperands };

enum Pass : u32 { kFindMean = 1, kFindDeviation = 2, kFindGradientMeans = 4, kWrite = 8 };

// pyhip/graph/normalising.py fills this. The statistics are written if `passes` finds the deviation, and read if it
// does not. One without an address is not wanted, or zero.
struct Normalisation {
  Operand operands[kOperands], epsilon;
  double group_size;
  u32 passes, lanes;
};

constexpr int kRun = kFormulaRun<double>;

// A group is one row, so this has one axis.
using Members = Walk<kArrays, kRun>;

// Where a run lies.
struct Place {
  char* address;
  ElementType type;
  i64 stride;
};

HIPKERN_DEVICE Place place_of(const Normalisation& job, const Members& members, const i64* start, u32 run, int k) {
  const i64 offset = start[k] + members.start[k] + run * members.axes[0].step[k];
  return {job.operands[k].address + offset, job.operands[k].type, members.stride[k]};
}

struct Pair {
  double first, second;
};

template <class Term>
HIPKERN_DEVICE double add_up(int count, Term term) {
  double totals[kTotalsOfAFold];
  in_vectors<kTotalsOfAFold>([&](i64 i) { totals[i] = 0; });
  const auto add = [](double a, double b) { return a + b; };
  if constexpr (kOnCpu) {
    fold_vectors(totals, count, 0.0, add, term);
  } else {
    for_each<kRun>(kRun, [&](int i) { totals[0] += i < count ? term(i) : 0; });
  }
  fold_halves<kTotalsOfAFold / 2>(totals, add);
  return totals[0];
}

// What the passes so far have found out about a group.
struct Group {
  double mean, inverse;
  Pair gradient_means;  // Of g, and of g·x̂.
};

// The operands of one run. Going forward the scale multiplies x̂, and the third is the bias. Going backward it
// multiplies the third, which is dy.
#ifdef HIPKERN_CPU
// A core converts a group of one run only once, and the scale and the bias only once for all groups.
template <bool Plain>
class RunOfGroup {
 public:
  struct Values {
    const double *xs, *scales, *thirds;
    double mean, inverse;

    double x(i64 i) const { return xs[i]; }
    double scaled_x_hat(i64 i) const { return standardised(xs[i], mean, inverse) * scales[i]; }
    double bias(i64 i) const { return thirds[i]; }
    double g(i64 i) const { return thirds[i] * scales[i]; }
  };

  template <class PlaceOf>
  Values fetch(PlaceOf place, int count, bool only_x, bool, const Group& group) {
    const auto read = [&](int k) {
      const Place where = place(k);
      return runs_[k].read(where.type, where.address, where.stride, count, larger(count, kCoreVector));
    };
    return {read(kX), only_x ? nullptr : read(kScale), only_x ? nullptr : read(kThird), group.mean, group.inverse};
  }

  double (&room_for_results())[kRun] { return results_; }

 private:
  Numbers<double, kRun> runs_[kResult];
  alignas(64) double results_[kRun];
};
#else
// One copy of the loads serves all operands, and only two runs are held at a time. Going forward the order is x, the
// scale and the bias, and going backward dy, the scale and x.
template <bool Plain>
class RunOfGroup {
 public:
  template <class PlaceOf>
  HIPKERN_DEVICE const RunOfGroup& fetch(PlaceOf place, int count, bool only_x, bool is_backward, const Group& group) {
    const auto each = [](auto visit) { for_each<kRun>(kRun, visit); };
    const auto take_turn = [&](int turn) {
      const bool is_x = only_x || (turn == 2) == is_backward;
      const Place where = turn == 1 ? place(kScale) : is_x ? place(kX) : place(kThird);
      load(known_if<Plain>(where.type), where.address, unhoisted(where.stride), count, last_);
      if (turn == 0 && is_x) each([&](int i) { last_[i] = standardised(last_[i], group.mean, group.inverse); });
      if (turn == 0) each([&](int i) { product_[i] = last_[i]; });
      if (turn == 1) each([&](int i) { product_[i] *= last_[i]; });
    };
    if constexpr (Plain) {
      if (!only_x) take_turn(0), take_turn(1);
      take_turn(2);
    } else {
      HIPKERN_NO_UNROLL
      for (int turn = only_x ? 2 : 0; turn < 3; ++turn) take_turn(turn);
    }
    return *this;
  }

  HIPKERN_DEVICE double x(int i) const { return last_[i]; }
  HIPKERN_DEVICE double scaled_x_hat(int i) const { return product_[i]; }
  HIPKERN_DEVICE double bias(int i) const { return last_[i]; }
  HIPKERN_DEVICE double g(int i) const { return product_[i]; }
  HIPKERN_DEVICE double (&room_for_results())[kRun] { return last_; }

 private:
  double product_[kRun] = {}, last_[kRun] = {};  // Left unset, they would stay in registers from one run to the next.
};
#endif

// Does one pass's work on one run, and returns what that adds to the pass's sums.
template <bool Plain>
HIPKERN_DEVICE Pair visit_run(const Normalisation& job, const Members& members, const i64* start, u32 run, u32 pass,
                              const Group& group, RunOfGroup<Plain>& held) {
  const int count = members.count_at(run);
  const auto place = [&](int k) { return place_of(job, members, start, run, k); };
  const bool is_backward = job.passes & kFindGradientMeans;
  const auto& of = held.fetch(place, count, pass <= kFindDeviation, is_backward, group);
  const double mean = group.mean, inverse = group.inverse;
  const auto x_hat = [&](i64 i) { return standardised(of.x(i), mean, inverse); };

  if (pass == kFindMean) return {add_up(count, [&](i64 i) { return of.x(i); }), 0};
  if (pass == kFindDeviation) {
    // The shortcut mean(x²) − mean² would spare this pass, but it cancels when the mean is large.
    return {add_up(count, [&](i64 i) { return (of.x(i) - mean) * (of.x(i) - mean); }), 0};
  }
  if (pass == kFindGradientMeans) {
    const double of_g = add_up(count, [&](i64 i) { return of.g(i); });
    return {of_g, add_up(count, [&](i64 i) { return of.g(i) * x_hat(i); })};
  }
  const bool is_in_place = lies_as_held<double>(job.operands[kResult].type, members.stride[kResult]);
  auto& room = held.room_for_results();
  double* const results = is_in_place ? reinterpret_cast<double*>(place(kResult).address) : room;
  if (is_backward) {
    const Pair means = group.gradient_means;
    for_each_apart<kRun>(count, [&](int i) {
      results[i] = input_gradient(of.g(i), x_hat(i), inverse, means.first, means.second);
    });
  } else {
    for_each_apart<kRun>(count, [&](int i) { results[i] = of.bias(i) + of.scaled_x_hat(i); });
  }
  const Place result = place(kResult);
  if (!is_in_place) store(known_if<Plain>(result.type), result.address, unhoisted(result.stride), count, room);
  return {0, 0};
}

// Reads or writes the group's statistics.
HIPKERN_DEVICE void move_statistics(const Normalisation& job, const i64* start, bool writes, Group& group) {
  HIPKERN_NO_UNROLL
  for (int turn = 0; turn < 2; ++turn) {
    // An index that is no constant would make the compiler copy `job` to the stack.
    const Operand operand = turn ? Operand(job.operands[kInverse]) : Operand(job.operands[kMean]);
    const i64 offset = turn ? start[kInverse] : start[kMean];
    if (!operand.address) continue;
    if (writes) {
      store_one(operand, offset, turn ? group.inverse : group.mean);
    } else {
      group.inverse = load_one<double>(operand, offset);
      group.mean = turn ? group.mean : group.inverse;
    }
  }
}

// One group on its way through the passes.
template <bool Plain>
class GroupUnderWay {
 public:
  // Threads past the last group have no runs, but take part in the folds.
  HIPKERN_DEVICE void begin(const Normalisation& job, const Walk<kOperands, 1>& groups, const Members& members,
                            u64 wanted) {
    runs_ = wanted < groups.runs ? members.runs : 0;
    groups.locate(smaller(wanted, groups.runs - 1), start_);
    group_ = {};
    if (!(job.passes & kFindDeviation)) move_statistics(job, start_, false, group_);
  }

  HIPKERN_DEVICE void make(u32 pass, const Normalisation& job, const Members& members, u32 lane, bool is_centred) {
    const auto add = [](Pair& into, Pair other) { into = {into.first + other.first, into.second + other.second}; };
    Pair sums = {0, 0};
    HIPKERN_NO_UNROLL
    for (u32 run = lane; run < runs_; run += job.lanes) {
      held_.use([&](auto& operands) { add(sums, visit_run(job, members, start_, run, pass, group_, operands)); });
    }
    if (pass == kWrite) return;
    fold_lanes(sums, job.lanes, 1, add);
    const double mean = sums.first / job.group_size;
    if (pass == kFindMean) group_.mean = mean;
    if (pass == kFindDeviation) group_.inverse = inverse_deviation(mean, load_one<double>(job.epsilon, 0));
    if (pass == kFindGradientMeans) group_.gradient_means = {is_centred ? mean : 0, sums.second / job.group_size};
  }

  HIPKERN_DEVICE void end(const Normalisation& job, u32 lane) {
    if (job.passes & kFindDeviation && runs_ && lane == 0) move_statistics(job, start_, true, group_);
  }

 private:
  u32 runs_;
  i64 start_[kOperands];
  Group group_;
  KeptByCores<RunOfGroup<Plain>> held_;
};

// Each pass waits for the last one's sum and its division. So a core takes several short groups through it at a time.
constexpr u32 kGroupsAtOnce = kOnCpu ? 4 : 1, kShortGroup = 256;

template <bool Plain>
HIPKERN_DEVICE void normalise(const Normalisation& job, const Walk<kOperands, 1>& groups, const Members& members) {
  const u32 lane = thread_id() % job.lanes;
  const bool finds_statistics = job.passes & kFindDeviation;
  const bool is_centred = finds_statistics ? job.passes & kFindMean : job.operands[kMean].address != nullptr;
  const Share share = share_of_block(groups.runs, kStreamThreads / job.lanes);
  const u32 at_once = kOnCpu && job.group_size <= kShortGroup ? kGroupsAtOnce : 1;
  GroupUnderWay<Plain> under_way[kGroupsAtOnce];
  for (u64 first = share.first; first < share.end; first += at_once * share.step) {
    const u32 count = kOnCpu ? smaller<u64>(at_once, share.end - first) : 1;
    for (u32 n = 0; n < count; ++n) under_way[n].begin(job, groups, members, first + n + thread_id() / job.lanes);
    HIPKERN_NO_UNROLL
    for (u32 passes = job.passes; passes; passes &= passes - 1) {
      const u32 pass = passes & -passes;
      for (u32 n = 0; n < count; ++n) under_way[n].make(pass, job, members, lane, is_centred);
      if (pass == kWrite) break;
    }
    for (u32 n = 0; n < count; ++n) under_way[n].end(job, lane);
  }
}

HIPKERN_RESIDENT_KERNEL(normalise_groups, kStreamThreads, 3, Normalisation job, Walk<kOperands, 1> groups,
                        Members members) {
  normalise<false>(job, groups, members);
}

HIPKERN_RESIDENT_KERNEL(normalise_plain_groups, kStreamThreads, 3, Normalisation job, Walk<kOperands, 1> groups,
                        Members members) {
  normalise<true>(job, groups, members);
}

// Adds up dy·x̂ and dy over the groups, which gives the gradients of the scale and the bias. The result is float64, and
// holds one such pair of rows for each of `job.lanes` parts of the groups. A thread takes one run of one part.
HIPKERN_RESIDENT_KERNEL(sum_over_groups, kStreamThreads, 2, Normalisation job, Walk<kOperands, 1> groups,
                        Members members) {
  const Share share = share_of_block(members.runs * job.lanes, kStreamThreads);
  for (u64 task = share.first + (kOnCpu ? 0 : thread_id()); task < share.end; task += share.step) {
    const u32 part = u32(task) / u32(members.runs), run = u32(task) - part * u32(members.runs);
    const int count = members.count_at(run);
    double of_scale[kRun] = {}, of_bias[kRun] = {};
    // A core's part lies in one piece. A GPU's threads stay close together if their parts take turns.
    const u64 each = (groups.runs + job.lanes - 1) / job.lanes, step = kOnCpu ? 1 : job.lanes;
    const u64 end = kOnCpu ? smaller(each * (part + 1), groups.runs) : groups.runs;
    HIPKERN_NO_UNROLL
    for (u64 number = kOnCpu ? each * part : part; number < end; number += step) {
      i64 start[kOperands];
      groups.locate(number, start);
      Group group = {};
      move_statistics(job, start, false, group);
      Numbers<double, kRun> held_x, held_dy;
      const auto fetch = [&](int k, Numbers<double, kRun>& held) {
        const Place place = place_of(job, members, start, run, k);
        if (u64(place.stride) <= sizeof(double) && groups.rank == 1 && number + step < end) {
          prefetch(place.address + groups.axes[0].step[k] * step, count * place.stride);
        }
        return held.read(unhoisted(place.type), place.address, unhoisted(place.stride), count, count);
      };
      const double *const x = fetch(kX, held_x), *const dy = fetch(kThird, held_dy);
      for_each_apart<kRun>(count, [&](int i) {
        of_scale[i] += dy[i] * standardised(x[i], group.mean, group.inverse);
        of_bias[i] += dy[i];
      });
    }
    const i64 row_bytes = i64(job.group_size) * sizeof(double), start[kArrays] = {0, 0, 0, 2 * part * row_bytes};
    const Place sums = place_of(job, members, start, run, kResult);
    store_run<double, kRun>(sums.address, sums.stride, count, [&](int i) { return of_scale[i]; });
    store_run<double, kRun>(sums.address + row_bytes, sums.stride, count, [&](int i) { return of_bias[i]; });
  }
}
