// What the files that export HIP's C entry points share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_set>

#define HIP_ENTRY extern "C" __attribute__((visibility("default")))

namespace hipkern::cpu {

#define HIPKERN_STATUSES(X)                                                     \
  X(hipSuccess, 0, "no error")                                                  \
  X(hipErrorInvalidValue, 1, "invalid argument")                                \
  X(hipErrorOutOfMemory, 2, "out of memory")                                    \
  X(hipErrorInvalidConfiguration, 9, "invalid configuration argument")          \
  X(hipErrorInvalidDevice, 101, "invalid device ordinal")                       \
  X(hipErrorInvalidImage, 200, "device kernel image is invalid")                \
  X(hipErrorNoBinaryForGpu, 209, "no kernel image is available for the device") \
  X(hipErrorInvalidHandle, 400, "invalid resource handle")                      \
  X(hipErrorNotFound, 500, "named symbol not found")                            \
  X(hipErrorNotReady, 600, "device not ready")                                  \
  X(hipErrorContextIsDestroyed, 709, "context is destroyed")                    \
  X(hipErrorLaunchFailure, 719, "unspecified launch failure")                   \
  X(hipErrorNotSupported, 801, "operation not supported")

#define HIPKERN_ENUMERATOR(name, code, text) name = code,
enum Status : int { HIPKERN_STATUSES(HIPKERN_ENUMERATOR) };
#undef HIPKERN_ENUMERATOR

// Records `status` for hipGetLastError, and `detail` for hipGetErrorString, and returns it. The status stays until it
// is read, as in HIP 7. HIP 6 forgets it at the next call, which would hide one that was left behind.
Status fail(Status status, const std::string& detail = "");

int current_device();
unsigned wave_size();
size_t total_memory();

// The start and size of the allocation that holds `address`, or zeros.
std::pair<uintptr_t, size_t> find_allocation(uintptr_t address);

// Whether `stream` is a default stream or a live one.
bool is_stream(void* stream);

// Counts the lifetime of one of these as time in which the device works. See hipEventDisableSystemFence.
class BusyPeriod {
 public:
  BusyPeriod();
  ~BusyPeriod();

 private:
  long long start_ns_;
};

// The live objects of one kind, so that a stale handle gets an error code instead of a crash.
template <class T>
class Handles {
 public:
  T* add(T value) {
    const std::lock_guard lock(mutex_);
    return *live_.insert(new T(std::move(value))).first;
  }

  bool contains(void* handle) {
    const std::lock_guard lock(mutex_);
    return live_.count(static_cast<T*>(handle));
  }

  bool destroy(void* handle) {
    const std::lock_guard lock(mutex_);
    if (!live_.erase(static_cast<T*>(handle))) return false;
    delete static_cast<T*>(handle);
    return true;
  }

 private:
  std::mutex mutex_;
  std::unordered_set<T*> live_;
};

}  // namespace hipkern::cpu
