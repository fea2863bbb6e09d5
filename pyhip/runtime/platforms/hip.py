"""AMD's HIP runtime, and the CPU library that exports the same entry points."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyhip.runtime.platforms.caches import Caches, amd_caches, cpu_caches
from pyhip.runtime.platforms.calls import HIP_CALLS
from pyhip.runtime.platforms.driver import Call, Driver, Hardware, Packed


class PropertiesLayout(NamedTuple):
    """The size of hipDeviceProp_t and the offsets of its fields, under their C names."""

    sizeof: int
    name: int
    totalGlobalMem: int
    sharedMemPerBlock: int
    warpSize: int
    maxThreadsDim: int
    maxGridSize: int
    multiProcessorCount: int
    l2CacheSize: int
    gcnArchName: int


# The plain symbol fills the old layout in every version, so the symbol picks the layout. Newest first.
PROPERTIES_LAYOUTS = {
    "hipGetDevicePropertiesR0600": PropertiesLayout(1472, 0, 288, 296, 308, 324, 336, 388, 616, 1160),
    "hipGetDeviceProperties": PropertiesLayout(792, 0, 256, 264, 276, 284, 296, 336, 340, 396),
}

EVENT_WITHOUT_FENCE = 0x20000000
_FIRST_WITHOUT_FENCE = 5_06_00000
_MOST_LISTED_LAUNCHES, _LISTED_LAUNCH_BYTES = 64, struct.calcsize("3P")


class HipDriver(Driver):
    platform = "amd"
    column = 0
    own_calls = HIP_CALLS
    dlpack_device_type = 10
    launch_symbol = "hipModuleLaunchKernel"
    launch_arguments = "function, gx, gy, gz, bx, by, bz, shared_bytes, stream_pointer, pointers, None"
    # A dispatch packet counts threads in 32 bits. Some versions wrap a larger grid and report success.
    max_threads_per_axis = 2**32 - 1

    @property
    def timer_event_flags(self) -> int:
        # An ordinary event writes back and invalidates the caches. That would be timed, and leave warm data cold.
        return EVENT_WITHOUT_FENCE if self.version_number >= _FIRST_WITHOUT_FENCE else 0

    def format_version(self, number: int) -> str:
        return f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}"

    def take_error(self, status: int) -> str:
        name, text = (
            self.bind(symbol, restype=ctypes.c_char_p)(status).decode(errors="replace")
            for symbol in ("hipGetErrorName", "hipGetErrorString")
        )
        # HIP 7 keeps a failure until it is read, and does not count "not ready" as one. So it may be another library's.
        if self.bind("hipPeekAtLastError")() == status:
            self.bind("hipGetLastError")()
        return name if text == name else f"{text} ({name})"

    def hardware(self, ordinal: int) -> Hardware:
        newer, older = PROPERTIES_LAYOUTS
        symbol = newer if hasattr(self.library, newer) else older
        layout = PROPERTIES_LAYOUTS[symbol]
        raw = ctypes.create_string_buffer(layout.sizeof)
        self.call(symbol, raw, ordinal)

        def text(offset: int) -> str:
            return raw.raw[offset : offset + 256].partition(b"\0")[0].decode(errors="replace").strip()

        return Hardware(
            name=text(layout.name),
            architecture=text(layout.gcnArchName),
            multi_processor_count=struct.unpack_from("i", raw, layout.multiProcessorCount)[0],
            memory_bytes=struct.unpack_from("N", raw, layout.totalGlobalMem)[0],
            wave_size=struct.unpack_from("i", raw, layout.warpSize)[0],
            max_block=struct.unpack_from("3i", raw, layout.maxThreadsDim),
            max_grid=struct.unpack_from("3i", raw, layout.maxGridSize),
            max_shared_bytes=struct.unpack_from("N", raw, layout.sharedMemPerBlock)[0],
            l2_bytes=struct.unpack_from("i", raw, layout.l2CacheSize)[0],
        )

    def caches(self, ordinal: int, hardware: Hardware) -> Caches:
        address = ctypes.create_string_buffer(64)
        self.call("hipDeviceGetPCIBusId", address, len(address), ordinal)
        return amd_caches(hardware.architecture, address.value.decode(), hardware.l2_bytes)

    def on_device(self, ordinal: int, call: Call) -> Call:
        if self.device_count == 1:
            return call
        get_device, set_device = self.bind("hipGetDevice"), self.bind("hipSetDevice")

        def selecting(*arguments: object) -> int:
            previous = ctypes.c_int()
            self.check(get_device(ctypes.byref(previous)), "hipGetDevice")
            if previous.value == ordinal:
                return call(*arguments)
            try:
                self.check(set_device(ordinal), "hipSetDevice")
                return call(*arguments)
            finally:
                self.check(set_device(previous), "hipSetDevice")

        return selecting


class CpuDriver(HipDriver):
    platform = "cpu"
    dlpack_device_type = 1
    shares_host_memory = True
    asynchronous = False
    launch_all_symbol = "hipkernLaunchAll"

    def caches(self, ordinal: int, hardware: Hardware) -> Caches:
        return cpu_caches()

    @functools.cached_property
    def _launch_all(self) -> Call:
        call: Call = self.bind(self.launch_all_symbol)
        return call

    def launching_calls(self, launches: Sequence[Packed]) -> list[Callable[[], int]]:
        """Entering the library takes longer than a small kernel does, so those share a call."""
        lists: list[list[int]] = [[]]
        for launch in launches:
            # A `ListedLaunch` of hipkern/cpu/api_module.cpp. The configuration starts with the blocks.
            lists[-1] += launch.function, ctypes.addressof(launch.blocks), ctypes.addressof(launch.pointers)
            if launch.blocks.value > 1 or len(lists[-1]) == 3 * _MOST_LISTED_LAUNCHES:
                lists.append([])  # Python notices Ctrl-C only between calls.
        tables = (struct.pack(f"{len(listed)}P", *listed) for listed in lists if listed)
        return [functools.partial(self._launch_all, table, len(table) // _LISTED_LAUNCH_BYTES) for table in tables]
