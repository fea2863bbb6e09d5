// Turns a block of a transposed array, so that a core reads each of its cache lines once.
#pragma once

#include <hipkern/host/vectors.h>

namespace hipkern::host {

// Holds neighbouring runs densely. In memory, the elements of each lie far apart, and beside those of the next.
class Tile {
 public:
  static constexpr int kLength = 256;  // pyhip/runtime/cuts.py gives the runs that cross another array this length.
  static constexpr int kVectorBytes = 16;

  Tile() {}  // Leaves `bytes_` as it is.

  // Takes as many of `runs` runs as make whole vectors, up to a cache line. An element's `size` is a power of two.
  void fill(const char* address, i64 stride, u32 size, int count, u64 runs) {
    next_ = bytes_, pitch_ = pitch_for(size);
    left_ = (smaller<u64>(runs * size, kLineBytes) & -kVectorBytes) / size;
    cpu::with_widest_vectors([=, &tile = *this] {
      if (size == 1) tile.turn<u8>(address, stride, count);
      if (size == 2) tile.turn<u16>(address, stride, count);
      if (size == 4) tile.turn<u32>(address, stride, count);
      if (size == 8) tile.turn<u64>(address, stride, count);
      if (size == 16) tile.turn<u64, 1>(address, stride, count);
    });
  }

  bool is_empty() const { return !left_; }

  const char* take() {
    --left_;
    return std::exchange(next_, next_ + pitch_);
  }

 private:
  // The padding spreads the runs over the cache's sets.
  static constexpr int pitch_for(int size) { return kLength * size + kLineBytes; }

  // It goes in squares of `Side` vectors.
  template <class Lane, int Side = kVectorBytes / sizeof(Lane)>
  void turn(const char* source, i64 stride, int count) {
    using Row = Vector<Lane, kVectorBytes / sizeof(Lane)>;
    constexpr int kSize = kVectorBytes / Side, kPitch = pitch_for(kSize);
    const int runs = left_;
    int i = 0;
    for (; i + Side <= count; i += Side) {
      // The next tile's lines, which lie too far apart for the core to foresee.
      unrolled<Side>([&](int n) { prefetch(source + (i + n) * stride + 2 * kLineBytes - 1); });
      for (int run = 0; run < runs; run += Side) {
        Row square[Side];
        unrolled<Side>([&](int n) { square[n] = read<Row>(source + (i + n) * stride + run * kSize); });
        transpose_by_zips<Lane>(square);
        unrolled<Side>([&](int n) { write(bytes_ + (run + n) * kPitch + i * kSize, square[n]); });
      }
    }
    for (; i < count; ++i) {
      for (int run = 0; run < runs; ++run) {
        __builtin_memcpy(bytes_ + run * kPitch + i * kSize, source + i * stride + run * kSize, kSize);
      }
    }
  }

  // Each round zips the first half of the rows with the second, which is one instruction for each at any lane's size.
  template <class Lane, int Round = 1, class Row, int Side>
  static void transpose_by_zips(Row (&rows)[Side]) {
    if constexpr (Round < Side) {
      Row zipped[Side];
      unrolled<Side>([&](int n) {
        const Row lanes = from_lanes<Lane, Side>([=](int i) { return Lane(n % 2 * Side / 2 + i / 2 + i % 2 * Side); });
        zipped[n] = __builtin_shuffle(rows[n / 2], rows[(n + Side) / 2], lanes);
      });
      unrolled<Side>([&](int n) { rows[n] = zipped[n]; });
      transpose_by_zips<Lane, 2 * Round>(rows);
    }
  }

  const char* next_ = nullptr;
  int pitch_ = 0, left_ = 0;
  alignas(kLineBytes) char bytes_[kLineBytes * (kLength + kLineBytes)];  // Bytes take the most: a run for each of a line.
};

}  // namespace hipkern::host
