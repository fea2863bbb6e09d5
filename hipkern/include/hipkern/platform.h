// Where built-in kernels spell an instruction for each platform. The matrix instructions are in matrix_unit.h.
// On AMD it needs no HIP headers, so plain clang can build them.
#pragma once

#if defined(__HIP__)
#define HIPKERN_AMD 1
#ifndef __global__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#endif
#define HIPKERN_BOUNDS(threads, resident) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#elif defined(__CUDACC__)
#define HIPKERN_NVIDIA 1
#define HIPKERN_BOUNDS(threads, resident) __launch_bounds__(threads, resident)
#else
#define HIPKERN_CPU 1
#include <hip/hip_runtime.h>
#include <time.h>
#define HIPKERN_BOUNDS(threads, resident)
#endif

#include <hipkern/describe.h>

#ifdef HIPKERN_CPU
#define HIPKERN_DEVICE inline
#define HIPKERN_OUTLINED inline
#define HIPKERN_UNROLL
#define HIPKERN_NO_UNROLL
#else
#define HIPKERN_DEVICE __device__ inline __attribute__((always_inline))
// For long functions of one element. Inlined into every unrolled run, they would multiply the size of the code.
// One call anywhere in a kernel makes nvcc add two instructions to each of its loads, so a file can ask for none.
#if defined(HIPKERN_NO_CALLS) && defined(HIPKERN_NVIDIA)
#define HIPKERN_OUTLINED HIPKERN_DEVICE
#else
#define HIPKERN_OUTLINED __device__ static __attribute__((noinline, unused))
#endif
#define HIPKERN_UNROLL _Pragma("unroll")
#define HIPKERN_NO_UNROLL _Pragma("unroll 1")
#endif

// Starts the definition of a built-in kernel, which the host launches with blocks of exactly `threads` threads.
#define HIPKERN_KERNEL(name, threads, ...) HIPKERN_RESIDENT_KERNEL(name, threads, 0, __VA_ARGS__)

// The same, with few enough registers that an NVIDIA multiprocessor holds `resident` blocks. 0 leaves that open.
#define HIPKERN_RESIDENT_KERNEL(name, threads, resident, ...)                     \
  extern "C" __global__ HIPKERN_BOUNDS(threads, resident) void name(__VA_ARGS__); \
  HIPKERN_DESCRIBE_BOUNDED(name, threads, &name)                                  \
  extern "C" __global__ HIPKERN_BOUNDS(threads, resident) void name(__VA_ARGS__)

namespace hipkern {

using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#ifdef HIPKERN_CPU
constexpr bool kOnCpu = true;
#else
constexpr bool kOnCpu = false;
#endif

// The block size of kernels that stream through memory. On a CPU a lone thread per block never waits, and the
// compiler vectorises its loops.
constexpr int kStreamThreads = kOnCpu ? 1 : 256;

// The elements that a core's loops take at a time.
constexpr int kCoreVector = 16;

// Of a core's caches.
constexpr int kLineBytes = 64;

template <class To, class From>
HIPKERN_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
#ifdef HIPKERN_NVIDIA
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
#else
  return __builtin_bit_cast(To, from);
#endif
}

#ifdef HIPKERN_AMD
HIPKERN_DEVICE u32 thread_id() { return __builtin_amdgcn_workitem_id_x(); }
HIPKERN_DEVICE u32 block_id() { return __builtin_amdgcn_workgroup_id_x(); }
HIPKERN_DEVICE u32 block_count() { return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x(); }

HIPKERN_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

extern "C" __device__ double __ocml_hypot_f64(double, double);
HIPKERN_DEVICE double hypot(double x, double y) { return __ocml_hypot_f64(x, y); }
HIPKERN_DEVICE double abs(double x) { return __builtin_fabs(x); }
#else
HIPKERN_DEVICE u32 thread_id() { return threadIdx.x; }
HIPKERN_DEVICE u32 block_id() { return blockIdx.x; }
HIPKERN_DEVICE u32 block_count() { return gridDim.x; }
HIPKERN_DEVICE void barrier() { __syncthreads(); }

HIPKERN_DEVICE double abs(double x) { return ::fabs(x); }

// Neither may be a NaN.
HIPKERN_DEVICE double hypot(double x, double y) {
  if constexpr (!kOnCpu) return ::hypot(x, y);
  // The C library's takes one number at a time. Scaling by a power of two keeps the squares in range.
  const double size = abs(x) + abs(y);
  const double scale = size > 0x1p500 ? 0x1p-600 : size < 0x1p-400 ? 0x1p600 : 1;
  const double inverse = size > 0x1p500 ? 0x1p600 : size < 0x1p-400 ? 0x1p-600 : 1;
  return ::sqrt(x * scale * (x * scale) + y * scale * (y * scale)) * inverse;
}
#endif

#ifdef HIPKERN_AMD
extern "C" __device__ u32 __ockl_wfred_max_u32(u32);
#endif

