"""What each call of the table answers to a mistake. The CPU platform must answer as HIP 6.3 does."""

import ctypes
import functools
from ctypes import c_float, c_int, c_size_t, c_void_p

import pytest

import pyhip
from pyhip.errors import DriverError
from pyhip.runtime.api import is_done, query_handle, query_int
from pyhip.runtime.packing import Packing
from pyhip.runtime.platforms.calls import EVENT_WITHOUT_TIME, NOT_READY

SOURCE = """
    __device__ int variable;
    __global__ void takes_a_pointer(int* out) { if (out) *out = variable; }
    __global__ void __launch_bounds__(64) takes_nothing() {}
    __global__ void waits(volatile int* flag) { while (!*flag) {} }
"""
OK, VALUE, MEMORY, CONFIGURATION, DEVICE, IMAGE, NO_BINARY, PTX = 0, 1, 2, 9, 101, 200, 209, 218
HANDLE, NOT_FOUND, RESOURCES, DESTROYED, LAUNCH = 400, 500, 701, 709, 719
UNDEFINED = ()
"""CUDA promises nothing, or has no such limit."""
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
EMPTY_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__" + bytes(99)


class Scene:
    """Live and stale objects of each kind. A stale one is made last, so that nothing takes over its address."""

    def __init__(self, device, module):
        self.driver, self.api = device.driver, device.api
        self.kernel, self.bounded = module["takes_a_pointer"], module["takes_nothing"]
        self.module, self.image = self.kernel._image.handle, self.kernel._image.code.image
        self.memory = query_handle(self.api.malloc, 64)
        self.host = ctypes.create_string_buffer(2**22)
        self.unrecorded = query_handle(self.api.event_create, 0)
        self.timed, self.untimed = (query_handle(self.api.event_create, flags) for flags in (0, EVENT_WITHOUT_TIME))
        for event in (self.timed, self.untimed):
            self.api.event_record(event, 0)
        self.api.synchronize()

    def close(self):
        self.api.free(self.memory)
        for event in (self.unrecorded, self.timed, self.untimed):
            self.api.event_destroy(event)

    def stale(self, kind):
        make, argument, release = {
            "memory": (self.api.malloc, 64, self.api.free),
            "stream": (self.api.stream_create, 0, self.api.stream_destroy),
            "event": (self.api.event_create, 0, self.api.event_destroy),
            "module": (self.api.module_load, self.image, self.api.module_unload),
        }[kind]
        release(handle := query_handle(make, argument))
        return handle

    def find(self, module, name):
        query_handle(self.api.module_function, module, name)

    def variable(self, module, name):
        self.api.module_variable(c_void_p(), c_size_t(), module, name)

    def launch(self, grid=(1, 1, 1), block=(1, 1, 1), shared_bytes=0, stream=0, function=None, has_arguments=True):
        """Makes the launch call that pyhip makes, without pyhip's checks."""
        packing = Packing(self.kernel.parameters)
        buffer, configuration, pointers = packing.new_buffer()
        packing.struct.pack_into(buffer, 0, *grid, *block, shared_bytes, stream, 0)
        parts = dict(zip(("gx", "gy", "gz", "bx", "by", "bz"), (*grid, *block), strict=True))
        parts |= {"shared_bytes": shared_bytes, "stream_pointer": c_void_p(stream), "configuration": configuration}
        parts["function"] = c_void_p(self.kernel.handle if function is None else function)
        parts["pointers"] = pointers if has_arguments else None
        arguments = eval(self.driver.launch_arguments, parts)
        self.api.run(lambda: self.driver.call(self.driver.launch_symbol, *arguments))


