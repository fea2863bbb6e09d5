// Pooling and its gradient. A thread gathers the results at one place in a run of channels, which share the work of
// finding the window. There are no atomics, so the bits repeat.
#include <hipkern/expression.h>

using namespace hipkern;

constexpr int kAxes = 3;  // An image with fewer has leading axes of size 1.

enum class Pool : u32 { kMaxSkippingPadding, kMaxWithZeroPadding, kMeanInside, kMeanWithPadding };

// The first operands of the walk, which runs over the results. The source is x going forward, and dy going backward.
// The others are plain numbers: the first channel of a run, and the place in the image. Going forward, the outputs of
// a row can stand in for channels, if the padding cuts none of their windows short along that row.
enum { kTarget, kSource, kIndex, kChannel, kPlace, kOperands = kPlace + kAxes };

// pyhip/graph/windows.py fills this.
struct Window {
  Operand operands[kChannel];
  i64 image[kAxes], pooled[kAxes], size[kAxes], stride[kAxes], padding[kAxes];
  i64 source_stride[kAxes], index_stride[kAxes];
  i64 channel_stride[kChannel], channels;
  i64 position_stride;  // How far apart in the image the taps of neighbouring channels lie.
  double empty_maximum;
  Pool pool;
  u32 run;  // The channels of a run, at most kRun.
};

constexpr int kRun = kOnCpu ? 64 : 4;

#ifdef HIPKERN_CPU
using Flag = i64;  // As wide as a double, so that vectors of the two line up.
#else
using Flag = bool;
#endif

// The results that a thread works on, and its way to each operand.
struct Results {
  const Window& window;
  i64 at[kOperands];
  int count;

  HIPKERN_DEVICE const i64* place() const { return at + kPlace; }

  template <class T>
  HIPKERN_DEVICE void read(int k, i64 offset, T (&values)[kRun]) const {
    const char* address = window.operands[k].address + at[k] + offset;
    load(unhoisted(window.operands[k].type), address, unhoisted(window.channel_stride[k]), count, values);
  }

  template <class T>
  HIPKERN_DEVICE void write(int k, const T (&values)[kRun]) const {
    char* address = window.operands[k].address + at[k];
    store(unhoisted(window.operands[k].type), address, unhoisted(window.channel_stride[k]), count, values);
  }

  template <class Visit>
  HIPKERN_DEVICE void each(Visit visit) const {
    for_each<kRun>(kOnCpu ? count : kRun, visit);
  }
};

HIPKERN_DEVICE Results results_at(const Window& window, const i64* offsets) {
  Results results = {window};
  HIPKERN_UNROLL
  for (int k = 0; k < kOperands; ++k) results.at[k] = offsets[k];
  results.count = smaller<i64>(window.channels - results.at[kChannel], window.run);
  return results;
}

struct Box {
  i64 first[kAxes], end[kAxes];

  HIPKERN_DEVICE double volume() const {
    double product = 1;
    HIPKERN_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) product *= larger<i64>(end[axis] - first[axis], 0);
    return product;
  }

  // Calls `visit(point)` in row-major order.
  template <class Visit>
  HIPKERN_DEVICE void for_points(Visit visit) const {
    i64 point[kAxes];
    for (point[0] = first[0]; point[0] < end[0]; ++point[0]) {
      for (point[1] = first[1]; point[1] < end[1]; ++point[1]) {
        for (point[2] = first[2]; point[2] < end[2]; ++point[2]) visit(point);
      }
    }
  }
};

HIPKERN_DEVICE i64 dot(const i64* point, const i64* strides) {
  return point[0] * strides[0] + point[1] * strides[1] + point[2] * strides[2];
}

HIPKERN_DEVICE i64 row_major(const i64* point, const i64* sizes) {
  return (point[0] * sizes[1] + point[1]) * sizes[2] + point[2];
}

// The taps of the window at `output` that lie inside the image.
HIPKERN_DEVICE Box taps_inside(const Window& window, const i64* output) {
  Box box;
  HIPKERN_UNROLL
  for (int axis = 0; axis < kAxes; ++axis) {
    const i64 start = output[axis] * window.stride[axis] - window.padding[axis];
    box.first[axis] = larger<i64>(start, 0);
    box.end[axis] = smaller(start + window.size[axis], window.image[axis]);
  }
  return box;
}

// The outputs whose windows cover `input`.
HIPKERN_DEVICE Box windows_over(const Window& window, const i64* input) {
  Box box;
  HIPKERN_UNROLL
  for (int axis = 0; axis < kAxes; ++axis) {
    const u64 padded = input[axis] + window.padding[axis], size = window.size[axis], stride = window.stride[axis];
    box.first[axis] = padded < size ? 0 : (padded - size) / stride + 1;
    box.end[axis] = smaller<i64>(padded / stride + 1, window.pooled[axis]);
  }
  return box;
}

