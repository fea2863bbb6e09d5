// Lets a walk read the arrays that are transposed against its first, a cache line at a time.
#pragma once

#include <hipkern/walk.h>

#ifdef HIPKERN_CPU
#include <hipkern/host/tile.h>
#endif

namespace hipkern {

// An operand. Only the first may be written. One that is no array has a size of 0.
struct Source {
  const char* address;
  u32 size;
};

#ifdef HIPKERN_CPU
// `source(k)` describes operand `k`.
template <int Operands, int Length, class SourceOf>
class Crossing {
 public:
  Crossing(const Walk<Operands, Length>& walk, SourceOf source)
      : walk_(walk), source_(source), run_(share_of_block(walk.runs).first) {
    if (walk.cut == walk.rank - 1 || walk.full > host::Tile::kLength) return;
    const auto& across = walk.innermost();
    for (int k = 0; k < Operands; ++k) {
      const u32 size = source(k).size;
      const bool lies_across = across.step[k] == size && across.extent * size >= 2 * host::Tile::kVectorBytes;
      turned_ |= (k && lies_across && walk.stride[k]) << k;
      strides_[k] = walk.stride[k];
    }
  }

  // Must see each run of `for_each_run`, and returns its strides. It points the offset of a transposed source at a
  // dense copy of the run, and never twice in a row at the same place.
  const i64* turn(i64* offsets, int count) {
    if (!turned_) return walk_.stride;
    const auto& across = walk_.innermost();
    const u64 runs_left = (across.quotient(run_) + 1) * across.extent - run_;
    ++run_;
    for (int k = 0; k < Operands; ++k) {
      const auto [address, size] = source_(k);
      if (turned_ >> k & 1) {
        host::Tile& tile = tiles_[k];
        if (tile.is_empty() && runs_left > 1) tile.fill(address + offsets[k], walk_.stride[k], size, count, runs_left);
        strides_[k] = tile.is_empty() ? walk_.stride[k] : size;
        if (!tile.is_empty()) offsets[k] = u64(tile.take()) - u64(address);
      } else if (size && walk_.stride[k] == size && across.step[k]) {
        // These runs are too short, and too far apart, for the core to foresee the next.
        prefetch(address + offsets[k] + 2 * across.step[k], count * size);
      }
    }
    return strides_;
  }

 private:
  const Walk<Operands, Length>& walk_;
  const SourceOf source_;
  u64 run_;
  u32 turned_ = 0;  // A bit for each operand.
  i64 strides_[Operands];
  host::Tile tiles_[Operands];
};
#else
// A GPU's neighbouring threads share a transposed source's cache lines by themselves.
template <int Operands, int Length, class SourceOf>
class Crossing {
 public:
  HIPKERN_DEVICE Crossing(const Walk<Operands, Length>& walk, SourceOf) : walk_(walk) {}
  HIPKERN_DEVICE const i64* turn(i64*, int) const { return walk_.stride; }

 private:
  const Walk<Operands, Length>& walk_;
};
#endif

}  // namespace hipkern