# The mistake: (HIP's status, the statuses that CUDA may give, how to make it).
CASES = {
    "init with flags": (VALUE, [VALUE], lambda s: s.api.init(1)),
    "device past the last": (DEVICE, [DEVICE], lambda s: s.driver.hardware(s.driver.device_count)),
    "negative device": (DEVICE, [DEVICE], lambda s: s.driver.hardware(-1)),
    "malloc of nothing": (OK, [VALUE], lambda s: s.api.malloc(c_void_p(), 0)),
    "malloc of too much": (MEMORY, [MEMORY], lambda s: s.api.malloc(c_void_p(), 2**50)),
    "malloc without a result": (VALUE, [VALUE], lambda s: s.api.malloc(None, 64)),
    "pinning too much": (MEMORY, [MEMORY], lambda s: s.api.malloc_pinned(c_void_p(), 2**50, 0)),
    "pinning with clashing flags": (VALUE, [VALUE], lambda s: s.api.malloc_pinned(c_void_p(), 64, 0xC0000000)),
    "free of null": (OK, [OK], lambda s: s.api.free(0)),
    "free twice": (VALUE, [VALUE], lambda s: s.api.free(s.stale("memory"))),
    "free of host memory": (VALUE, [VALUE], lambda s: s.api.free(s.host)),
    "unpinning host memory": (VALUE, [VALUE], lambda s: s.api.free_pinned(s.host)),
    "upload of nothing": (OK, [OK], lambda s: s.api.upload(0, 0, 0, 0)),
    "upload to null": (VALUE, [VALUE], lambda s: s.api.upload(0, s.host, 8, 0)),
    "upload to host memory": (VALUE, UNDEFINED, lambda s: s.api.upload(s.host, s.host, 8, 0)),
    "upload past the end": (VALUE, [VALUE], lambda s: s.api.upload(s.memory, s.host, len(s.host), 0)),
    "upload on a stale stream": (DESTROYED, UNDEFINED, lambda s: s.api.upload(s.memory, s.host, 8, s.stale("stream"))),
    "download past the end": (VALUE, [VALUE], lambda s: s.api.download(s.host, s.memory + 60, len(s.host), 0)),
    "download of freed memory": (VALUE, UNDEFINED, lambda s: s.api.download(s.host, s.stale("memory"), 8, 0)),
    "stream with unknown flags": (VALUE, [VALUE], lambda s: s.api.stream_create(c_void_p(), 0x40)),
    "stream without a result": (VALUE, [VALUE], lambda s: s.api.stream_create(None, 0)),
    "destroying the default stream": (HANDLE, UNDEFINED, lambda s: s.api.stream_destroy(0)),
    "destroying the thread's stream": (HANDLE, UNDEFINED, lambda s: s.api.stream_destroy(PER_THREAD_STREAM)),
    "destroying a stream twice": (DESTROYED, UNDEFINED, lambda s: s.api.stream_destroy(s.stale("stream"))),
    "waiting for the thread's stream": (OK, [OK], lambda s: s.api.stream_synchronize(PER_THREAD_STREAM)),
    "waiting for a stale stream": (DESTROYED, UNDEFINED, lambda s: s.api.stream_synchronize(s.stale("stream"))),
    "query of a stale stream": (DESTROYED, UNDEFINED, lambda s: s.api.stream_query(s.stale("stream"))),
    "holding for an unrecorded event": (OK, [OK], lambda s: s.api.stream_wait(0, s.unrecorded, 0)),
    "holding for a null event": (HANDLE, [HANDLE], lambda s: s.api.stream_wait(0, 0, 0)),
    "holding with unknown flags": (VALUE, [VALUE], lambda s: s.api.stream_wait(0, s.timed, 0x40)),
    "holding a stale stream": (HANDLE, UNDEFINED, lambda s: s.api.stream_wait(s.stale("stream"), s.timed, 0)),
    "event with unknown flags": (VALUE, [VALUE], lambda s: s.api.event_create(c_void_p(), 0x100)),
    "event with clashing flags": (VALUE, [VALUE], lambda s: s.api.event_create(c_void_p(), 0xC0000000)),
    "timed event between processes": (VALUE, [VALUE], lambda s: s.api.event_create(c_void_p(), 0x4)),
    "event without a result": (VALUE, [VALUE], lambda s: s.api.event_create(None, 0)),
    "destroying a null event": (HANDLE, [HANDLE], lambda s: s.api.event_destroy(0)),
    "destroying an event twice": (DESTROYED, UNDEFINED, lambda s: s.api.event_destroy(s.stale("event"))),
    "recording a null event": (HANDLE, [HANDLE], lambda s: s.api.event_record(0, 0)),
    "recording on a stale stream": (DESTROYED, UNDEFINED, lambda s: s.api.event_record(s.timed, s.stale("stream"))),
    "waiting for an unrecorded event": (OK, [OK], lambda s: s.api.event_synchronize(s.unrecorded)),
    "waiting for a null event": (HANDLE, [HANDLE], lambda s: s.api.event_synchronize(0)),
    "query of an unrecorded event": (OK, [OK], lambda s: s.api.event_query(s.unrecorded)),
    "query of a null event": (HANDLE, [HANDLE], lambda s: s.api.event_query(0)),
    "time of an unrecorded event": (HANDLE, [HANDLE], lambda s: s.api.event_elapsed(c_float(), s.timed, s.unrecorded)),
    "time of an untimed event": (HANDLE, [HANDLE], lambda s: s.api.event_elapsed(c_float(), s.timed, s.untimed)),
    "time without a result": (VALUE, UNDEFINED, lambda s: s.api.event_elapsed(None, s.timed, s.timed)),
    "loading null": (VALUE, [VALUE], lambda s: s.api.module_load(c_void_p(), None)),
    "loading text": (IMAGE, [IMAGE, PTX], lambda s: s.api.module_load(c_void_p(), b"plain text" + bytes(99))),
    "loading an empty bundle": (NO_BINARY, [IMAGE, PTX], lambda s: s.api.module_load(c_void_p(), EMPTY_BUNDLE)),
    "loading without a result": (VALUE, [VALUE], lambda s: s.api.module_load(None, s.image)),
    "unloading null": (HANDLE, [HANDLE, VALUE], lambda s: s.api.module_unload(0)),
    "unloading twice": (NOT_FOUND, UNDEFINED, lambda s: s.api.module_unload(s.stale("module"))),
    "absent kernel": (NOT_FOUND, [NOT_FOUND], lambda s: s.find(s.module, b"absent")),
    "variable as kernel": (NOT_FOUND, [NOT_FOUND], lambda s: s.find(s.module, b"variable")),
    "kernel without a name": (VALUE, [VALUE, NOT_FOUND], lambda s: s.find(s.module, b"")),
    "kernel of a null module": (HANDLE, [HANDLE], lambda s: s.find(0, b"k")),
    "kernel of stale module": (NOT_FOUND, UNDEFINED, lambda s: s.find(s.stale("module"), b"k")),
    "absent variable": (NOT_FOUND, [NOT_FOUND], lambda s: s.variable(s.module, b"absent")),
    "variable without a name": (VALUE, [VALUE, NOT_FOUND], lambda s: s.variable(s.module, b"")),
    "variable of a null module": (HANDLE, [HANDLE], lambda s: s.variable(0, b"variable")),
    "variable of a stale module": (NOT_FOUND, UNDEFINED, lambda s: s.variable(s.stale("module"), b"variable")),
    "variable's size alone": (OK, [OK], lambda s: s.api.module_variable(None, c_size_t(), s.module, b"variable")),
    "unknown attribute": (VALUE, [VALUE], lambda s: s.api.function_attribute(c_int(), 9999, s.kernel.handle)),
    "last attribute": (OK, [OK], lambda s: s.api.function_attribute(c_int(), 9, s.kernel.handle)),
    "attribute of null": (HANDLE, [HANDLE], lambda s: s.api.function_attribute(c_int(), 0, 0)),
    "occupancy of no threads": (VALUE, [VALUE], lambda s: s.api.occupancy(c_int(), s.kernel.handle, 0, 0)),
    "occupancy of null": (VALUE, [HANDLE, VALUE], lambda s: s.api.occupancy(c_int(), 0, 64, 0)),
    "launch of null": (HANDLE, [HANDLE], lambda s: s.launch(function=0)),
    "launch of no blocks": (CONFIGURATION, [VALUE], lambda s: s.launch(grid=(1, 0, 1))),
    "launch of no threads": (CONFIGURATION, [VALUE], lambda s: s.launch(block=(0, 1, 1))),
    "launch of too wide a grid": (VALUE, [VALUE], lambda s: s.launch(grid=(2**31, 1, 1))),
    "launch of too high a grid": (VALUE, [VALUE], lambda s: s.launch(grid=(1, 2**21, 1))),
    "launch of 2**32 threads": (CONFIGURATION, UNDEFINED, lambda s: s.launch((2**22, 1, 1), (1024, 1, 1))),
    "launch of too large a block": (VALUE, [VALUE], lambda s: s.launch(block=(64, 32, 1))),
    "launch past bound": (LAUNCH, [VALUE, RESOURCES], lambda s: s.launch(block=(65, 1, 1), function=s.bounded.handle)),
    "launch with too much shared memory": (VALUE, [VALUE], lambda s: s.launch(shared_bytes=2**20)),
    "launch without its arguments": (VALUE, [VALUE], lambda s: s.launch(has_arguments=False)),
    "launch that needs no arguments": (OK, [OK], lambda s: s.launch(function=s.bounded.handle, has_arguments=False)),
    "launch on the legacy stream": (OK, [OK], lambda s: s.launch(stream=LEGACY_STREAM)),
    "launch on a stale stream": (VALUE, UNDEFINED, lambda s: s.launch(stream=s.stale("stream"))),
}


