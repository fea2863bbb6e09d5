// HIP's entry points for modules and launches. A code object is a shared object.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "api.h"
#include "sanitizer.h"
#include "symbols.h"
#include "workers.h"

namespace hipkern::cpu {
namespace {

struct Module {
  void* library;
  ModuleSymbols symbols;
};

enum FunctionAttribute { kMaxThreadsPerBlock = 0, kSharedSizeBytes = 1, kMaxDynamicSharedBytes = 8, kAttributes = 10 };

constexpr unsigned kMaxGridX = INT32_MAX, kMaxGridYZ = INT32_MAX / 1024;
constexpr size_t kLibraryBytes = 16 << 20;  // More than the libraries that a module may bring with it.

Handles<Module>& modules = *new Handles<Module>();

thread_local const Bounds* next_bounds = nullptr;

// dlopen hands back any library that it once opened under the same name, and descriptor numbers are reused.
// So each load spells the descriptor's path differently, with a counter in "/" and "./".
std::string unique_path_to(int descriptor) {
  static std::atomic<unsigned long long> loads{0};
  std::string path = "/proc/self/fd/";
  for (unsigned long long bits = ++loads; bits; bits >>= 1) path += bits & 1 ? "./" : "/";
  return path + std::to_string(descriptor);
}

bool write_all(int descriptor, const char* data, size_t nbytes) {
  for (ssize_t written; nbytes; data += written, nbytes -= written) {
    if ((written = write(descriptor, data, nbytes)) <= 0) return false;
  }
  return true;
}

// dlopen does not say why it could not map a file.
bool can_map(size_t nbytes) {
  void* const mapped = mmap(nullptr, nbytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapped != MAP_FAILED && !munmap(mapped, nbytes);
}

bool starts_with(const char* text, const char* prefix) { return !strncmp(text, prefix, strlen(prefix)); }

Status check_lookup(bool has_result, Module* module, const char* name) {
  if (!has_result || !name || !*name) return fail(hipErrorInvalidValue);
  if (!module) return fail(hipErrorInvalidHandle);
  return modules.contains(module) ? hipSuccess : fail(hipErrorNotFound);
}

bool shared_memory_fits(const KernelRecord* kernel, size_t nbytes) {
  return nbytes <= kSharedBytes - kernel->shared_bytes;
}

bool axis_fits(unsigned blocks, unsigned threads) { return blocks && threads && 1ull * blocks * threads < 1ull << 32; }

}  // namespace

HIP_ENTRY Status hipModuleLoadData(Module** module, const char* image) {
  if (!module || !image) return fail(hipErrorInvalidValue);
  if (starts_with(image, "__CLANG_OFFLOAD_BUNDLE__")) return fail(hipErrorNoBinaryForGpu);
  if (!starts_with(image, ELFMAG)) return fail(hipErrorInvalidImage);
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  if (header.e_machine != EM_X86_64) return fail(hipErrorNoBinaryForGpu);
  // The call takes no length, but linkers put the section headers last.
  const size_t nbytes = header.e_shoff + size_t(header.e_shnum) * header.e_shentsize;

  const int descriptor = memfd_create("hipkern-module", MFD_CLOEXEC);
  if (descriptor < 0) return fail(hipErrorOutOfMemory, strerror(errno));
  const bool written = write_all(descriptor, image, nbytes);
  void* library = written ? dlopen(unique_path_to(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  close(descriptor);
  if (!written) return fail(hipErrorOutOfMemory);
  if (!library) {
    const std::string cause = dlerror();
    return can_map(nbytes + kLibraryBytes) ? fail(hipErrorInvalidImage, cause) : fail(hipErrorOutOfMemory);
  }
  *module = modules.add({library, ModuleSymbols(image, library)});
  return hipSuccess;
}

HIP_ENTRY Status hipModuleUnload(Module* module) {
  if (!module) return fail(hipErrorInvalidHandle);
  if (!modules.contains(module)) return fail(hipErrorNotFound);
  dlclose(module->library);
  modules.destroy(module);
  return hipSuccess;
}

HIP_ENTRY Status hipModuleGetGlobal(void** address, size_t* nbytes, Module* module, const char* name) {
  if (const Status status = check_lookup(address || nbytes, module, name)) return status;
  const Symbol* symbol = module->symbols.find(name);
  if (!symbol || symbol->kind != Symbol::kVariable) return fail(hipErrorNotFound);
  if (address) *address = reinterpret_cast<void*>(module->symbols.base() + symbol->offset);
  if (nbytes) *nbytes = symbol->nbytes;
  return hipSuccess;
}

HIP_ENTRY Status hipModuleGetFunction(const KernelRecord** kernel, Module* module, const char* name) {
  if (const Status status = check_lookup(kernel, module, name)) return status;
  if (!starts_with(name, "hipkern_kernel_")) return fail(hipErrorNotFound);
  const Symbol* symbol = module->symbols.find(name);
  if (!symbol) return fail(hipErrorNotFound);
  const auto* record = reinterpret_cast<const KernelRecord*>(module->symbols.base() + symbol->offset);
  if (!record->max_block_size) return fail(hipErrorNotFound);
  if (record->wave_size && record->wave_size != wave_size()) {
    return fail(hipErrorNoBinaryForGpu, "it was compiled for PYHIP_WAVE_SIZE=" + std::to_string(record->wave_size));
  }
  *kernel = record;
  return hipSuccess;
}

HIP_ENTRY Status hipFuncGetAttribute(int* value, int attribute, const KernelRecord* kernel) {
  if (!value) return fail(hipErrorInvalidValue);
  if (!kernel) return fail(hipErrorInvalidHandle);
  if (attribute < 0 || attribute >= kAttributes) return fail(hipErrorInvalidValue);
  switch (attribute) {
    case kMaxThreadsPerBlock:
      *value = kernel->max_block_size;
      return hipSuccess;
    case kSharedSizeBytes:
      *value = kernel->shared_bytes;
      return hipSuccess;
    case kMaxDynamicSharedBytes:
      *value = kSharedBytes - kernel->shared_bytes;
      return hipSuccess;
    default:  // Registers, local memory and the like have no meaning here.
      *value = 0;
      return hipSuccess;
  }
}

// A worker runs one block at a time.
HIP_ENTRY Status hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const KernelRecord* kernel,
                                                                    int threads, size_t shared_bytes) {
  if (!blocks || !kernel || threads <= 0) return fail(hipErrorInvalidValue);
  *blocks = unsigned(threads) <= kMaxBlockSize && shared_memory_fits(kernel, shared_bytes);
  return hipSuccess;
}

HIP_ENTRY Status hipModuleLaunchKernel(const KernelRecord* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                       void* stream, void** arguments, void** extra) {
  if (!is_stream(stream)) return fail(hipErrorInvalidValue);
  if (grid_x > kMaxGridX || grid_y > kMaxGridYZ || grid_z > kMaxGridYZ) return fail(hipErrorInvalidValue);
  if (!kernel) return fail(hipErrorInvalidHandle);
  if (!axis_fits(grid_x, block_x) || !axis_fits(grid_y, block_y) || !axis_fits(grid_z, block_z)) {
    return fail(hipErrorInvalidConfiguration);
  }
  const double threads = 1.0 * block_x * block_y * block_z;
  if (threads > kMaxBlockSize || !shared_memory_fits(kernel, shared_bytes)) return fail(hipErrorInvalidValue);
  if (extra) return fail(arguments ? hipErrorInvalidValue : hipErrorNotSupported);
  if (!arguments && kernel->has_parameters) return fail(hipErrorInvalidValue);
  if (threads > kernel->max_block_size) return fail(hipErrorLaunchFailure, "its block is past its __launch_bounds__");

  const Index grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
  const Launch launch = {kernel, arguments, grid, block, wave_size(), next_bounds};
  const std::string failure = run_launches(&launch, 1, Author::kUser);
  fflush(stdout);  // For what the kernel printed.
  return failure.empty() ? hipSuccess : fail(hipErrorLaunchFailure, failure);
}

struct ListedLaunch {
  const KernelRecord* kernel;
  const Index* grid_and_block;
  void** arguments;
};

// Not part of HIP. Runs built-in kernels in order, until one fails. The caller has checked the launches.
HIP_ENTRY Status hipkernLaunchAll(const ListedLaunch* listed, int count) {
  std::vector<Launch> launches;
  launches.reserve(count);
  for (const ListedLaunch* one = listed; one != listed + count; ++one) {
    const Index* const sizes = one->grid_and_block;
    launches.push_back({one->kernel, one->arguments, sizes[0], sizes[1], wave_size(), nullptr});
  }
  const std::string failure = run_launches(launches.data(), count, Author::kBuiltIn);
  return failure.empty() ? hipSuccess : fail(hipErrorLaunchFailure, failure);
}

// Not part of HIP. Sets the bounds for this thread's launches of a sanitized kernel. A null module clears them.
HIP_ENTRY Status hipkernSetBounds(Module* module, const Range* arrays, size_t count, size_t shared_bytes,
                                  int follows_pointers) {
  delete std::exchange(next_bounds, nullptr);
  if (!module) return hipSuccess;
  if (!modules.contains(module)) return fail(hipErrorInvalidHandle);
  next_bounds = new Bounds(module->symbols, {arrays, arrays + count}, shared_bytes, follows_pointers);
  return hipSuccess;
}

}  // namespace hipkern::cpu
