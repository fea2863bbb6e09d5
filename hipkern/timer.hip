// The timer's helpers.
#include <hipkern/walk.h>

using namespace hipkern;

// In pinned memory, where the host and the device both see it.
struct Gate {
  u32 open, timed_out;
};

// Holds its stream back while the host queues work, so that the work then runs without gaps.
HIPKERN_KERNEL(wait_at_gate, 1, volatile Gate* gate, u64 timeout_ns) {
  const u64 start = clock_ns();
  while (!gate->open) {
    if (clock_ns() - start > timeout_ns) {
      gate->timed_out = 1;
      return;
    }
  }
}

HIPKERN_KERNEL(do_nothing, 1) {}

// Pulls memory into the caches. Reading leaves no dirty lines, whose write-back would be charged to the next kernel.
// `sink` is null. The compiler cannot know that, so it keeps the loads.
HIPKERN_KERNEL(read_words, kStreamThreads, u64* sink, const char* data, Walk<1, kRunLength<u64>> walk) {
  u64 folded = 0;
  for_each_run(walk, [&](const i64* offsets, int count) {
    const Run<u64, kRunLength<u64>> run(data + offsets[0], walk.stride[0], count);
    for_each<kRunLength<u64>>(count, [&](int i) { folded ^= run[i]; });
  });
  if (sink) *sink = folded;
}