@pytest.fixture(scope="module")
def module(compiled):
    return compiled(SOURCE)


@pytest.fixture(scope="module")
def scene(device, module):
    scene = Scene(device, module)
    yield scene
    scene.close()


@pytest.fixture
def hip(device):
    if device.platform == "nvidia":
        pytest.skip("CUDA's driver keeps no last error")
    return device.driver.library


def answer(action):
    try:
        action()
    except DriverError as error:
        return error.status, str(error)
    return OK, "no error"


@pytest.mark.parametrize("mistake", CASES)
def test_a_mistake_gets_the_runtime_s_own_status_and_harms_nothing(device, scene, mistake):
    hip_status, cuda_statuses, make = CASES[mistake]
    expected = cuda_statuses if device.platform == "nvidia" else [hip_status]
    if expected is UNDEFINED or (device.platform == "amd" and not device.driver.version.startswith("6.3.")):
        pytest.skip("this runtime gives other answers, and may crash")
    status, message = answer(functools.partial(make, scene))
    assert status in expected, f"{mistake} on {device}, runtime {device.driver.version}: {status}, {message}"
    scene.launch()
    device.synchronize()


def test_no_block_is_resident_that_cannot_be_launched(scene):
    def resident(threads, shared_bytes):
        return query_int(scene.api.occupancy, scene.kernel.handle, threads, shared_bytes)

    assert (resident(64, 0) > 0, resident(2048, 0), resident(64, 2**20)) == (True, 0, 0)