// The largest `value` among this lane and whichever others of its wave can be asked cheaply.
HIPKERN_DEVICE u32 max_nearby(u32 value) {
#if defined(HIPKERN_AMD)
  return __ockl_wfred_max_u32(value);
#elif __CUDA_ARCH__ >= 800
  return __reduce_max_sync(__activemask(), value);
#else
  return value;
#endif
}

// The `value` of the lane whose number differs from this one's by the bits of `mask`, which is below 32.
HIPKERN_DEVICE u32 swap_in_wave(u32 value, u32 mask) {
#if defined(HIPKERN_AMD)
  return __builtin_amdgcn_ds_bpermute((thread_id() ^ mask) * 4, value);  // It takes the lane modulo the wave's size.
#elif defined(HIPKERN_NVIDIA)
  return __shfl_xor_sync(~0u, value, mask);
#else
  return __shfl_xor(value, mask);
#endif
}

// The upper half of the full product.
HIPKERN_DEVICE u64 high_product(u64 a, u64 b) {
#ifdef HIPKERN_NVIDIA
  return __umul64hi(a, b);
#else
  return (unsigned __int128)a * b >> 64;
#endif
}

// Returns its argument, and keeps what is derived from it inside the enclosing loop or branch. Hoisted out, the
// conditions of a long switch fill the registers. With `Uniform`, the value must be equal in all lanes.
template <bool Uniform = true, class T>
HIPKERN_DEVICE T unhoisted(T value) {
#if defined(HIPKERN_AMD)
  if constexpr (Uniform) asm volatile("" : "+s"(value));
#elif defined(HIPKERN_NVIDIA)
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(reinterpret_cast<u32&>(value)));
  }
#endif
  return value;
}

// Returns a kernel's first parameter, and nothing else may be passed. AMD's compiler would load all its fields at the
// kernel's start, and spill them. Through this it loads them inside the enclosing loop, where they are used.
template <class T>
HIPKERN_DEVICE const T& first_parameter([[maybe_unused]] const T& parameter) {
#ifdef HIPKERN_AMD
  using Bytes = const char __attribute__((address_space(4)));
  return *(const T*)unhoisted((Bytes*)__builtin_amdgcn_kernarg_segment_ptr());
#else
  return parameter;
#endif
}

// Starts to bring a run that will soon be read into the cache, where there is an instruction that pays.
HIPKERN_DEVICE void prefetch([[maybe_unused]] const char* address, [[maybe_unused]] int bytes = 1) {
#if defined(HIPKERN_NVIDIA)
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#elif defined(HIPKERN_CPU)
  constexpr int kIntoSecondLevel = 2;
  for (int done = 0; done < bytes; done += kLineBytes) __builtin_prefetch(address + done, 0, kIntoSecondLevel);
#endif
}

#ifdef HIPKERN_CPU
// Stores `count` copies of a word. A string instruction does so without first reading the cache lines.
inline void repeat_word(char* address, u64 word, u64 count) {
  asm volatile("rep stosq" : "+D"(address), "+c"(count) : "a"(word) : "memory");
}
#endif

// An address in global memory, in two instructions. Left to itself, nvcc takes `base` apart and spends six.
template <int Size>
HIPKERN_DEVICE const char* element_address(const char* base, i32 index) {
#ifdef HIPKERN_NVIDIA
  const char* address;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "n"(Size), "l"(base));
  __builtin_assume(__isGlobal(address));
  return address;
#else
  return base + i64(index) * Size;
#endif
}

// A clock for timeouts. On AMD it counts ticks as 10 ns, which they are on all but gfx90a and older (40 ns).
HIPKERN_DEVICE u64 clock_ns() {
#if defined(HIPKERN_AMD) && (defined(__GFX11__) || defined(__GFX12__))
  constexpr int kGetRealTime = 0x83;
  return __builtin_amdgcn_s_sendmsg_rtnl(kGetRealTime) * 10;
#elif defined(HIPKERN_AMD)
  return __builtin_amdgcn_s_memrealtime() * 10;
#elif defined(HIPKERN_NVIDIA)
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#else
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
#endif
}

#if __CUDA_ARCH__ >= 900
// These round once, to the nearest. Elsewhere the element header does that with integers.
#define HIPKERN_ROUNDS_TO_16_BITS
HIPKERN_DEVICE u16 double_to_half(double value) {
  u16 bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}

HIPKERN_DEVICE u16 double_to_bfloat16(double value) {
  u16 bits;
  asm("cvt.rn.bf16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}
#endif

#ifndef HIPKERN_CPU
// CPUs have no such instruction everywhere, so there the element header decodes the bits.
HIPKERN_DEVICE float half_to_float(u16 bits) {
#ifdef HIPKERN_AMD
  return bit_cast<_Float16>(bits);
#else
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#endif
}
#endif

}  // namespace hipkern
