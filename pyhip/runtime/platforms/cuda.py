"""NVIDIA's driver API."""

import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from enum import IntEnum

from pyhip.runtime.platforms.caches import Caches
from pyhip.runtime.platforms.calls import CUDA_CALLS
from pyhip.runtime.platforms.driver import Call, Driver, Hardware


class Attribute(IntEnum):
    """CUdevice_attribute, without the CU_DEVICE_ATTRIBUTE_ prefix. The Y and Z limits follow their X."""

    MAX_BLOCK_DIM_X = 2
    MAX_GRID_DIM_X = 5
    WARP_SIZE = 10
    MULTIPROCESSOR_COUNT = 16
    L2_CACHE_SIZE = 38
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


_INVALID_VALUE, _INVALID_CONTEXT, _INVALID_HANDLE = 1, 201, 400
_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
# CUDA_KERNEL_NODE_PARAMS_v1: function, grid, block, shared bytes, and two forms of arguments.
_KERNEL_NODE = "P7IPP"


class _Answers(threading.local):
    """Room for what each call asks the driver first. Making it anew would take as long as the question."""

    def __init__(self) -> None:
        self.context = (found := c_void_p()), byref(found)


_answers = _Answers()


class CudaDriver(Driver):
    platform = "nvidia"
    column = 1
    own_calls = CUDA_CALLS
    dlpack_device_type = 2
    dlpack_default_stream = 1
    # It takes its configuration as a struct, and ctypes charges for each argument.
    launch_symbol = "cuLaunchKernelEx"
    launch_arguments = "configuration, function, pointers, None"
    wrong_context_statuses = (_INVALID_CONTEXT, _INVALID_HANDLE)

    def format_version(self, number: int) -> str:
        return f"{number // 1000}.{number % 1000 // 10}"

    @functools.cache  # noqa: B019  # It holds no state, and polling an event fails all the time.
    def take_error(self, status: int) -> str:
        name, text = c_char_p(), c_char_p()
        # Both leave a null pointer for a status that they do not know.
        self.bind("cuGetErrorName")(status, byref(name))
        self.bind("cuGetErrorString")(status, byref(text))
        return f"{text.value.decode()} ({name.value.decode()})" if name.value and text.value else f"status {status}"

    def _device(self, ordinal: int) -> c_int:
        device = c_int()
        self.call("cuDeviceGet", byref(device), ordinal)
        return device

    def hardware(self, ordinal: int) -> Hardware:
        device = self._device(ordinal)
        name, memory_bytes = ctypes.create_string_buffer(256), c_size_t()
        self.call("cuDeviceGetName", name, len(name), device)
        self.call("cuDeviceTotalMem_v2", byref(memory_bytes), device)

        def read(attribute: int) -> int:
            value = c_int()
            self.call("cuDeviceGetAttribute", byref(value), attribute, device)
            return value.value

        block_x, grid_x = Attribute.MAX_BLOCK_DIM_X, Attribute.MAX_GRID_DIM_X
        return Hardware(
            name=name.value.decode(errors="replace"),
            architecture=f"sm_{read(Attribute.COMPUTE_CAPABILITY_MAJOR)}{read(Attribute.COMPUTE_CAPABILITY_MINOR)}",
            multi_processor_count=read(Attribute.MULTIPROCESSOR_COUNT),
            memory_bytes=memory_bytes.value,
            wave_size=read(Attribute.WARP_SIZE),
            max_block=(read(block_x), read(block_x + 1), read(block_x + 2)),
            max_grid=(read(grid_x), read(grid_x + 1), read(grid_x + 2)),
            max_shared_bytes=read(Attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
            l2_bytes=read(Attribute.L2_CACHE_SIZE),
        )

    def caches(self, ordinal: int, hardware: Hardware) -> Caches:
        return Caches({2: hardware.l2_bytes}, "the driver's L2 size")

    @functools.cache  # noqa: B019  # A driver lives as long as the process.
    def _context(self, ordinal: int) -> c_void_p:
        # The primary context is the one that PyTorch and CuPy use, so pointers and streams pass between us.
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), self._device(ordinal))
        return context

    def on_device(self, ordinal: int, call: Call) -> Call:
        wanted = (context := self._context(ordinal)).value
        # Handing the interpreter to another thread would cost more than this question does.
        get_context = ctypes.cast(self.bind("cuCtxGetCurrent"), ctypes.PYFUNCTYPE(c_int))
        set_context = self.bind("cuCtxSetCurrent")

        def selecting(*arguments: object) -> int:
            found, reference = _answers.context
            if status := get_context(reference):
                self.check(status, "cuCtxGetCurrent")
            if found.value == wanted:
                return call(*arguments)
            previous = c_void_p(found.value)
            try:
                self.check(set_context(context), "cuCtxSetCurrent")
                return call(*arguments)
            finally:
                # Other libraries read the current context as the current device. With one device, it can stay.
                if previous.value or self.device_count > 1:
                    self.check(set_context(previous), "cuCtxSetCurrent")

        return selecting

    def allow_shared_bytes(self, function: int, nbytes: int) -> None:
        self.call("cuFuncSetAttribute", function, _FUNCTION_MAX_DYNAMIC_SHARED_BYTES, nbytes)

    def replay_chain(self, function: int, count: int) -> Callable[[int], None]:
        graph, executable, node = c_void_p(), c_void_p(), c_void_p()
        parameters = struct.pack(_KERNEL_NODE, function, 1, 1, 1, 1, 1, 1, 0, 0, 0)
        try:
            self.call("cuGraphCreate", byref(graph), 0)
            for n in range(count):
                previous = byref(c_void_p(node.value)) if n else None
                self.call("cuGraphAddKernelNode", byref(node), graph, previous, min(n, 1), parameters)
            self.call("cuGraphInstantiateWithFlags", byref(executable), graph, 0)
        finally:
            if graph.value:
                self.call("cuGraphDestroy", graph)
        return lambda stream: self.call("cuGraphLaunch", executable, stream)

    def list_functions(self, module: int) -> dict[str, list[int]]:
        count = ctypes.c_uint()
        self.call("cuModuleGetFunctionCount", byref(count), module)
        functions = (c_void_p * count.value)()
        if functions:
            self.call("cuModuleEnumerateFunctions", functions, count, module)
        return dict(self._name_and_sizes(c_void_p(function)) for function in functions)

    def _name_and_sizes(self, function: c_void_p) -> tuple[str, list[int]]:
        name, offset, size = c_char_p(), c_size_t(), c_size_t()
        self.call("cuFuncLoad", function)
        self.call("cuFuncGetName", byref(name), function)
        get_parameter = self.bind("cuFuncGetParamInfo")
        sizes = []
        for index in itertools.count():
            status = get_parameter(function, c_size_t(index), byref(offset), byref(size))
            if status == _INVALID_VALUE:  # The driver has no other way to say how many there are.
                break
            self.check(status, "cuFuncGetParamInfo")
            sizes.append(size.value)
        return (name.value or b"").decode(), sizes