def test_work_is_not_ready_until_it_has_run(device, module):
    api, flag = device.api, pyhip.pinned_empty(1, "i4")
    stream, start, stop = pyhip.Stream(), pyhip.Event(), pyhip.Event()
    queries = [
        lambda: api.stream_query(stream.handle),
        lambda: api.event_query(stop.handle),
        lambda: api.event_elapsed(c_float(), start.handle, stop.handle),
    ]
    flag[0] = not device.driver.asynchronous
    try:
        start.record(stream)
        module["waits"].launch(1, 1, c_void_p(flag.ctypes.data), stream=stream)
        stop.record(stream)
        early = [answer(query)[0] for query in queries]
    finally:
        flag[0] = 1
    stream.synchronize()
    assert early == [NOT_READY if device.driver.asynchronous else OK] * 3
    assert [answer(query)[0] for query in queries] == [OK] * 3


def test_the_timer_s_events_can_be_made_and_read(device):
    api = device.api
    start, stop = (query_handle(api.event_create, device.driver.timer_event_flags) for _ in range(2))
    for event in (start, stop):
        api.event_record(event, 0)
    device.synchronize()
    assert is_done(api.event_query, stop)
    api.event_elapsed(milliseconds := c_float(-1), start, stop)
    assert milliseconds.value >= 0
    for event in (start, stop):
        api.event_destroy(event)


def test_a_failure_that_pyhip_has_raised_is_not_left_for_another_library(hip, scene):
    assert answer(lambda: scene.api.free(scene.host))[0] == VALUE
    assert hip.hipGetLastError() == OK


def test_a_poll_that_is_not_ready_leaves_another_library_s_failure_alone(hip, device):
    assert hip.hipSetDevice(99999) == DEVICE
    device.driver.take_error(NOT_READY)
    assert (hip.hipGetLastError(), hip.hipGetLastError()) == (DEVICE, OK)


def test_an_event_serves_only_its_own_device(run_python):
    script = """
        import pyhip
        first, second = (pyhip.Event(n).record() for n in range(2))
        for misuse in (lambda: second.seconds_since(first), lambda: second.device.api.event_record(first.handle, 0)):
            try:
                misuse()
            except pyhip.Error as error:
                print(error.status)
    """
    assert run_python(script, PYHIP_PLATFORM="cpu", PYHIP_CPU_DEVICES=2).stdout.split() == [str(HANDLE)] * 2
