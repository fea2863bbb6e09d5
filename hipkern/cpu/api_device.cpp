// HIP's entry points for errors, versions and devices.
#include <cpuid.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "api.h"
#include "workers.h"

namespace hipkern::cpu {
namespace {

thread_local Status last_error = hipSuccess;
thread_local Status detailed_error = hipSuccess;
thread_local std::string error_detail;
thread_local int selected_device = 0;

// The fields of HIP 6's hipDeviceProp_t that a CPU can fill.
struct Properties {
  char name[256];
  char unused0[32];
  size_t totalGlobalMem, sharedMemPerBlock;
  int regsPerBlock, warpSize;
  size_t memPitch;
  int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];
  char unused1[40];
  int multiProcessorCount;
  char unused2[768];
  char gcnArchName[256];
  char unused3[56];
};
static_assert(sizeof(Properties) == 1472);

int setting(const char* variable, int fallback) {
  const char* text = getenv(variable);
  if (!text || !*text) return fallback;
  char* end;
  const long value = strtol(text, &end, 10);
  return *end || value > 64 ? -1 : value;
}

int device_count() {
  static const int count = setting("PYHIP_CPU_DEVICES", 1);
  return count;
}

bool is_device(int ordinal) { return ordinal >= 0 && ordinal < device_count(); }

void read_processor_name(char* name) {
  unsigned words[12] = {};
  for (unsigned i = 0; i < 3; ++i) {
    __get_cpuid(0x80000002 + i, words + 4 * i, words + 4 * i + 1, words + 4 * i + 2, words + 4 * i + 3);
  }
  memcpy(name, words, sizeof words);
}

}  // namespace

Status fail(Status status, const std::string& detail) {
  error_detail = detail;
  return last_error = detailed_error = status;
}

int current_device() { return selected_device; }

unsigned wave_size() {
  static const int size = setting("PYHIP_WAVE_SIZE", 64);
  return size;
}

size_t total_memory() {
  static const size_t bytes = size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return bytes;
}

HIP_ENTRY Status hipGetLastError() { return std::exchange(last_error, hipSuccess); }
HIP_ENTRY Status hipPeekAtLastError() { return last_error; }

HIP_ENTRY const char* hipGetErrorName(Status status) {
#define HIPKERN_NAME(name, code, text) \
  if (status == name) return #name;
  HIPKERN_STATUSES(HIPKERN_NAME)
  return "hipErrorUnknown";
}

HIP_ENTRY const char* hipGetErrorString(Status status) {
  if (status == detailed_error && !error_detail.empty()) return error_detail.c_str();
#define HIPKERN_TEXT(name, code, text) \
  if (status == name) return text;
  HIPKERN_STATUSES(HIPKERN_TEXT)
  return "unknown error";
}

HIP_ENTRY Status hipInit(unsigned flags) {
  if (wave_size() != 32 && wave_size() != 64) return fail(hipErrorInvalidValue, "set PYHIP_WAVE_SIZE to 32 or 64");
  if (device_count() < 1) return fail(hipErrorInvalidValue, "set PYHIP_CPU_DEVICES to a number from 1 to 64");
  return flags ? fail(hipErrorInvalidValue) : hipSuccess;
}

// The version of HIP whose structs and error codes this library follows.
HIP_ENTRY Status hipRuntimeGetVersion(int* version) {
  if (!version) return fail(hipErrorInvalidValue);
  *version = 60300000;
  return hipSuccess;
}

HIP_ENTRY Status hipGetDeviceCount(int* count) {
  if (!count) return fail(hipErrorInvalidValue);
  *count = device_count();
  return hipSuccess;
}

HIP_ENTRY Status hipGetDevice(int* ordinal) {
  if (!ordinal) return fail(hipErrorInvalidValue);
  *ordinal = selected_device;
  return hipSuccess;
}

HIP_ENTRY Status hipSetDevice(int ordinal) {
  if (!is_device(ordinal)) return fail(hipErrorInvalidDevice);
  selected_device = ordinal;
  return hipSuccess;
}

HIP_ENTRY Status hipDeviceSynchronize() {
  wait_for_launches();
  return hipSuccess;
}

HIP_ENTRY Status hipGetDevicePropertiesR0600(Properties* properties, int ordinal) {
  if (!properties) return fail(hipErrorInvalidValue);
  if (!is_device(ordinal)) return fail(hipErrorInvalidDevice);
  *properties = {};
  read_processor_name(properties->name);
  strcpy(properties->gcnArchName, "cpu-x86_64");
  properties->totalGlobalMem = total_memory();
  properties->sharedMemPerBlock = kSharedBytes;
  properties->warpSize = wave_size();
  properties->maxThreadsPerBlock = kMaxBlockSize;
  for (int& size : properties->maxThreadsDim) size = kMaxBlockSize;
  properties->maxGridSize[0] = INT32_MAX;
  properties->maxGridSize[1] = properties->maxGridSize[2] = 65536;
  properties->multiProcessorCount = worker_count();
  return hipSuccess;
}

}  // namespace hipkern::cpu
