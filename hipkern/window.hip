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

constexpr int kRun = kOnCpu ? 128 : 4;

#ifdef HIPKERN_CPU
using Flag = i64;  // As wide as a double, so that vectors of the two line up.
#else
using Flag = bool;
#endif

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
    for_each_apart<kRun>(count, visit);
  }

  // Calls `visit(point, values)` with the source at each point of a box.
  template <class T, class Visit>
  HIPKERN_DEVICE void for_sources(const Box& box, Visit visit) const {
    const Operand source = window.operands[kSource];
    const i64 between = window.channel_stride[kSource];
    if constexpr (!kOnCpu && kIsReal<T>) {
      // A GPU's runs are too short to pay for the switch. Channels past the last repeat that one.
      const char* channels[kRun];
      each([&](int i) { channels[i] = source.address + at[kSource] + smaller(i, count - 1) * between; });
      with_common_type(source.type, [&](ElementType type) {
        box.for_points([&](const i64* point) {
          const i64 offset = dot(point, window.source_stride);
          T values[kRun];
          each([&](int i) { values[i] = decode_bits(type, load_bits(type.bytes(), channels[i] + offset)); });
          visit(point, values);
        });
      });
      if (is_common(source.type)) return;
    }
    box.for_points([&](const i64* point) {
      const char* const address = source.address + at[kSource] + dot(point, window.source_stride);
      Numbers<T, kRun> held;
      visit(point, held.read(unhoisted(source.type), address, unhoisted(between), count, count));
    });
  }
};

HIPKERN_DEVICE Results results_at(const Window& window, const i64* offsets) {
  Results results = {window};
  HIPKERN_UNROLL
  for (int k = 0; k < kOperands; ++k) results.at[k] = offsets[k];
  results.count = smaller<i64>(window.channels - results.at[kChannel], window.run);
  return results;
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

// Whether the zeros of the padding beat `best`, the first of the largest taps inside, which lies at `position`.
template <class T>
HIPKERN_DEVICE bool zero_wins(const Window& window, const i64* output, T best, i64 position) {
  if (position < 0 || best < T(0)) return true;
  if (!(best == T(0))) return false;
  const i64 row = u64(position) / u64(window.image[2]), plane = u64(row) / u64(window.image[1]);
  const i64 point[kAxes] = {plane, row - plane * window.image[1], position - row * window.image[2]};
  return padding_precedes(window, output, point);
}

// The first of the largest taps wins, and a NaN is larger than anything. Its index is -1 if it is padding.
template <class T, bool FindsWinner>
HIPKERN_DEVICE void pool_maximum(const Results& results) {
  const Window& window = results.window;
  const Box inside = taps_inside(window, results.place());
  const double taps = inside.volume();
  const T least = convert<T>(taps ? -infinity() : window.empty_maximum);
  const i64 first = taps ? row_major(inside.first, window.image) : -1;
  T best[kRun];
  Integer winner[kRun];
  results.each([&](int i) { best[i] = least, winner[i] = first; });
  results.for_sources<T>(inside, [&](const i64* point, const T* values) {
    const i64 position = row_major(point, window.image);
    results.each([&](int i) {
      const T held = best[i], tap = values[i];
      const Flag wins = !(tap <= held) & (held == held);
      const i64 old = winner[i].value;
      best[i] = wins ? tap : held;
      if constexpr (FindsWinner) winner[i].value = wins ? position : old;
    });
  });
  if (FindsWinner && window.pool == Pool::kMaxWithZeroPadding && taps < full_volume(window)) {
    results.each([&](int i) {
      if (zero_wins(window, results.place(), best[i], winner[i].value)) best[i] = 0, winner[i] = -1;
    });
  }
  results.write(kTarget, best);
  if (!FindsWinner || !window.operands[kIndex].address) return;
  results.each([&](int i) { winner[i].value += winner[i].value < 0 ? 0 : i * window.position_stride; });
  results.write(kIndex, winner);
}

HIPKERN_DEVICE void pool_mean(const Results& results) {
  const Window& window = results.window;
  double sums[kRun] = {};
  results.for_sources<double>(taps_inside(window, results.place()), [&](const i64*, const double* values) {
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
  const Box outputs = windows_over(window, results.place());
  results.for_sources<double>(outputs, [&](const i64* output, const double* gradients) {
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

#define WINDOW_KERNEL(name, ...)                                                                               \
  HIPKERN_KERNEL(name, kStreamThreads, Window window, Walk<kOperands, 1> walk) {                               \
    for_each_run(walk, [&](const i64* offsets, int) {                                                          \
      __VA_ARGS__(results_at(first_parameter(window), offsets));                                               \
    });                                                                                                        \
  }

WINDOW_KERNEL(maximum_plain, pool_maximum<double, false>)  // Without an index, and with padding that never wins.
WINDOW_KERNEL(maximum_real, pool_maximum<double, true>)
WINDOW_KERNEL(maximum_exact, pool_maximum<Integer, true>)
WINDOW_KERNEL(mean, pool_mean)
WINDOW_KERNEL(maximum_gradient, pool_gradient<true>)
WINDOW_KERNEL(mean_gradient, pool_gradient<false>)