HIPKERN_DEVICE double full_volume(const Window& window) {
  return double(window.size[0]) * window.size[1] * window.size[2];
}

HIPKERN_DEVICE double divisor_at(const Window& window, const i64* output) {
  if (window.pool == Pool::kMeanWithPadding) return full_volume(window);
  return larger(taps_inside(window, output).volume(), 1.0);
}

// Whether a tap in the padding comes before `point` in the row-major order of the window at `output`.
HIPKERN_DEVICE bool padding_precedes(const Window& window, const i64* output, const i64* point) {
  bool precedes = false, past_first_row = false;
  HIPKERN_UNROLL
  for (int axis = 0; axis < kAxes; ++axis) {
    const i64 start = output[axis] * window.stride[axis] - window.padding[axis];
    precedes |= start < 0 || (past_first_row && start + window.size[axis] > window.image[axis]);
    past_first_row |= point[axis] > start;
  }
  return precedes;
}

// The first of the largest taps wins, and a NaN is larger than anything. Its index is -1 if it is padding.
template <class T>
HIPKERN_DEVICE void pool_maximum(const Results& results) {
  const Window& window = results.window;
  T best[kRun];
  Integer winner[kRun];
  results.each([&](int i) { best[i] = convert<T>(window.empty_maximum), winner[i] = -1; });
  bool is_first = true;
  const auto consider = [&](i64 position, auto value) {
    const Flag always = is_first;
    results.each([&](int i) {
      const T held = best[i], tap = value(i);
      const Flag wins = always | Flag(!(tap <= held) & (held == held));
      const i64 old = winner[i].value;
      best[i] = wins ? tap : held;
      winner[i].value = wins ? position : old;
    });
    is_first = false;
  };

  const Box inside = taps_inside(window, results.place());
  bool zero_is_due = window.pool == Pool::kMaxWithZeroPadding && inside.volume() < full_volume(window);
  const auto consider_zero = [&] {
    consider(-1, [](int) { return T(0); });
    zero_is_due = false;
  };
  inside.for_points([&](const i64* point) {
    if (zero_is_due && padding_precedes(window, results.place(), point)) consider_zero();
    T values[kRun];
    results.read(kSource, dot(point, window.source_stride), values);
    consider(row_major(point, window.image), [&](int i) { return values[i]; });
  });
  if (zero_is_due) consider_zero();
  results.write(kTarget, best);
  if (!window.operands[kIndex].address) return;
  results.each([&](int i) { winner[i].value += winner[i].value < 0 ? 0 : i * window.position_stride; });
  results.write(kIndex, winner);
}

HIPKERN_DEVICE void pool_mean(const Results& results) {
  const Window& window = results.window;
  double sums[kRun] = {};
  taps_inside(window, results.place()).for_points([&](const i64* point) {
    double values[kRun];
    results.read(kSource, dot(point, window.source_stride), values);
    results.each([&](int i) { sums[i] += values[i]; });
  });
  const double divisor = divisor_at(window, results.place());
  results.each([&](int i) { sums[i] /= divisor; });
  results.write(kTarget, sums);
}

template <bool HasIndex>
HIPKERN_DEVICE void pool_gradient(const Results& results) {
  const Window& window = results.window;
  const i64 position = row_major(results.place(), window.image);
  double sums[kRun] = {};
  windows_over(window, results.place()).for_points([&](const i64* output) {
    double gradients[kRun];
    results.read(kSource, dot(output, window.source_stride), gradients);
    if constexpr (HasIndex) {
      Integer winner[kRun];
      results.read(kIndex, dot(output, window.index_stride), winner);
      results.each([&](int i) { sums[i] += winner[i] == position ? gradients[i] : 0; });
    } else {
      const double divisor = divisor_at(window, output);
      results.each([&](int i) { sums[i] += gradients[i] / divisor; });
    }
  });
  results.write(kTarget, sums);
}

#define WINDOW_KERNEL(name, gather)                                                                            \
  HIPKERN_KERNEL(name, kStreamThreads, Window window, Walk<kOperands, 1> walk) {                               \
    for_each_run(walk, [&](const i64* offsets, int) { gather(results_at(first_parameter(window), offsets)); }); \
  }

WINDOW_KERNEL(maximum_real, pool_maximum<double>)
WINDOW_KERNEL(maximum_exact, pool_maximum<Integer>)
WINDOW_KERNEL(mean, pool_mean)
WINDOW_KERNEL(maximum_gradient, pool_gradient<true>)
WINDOW_KERNEL(mean_gradient, pool_gradient<false>)
