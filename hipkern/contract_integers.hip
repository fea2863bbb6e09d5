// Contraction of integers, exact at any size, with one thread for each output.
#include <hipkern/contraction.h>

using namespace hipkern;

// A sum of products of 64-bit integers, which cannot overflow: high × 2⁶⁴ + low.
class WideSum {
 public:
  HIPKERN_DEVICE void add_product(i64 left, i64 right) {
    const __int128 product = __int128(left) * right;
    low_ += u64(product);
    high_ += (product >> 64) + (low_ < u64(product));
  }

  HIPKERN_DEVICE Integer saturated() const {
    return fits(64) ? i64(low_) : high_ < 0 ? Integer::kSmallest : Integer::kLargest;
  }

  // Keeps `bits` bits, of which the last is set if any lower one was. Rounding that is as good as rounding the sum.
  HIPKERN_DEVICE double shortened(int bits) const {
    WideSum rest = *this;
    double scale = 1;
    for (; !rest.fits(bits); scale *= 2) {
      rest.low_ = u64(rest.high_) << 63 | rest.low_ >> 1 | (rest.low_ & 1);
      rest.high_ >>= 1;
    }
    return double(i64(rest.low_)) * scale;
  }

 private:
  HIPKERN_DEVICE bool fits(int bits) const { return high_ == i64(low_) >> 63 && high_ == i64(low_) >> (bits - 1); }

  __int128 high_ = 0;
  u64 low_ = 0;
};

template <class Visit>
HIPKERN_DEVICE void for_each_output(const Index& outputs, Visit visit) {
  const Share share = share_of_block(outputs.count, kStreamThreads);
  for (u64 number = share.first + thread_id(); number < share.end; number += share.step) visit(number);
}

HIPKERN_KERNEL(contract_integers, kStreamThreads, Sums sums, Index outputs) {
  for_each_output(outputs, [&](u64 number) {
    const Place place = outputs.locate(number, sums.origin());
    WideSum sum;
    for_each_term<Integer>(sums, place, 0, [&](Integer left, Integer right) {
      sum.add_product(left.value, right.value);
      return true;
    });
    const Storage storage = sums.out.type.storage;
    if (storage < Storage::kF8) return store_one(sums.out, place.out, sum.saturated());
    // For float64 the conversion is the one rounding. For narrower types it must be exact.
    store_one(sums.out, place.out, sum.shortened(storage == Storage::kF64 ? 64 : 53));
  });
}
