"""The calls of HIP and CUDA. The CPU platform exports those of HIP that it needs."""

from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any

_HANDLE = c_void_p
_NEW_HANDLE = POINTER(c_void_p)
_NEW_INT = POINTER(c_int)
_NEW_SIZE = POINTER(c_size_t)

# Our name: (HIP symbol, CUDA symbol, argument types). Each call returns a status.
CALLS: dict[str, tuple[str, str, tuple[Any, ...]]] = {
    "init": ("hipInit", "cuInit", (c_uint,)),
    "version": ("hipRuntimeGetVersion", "cuDriverGetVersion", (_NEW_INT,)),
    "device_count": ("hipGetDeviceCount", "cuDeviceGetCount", (_NEW_INT,)),
    "synchronize": ("hipDeviceSynchronize", "cuCtxSynchronize", ()),
    "memory_info": ("hipMemGetInfo", "cuMemGetInfo_v2", (_NEW_SIZE, _NEW_SIZE)),
    "malloc": ("hipMalloc", "cuMemAlloc_v2", (_NEW_HANDLE, c_size_t)),
    "free": ("hipFree", "cuMemFree_v2", (c_void_p,)),
    "malloc_pinned": ("hipHostMalloc", "cuMemHostAlloc", (_NEW_HANDLE, c_size_t, c_uint)),
    "free_pinned": ("hipHostFree", "cuMemFreeHost", (c_void_p,)),
    "upload": ("hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync_v2", (c_void_p, c_void_p, c_size_t, _HANDLE)),
    "download": ("hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync_v2", (c_void_p, c_void_p, c_size_t, _HANDLE)),
    "stream_create": ("hipStreamCreateWithFlags", "cuStreamCreate", (_NEW_HANDLE, c_uint)),
    "stream_destroy": ("hipStreamDestroy", "cuStreamDestroy_v2", (_HANDLE,)),
    "stream_synchronize": ("hipStreamSynchronize", "cuStreamSynchronize", (_HANDLE,)),
    "stream_query": ("hipStreamQuery", "cuStreamQuery", (_HANDLE,)),
    "stream_wait": ("hipStreamWaitEvent", "cuStreamWaitEvent", (_HANDLE, _HANDLE, c_uint)),
    "event_create": ("hipEventCreateWithFlags", "cuEventCreate", (_NEW_HANDLE, c_uint)),
    "event_destroy": ("hipEventDestroy", "cuEventDestroy_v2", (_HANDLE,)),
    "event_record": ("hipEventRecord", "cuEventRecord", (_HANDLE, _HANDLE)),
    "event_synchronize": ("hipEventSynchronize", "cuEventSynchronize", (_HANDLE,)),
    "event_query": ("hipEventQuery", "cuEventQuery", (_HANDLE,)),
    "event_elapsed": ("hipEventElapsedTime", "cuEventElapsedTime", (POINTER(c_float), _HANDLE, _HANDLE)),
    "module_load": ("hipModuleLoadData", "cuModuleLoadData", (_NEW_HANDLE, c_char_p)),
    "module_unload": ("hipModuleUnload", "cuModuleUnload", (_HANDLE,)),
    "module_function": ("hipModuleGetFunction", "cuModuleGetFunction", (_NEW_HANDLE, _HANDLE, c_char_p)),
    "module_variable": ("hipModuleGetGlobal", "cuModuleGetGlobal_v2", (_NEW_HANDLE, _NEW_SIZE, _HANDLE, c_char_p)),
    "function_attribute": ("hipFuncGetAttribute", "cuFuncGetAttribute", (_NEW_INT, c_int, _HANDLE)),
    "occupancy": (
        "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
        "cuOccupancyMaxActiveBlocksPerMultiprocessor",
        (_NEW_INT, _HANDLE, c_int, c_size_t),
    ),
}

# The argument types of the calls that only one vendor has, by symbol.
HIP_CALLS: dict[str, tuple[Any, ...]] = {
    "hipGetErrorName": (c_int,),
    "hipGetErrorString": (c_int,),
    "hipGetLastError": (),
    "hipPeekAtLastError": (),
    "hipGetDevice": (_NEW_INT,),
    "hipSetDevice": (c_int,),
    "hipGetDeviceProperties": (c_void_p, c_int),
    "hipGetDevicePropertiesR0600": (c_void_p, c_int),
    "hipDeviceGetPCIBusId": (c_char_p, c_int, c_int),
    "hipModuleLaunchKernel": (_HANDLE, *[c_uint] * 7, _HANDLE, c_void_p, c_void_p),
}
CUDA_CALLS: dict[str, tuple[Any, ...]] = {
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGet": (_NEW_INT, c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceTotalMem_v2": (_NEW_SIZE, c_int),
    "cuDeviceGetAttribute": (_NEW_INT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_NEW_HANDLE, c_int),
    "cuCtxGetCurrent": (_NEW_HANDLE,),
    "cuCtxSetCurrent": (_HANDLE,),
    "cuModuleGetFunctionCount": (POINTER(c_uint), _HANDLE),
    "cuModuleEnumerateFunctions": (_NEW_HANDLE, c_uint, _HANDLE),
    "cuFuncLoad": (_HANDLE,),
    "cuFuncGetName": (POINTER(c_char_p), _HANDLE),
    "cuFuncGetParamInfo": (_HANDLE, c_size_t, _NEW_SIZE, _NEW_SIZE),
    "cuFuncSetAttribute": (_HANDLE, c_int, c_int),
    "cuGraphCreate": (_NEW_HANDLE, c_uint),
    "cuGraphAddKernelNode": (_NEW_HANDLE, _HANDLE, _NEW_HANDLE, c_size_t, c_char_p),
    "cuGraphInstantiateWithFlags": (_NEW_HANDLE, _HANDLE, c_ulonglong),
    "cuGraphLaunch": (_HANDLE, _HANDLE),
    "cuGraphDestroy": (_HANDLE,),
    "cuLaunchKernelEx": (c_void_p, _HANDLE, c_void_p, c_void_p),
}

# Statuses, flags and attributes that both vendors number alike.
OUT_OF_MEMORY = 2
NO_DEVICE = 100
NO_BINARY_FOR_DEVICE = 209
NOT_FOUND = 500
NOT_READY = 600

EVENT_WITHOUT_TIME = 0x2
PINNED_PORTABLE_AND_MAPPED = 0x1 | 0x2

FUNCTION_MAX_BLOCK_SIZE = 0
FUNCTION_SHARED_BYTES = 1
FUNCTION_LOCAL_BYTES = 3
FUNCTION_REGISTERS = 4
