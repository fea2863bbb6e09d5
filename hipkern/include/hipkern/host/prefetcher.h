// Brings the next step's memory into the cache, a row at a time, while this step is multiplied. The rows are too
// short and too many for the processor to do that by itself.
#pragma once

#include <hipkern/host/table.h>

namespace hipkern::host {

inline void fetch_to_second_level(const char* address) { __builtin_prefetch(address, 0, 2); }

// The elements at `corner + rows->bytes[row] + inner->bytes[i]`.
struct Region {
  const char* corner;
  const Offsets *inner, *rows;

  bool is_one_stretch() const {
    const bool rows_touch = u64(rows->bytes[1]) <= u64(inner->bounds.highest + kLineBytes);
    return inner->is_one_run() && rows->is_evenly_spaced && rows_touch;
  }
};

class Prefetcher {
 public:
  // `work` is what all calls of `advance` will add up to.
  explicit Prefetcher(i64 work) : work_(work) {}

  void add(const Region& region) {
    if (region.is_one_stretch()) return;  // The processor follows that by itself, and spreads it out better.
    waiting_[count_++] = region;
    rows_ += region.rows->count;
  }

  void advance(i64 work) {
    for (credit_ += work * rows_; credit_ > 0 && count_; credit_ -= work_) fetch_row();
  }

 private:
  static constexpr int kEntriesPerLine = 8;

  __attribute__((noinline)) void fetch_row() {
    const auto [corner, inner, rows] = waiting_[count_ - 1];
    const char* const row = corner + rows->bytes[row_];
    if (++row_ == rows->count) row_ = 0, --count_;

    const u64 first = u64(row + inner->bounds.lowest) / kLineBytes;
    const u64 last = u64(row + inner->bounds.highest) / kLineBytes;
    if ((last - first) * kEntriesPerLine > 2u * inner->count) {  // Most lines in between would not be needed.
      for (int i = 0; i < inner->count; i += kEntriesPerLine) fetch_to_second_level(row + inner->bytes[i]);
      return;
    }
    // The taps of a filter make rows that overlap.
    if (first < first_line_ || first > end_line_) first_line_ = end_line_ = first;
    for (u64 line = end_line_; line <= last; ++line) fetch_to_second_level(reinterpret_cast<char*>(line * kLineBytes));
    end_line_ = larger(end_line_, last + 1);
  }

  Region waiting_[3];  // Both operands and the output.
  const i64 work_;
  int count_ = 0, row_ = 0;
  i64 rows_ = 0, credit_ = 0;
  u64 first_line_ = 0, end_line_ = 0;  // The last run of cache lines that was fetched.
};

}  // namespace hipkern::host
