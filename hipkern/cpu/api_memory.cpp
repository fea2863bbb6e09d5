// HIP's entry points for memory.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>

#include "api.h"

namespace hipkern::cpu {
namespace {

constexpr size_t kAlignment = 256, kHugePageBytes = 2 << 20;
constexpr unsigned hipHostMallocCoherent = 0x40000000, hipHostMallocNonCoherent = 0x80000000;

class Heap {
 public:
  Status allocate(void** address, size_t nbytes) {
    if (!address) return fail(hipErrorInvalidValue);
    *address = nullptr;
    if (nbytes == 0) return hipSuccess;
    const bool huge = nbytes >= 2 * kHugePageBytes;
    const std::lock_guard lock(mutex_);
    // Linux would promise more than it has, and kill the process when the pages are touched.
    if (nbytes > total_memory() - used_ || posix_memalign(address, huge ? kHugePageBytes : kAlignment, nbytes)) {
      return fail(hipErrorOutOfMemory);
    }
    if (huge) madvise(*address, nbytes, MADV_HUGEPAGE);
    sizes_[reinterpret_cast<uintptr_t>(*address)] = nbytes;
    used_ += nbytes;
    return hipSuccess;
  }

  Status release(void* address) {
    if (!address) return hipSuccess;
    const std::lock_guard lock(mutex_);
    const auto found = sizes_.find(reinterpret_cast<uintptr_t>(address));
    if (found == sizes_.end()) return fail(hipErrorInvalidValue);
    used_ -= found->second;
    sizes_.erase(found);
    free(address);
    return hipSuccess;
  }

  std::pair<uintptr_t, size_t> find(uintptr_t address) {
    const std::lock_guard lock(mutex_);
    auto found = sizes_.upper_bound(address);
    if (found == sizes_.begin()) return {};
    --found;
    if (address - found->first >= found->second) return {};
    return *found;
  }

  // Memory from elsewhere, such as a module's variables, has no known end.
  bool overruns(const void* address, size_t nbytes) {
    const uintptr_t first = reinterpret_cast<uintptr_t>(address);
    const auto [start, size] = find(first);
    return size && nbytes > start + size - first;
  }

  size_t used() {
    const std::lock_guard lock(mutex_);
    return used_;
  }

 private:
  std::mutex mutex_;
  std::map<uintptr_t, size_t> sizes_;
  size_t used_ = 0;
};

// Never destroyed, since other threads may still be calling at exit.
Heap& heap = *new Heap();

// Whether `address` is in an allocation, or may be a variable of a module.
bool is_on_device(const void* address) {
  Dl_info library;
  return heap.find(reinterpret_cast<uintptr_t>(address)).second || dladdr(address, &library);
}

Status copy(void* target, const void* source, size_t nbytes, void* stream) {
  if (!is_stream(stream)) return fail(hipErrorContextIsDestroyed);
  if (nbytes == 0) return hipSuccess;
  if (!target || !source || heap.overruns(target, nbytes) || heap.overruns(source, nbytes)) {
    return fail(hipErrorInvalidValue);
  }
  if (!is_on_device(target) && !is_on_device(source)) return fail(hipErrorInvalidValue);
  const BusyPeriod busy;
  memmove(target, source, nbytes);
  return hipSuccess;
}

}  // namespace

std::pair<uintptr_t, size_t> find_allocation(uintptr_t address) { return heap.find(address); }

HIP_ENTRY Status hipMalloc(void** address, size_t nbytes) { return heap.allocate(address, nbytes); }
HIP_ENTRY Status hipFree(void* address) { return heap.release(address); }
HIP_ENTRY Status hipHostFree(void* address) { return heap.release(address); }

HIP_ENTRY Status hipHostMalloc(void** address, size_t nbytes, unsigned flags) {
  if (flags & hipHostMallocCoherent && flags & hipHostMallocNonCoherent) return fail(hipErrorInvalidValue);
  return heap.allocate(address, nbytes);
}

HIP_ENTRY Status hipMemGetInfo(size_t* free, size_t* total) {
  if (total) *total = total_memory();
  if (free) *free = total_memory() - heap.used();
  return hipSuccess;
}

HIP_ENTRY Status hipMemcpyHtoDAsync(void* target, const void* source, size_t nbytes, void* stream) {
  return copy(target, source, nbytes, stream);
}

HIP_ENTRY Status hipMemcpyDtoHAsync(void* target, const void* source, size_t nbytes, void* stream) {
  return copy(target, source, nbytes, stream);
}

}  // namespace hipkern::cpu
