// Ways to read an operand's elements as numbers that spare the switch over their type, or a copy.
#pragma once

#include <hipkern/elements.h>

namespace hipkern {

// Loading and decoding are apart, so that many loads can be under way before the first is needed.
HIPKERN_DEVICE u64 load_bits(u32 bytes, const char* address) {
  if (bytes == 8) return *reinterpret_cast<const u64*>(address);
  if (bytes == 4) return *reinterpret_cast<const u32*>(address);
  return bytes == 2 ? *reinterpret_cast<const u16*>(address) : *reinterpret_cast<const u8*>(address);
}

HIPKERN_DEVICE double decode_bits(ElementType type, u64 bits) {
  return load_one<double>({reinterpret_cast<char*>(&bits), type}, 0);
}

HIPKERN_DEVICE bool is_common(ElementType type) { return type.storage >= Storage::kF16; }

// Calls `use(type)` with a constant if the type is a common one, which takes the switch out of the loops in `use`.
// Otherwise it does nothing.
template <class Use>
HIPKERN_DEVICE void with_common_type(ElementType type, Use use) {
  switch (type.storage) {
    case Storage::kF16: return use(ElementType{Storage::kF16, 10, 15});
    case Storage::kBF16: return use(ElementType{Storage::kBF16, 7, 127});
    case Storage::kF32: return use(ElementType{Storage::kF32});
    case Storage::kF64: return use(ElementType{Storage::kF64});
    default: return;
  }
}

// A `Plain` kernel takes only float64. Without the switch it has room for more loads at once, and little code to fetch.
template <bool Plain>
HIPKERN_DEVICE ElementType known_if(ElementType type) {
  return Plain ? ElementType{Storage::kF64} : unhoisted(type);
}

// Whether a run lies in memory as a core would hold it.
template <class T>
HIPKERN_DEVICE bool lies_as_held(ElementType type, i64 stride) {
  return kOnCpu && kIsReal<T> && type.storage == Storage::kF64 && stride == sizeof(T);
}

// Gives `use` the same `T` each time on a core. A GPU has no registers to spare, and gets a new one.
template <class T>
struct KeptByCores {
#ifdef HIPKERN_CPU
  T kept;
#endif

  template <class Use>
  HIPKERN_DEVICE void use(Use use) {
#ifndef HIPKERN_CPU
    T kept;
#endif
    use(kept);
  }
};

#ifdef HIPKERN_CPU
// A core uses float64 where it lies, and converts nothing that it still holds, such as a bias.
template <class T, int Length>
class Numbers {
 public:
  Numbers() {}  // Leaves `held_` as it is.
  Numbers(const Numbers&) = delete;

  // The caller will read `readable` numbers, which is less than a vector more than `count`.
  const T* read(ElementType type, const char* address, i64 stride, int count, int readable) {
    if (count == readable && lies_as_held<T>(type, stride)) {
      source_ = nullptr;  // A tile's memory may hold another run by the next call.
      return reinterpret_cast<const T*>(address);
    }
    if (address == source_ && count == count_) return held_;
    source_ = address, count_ = count;
    // Not zeros, which take the slow paths of some functions.
    for (int i = 0; count < readable && i < kCoreVector; ++i) held_[(count & -kCoreVector) + i] = 1;
    load(type, address, stride, count, held_);
    return held_;
  }

 private:
  const char* source_ = nullptr;
  int count_ = 0;
  alignas(64) T held_[Length];
};
#else
template <class T, int Length>
class Numbers {
 public:
  HIPKERN_DEVICE const T* read(ElementType type, const char* address, i64 stride, int count, int) {
    load(type, address, stride, count, held_);
    return held_;
  }

 private:
  T held_[Length];
};
#endif

}  // namespace hipkern
