"""Devices, and which one each thread has selected."""

import functools
import operator
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from pyhip.errors import ArgumentTypeError, ArgumentValueError, PlatformError
from pyhip.runtime import worker
from pyhip.runtime.api import Api, poll_until_done
from pyhip.runtime.memory import MemoryPool
from pyhip.runtime.platforms.caches import Caches
from pyhip.runtime.platforms.discovery import choose_driver, working_driver
from pyhip.runtime.platforms.driver import Driver

if TYPE_CHECKING:
    from pyhip.runtime.properties import DeviceProperties
    from pyhip.runtime.stream import Stream

_T = TypeVar("_T")


class _Selection(threading.local):
    """What this thread's `with` blocks have selected."""

    device: "Device | None" = None
    stream: "Stream | None" = None
    streams_used: "set[Stream] | None" = None

    def __init__(self) -> None:
        self._outer: list[tuple[Device | None, Stream | None]] = []

    def push(self, device: "Device", stream: "Stream | None") -> None:
        self._outer.append((self.device, self.stream))
        self.device, self.stream = device, stream

    def pop(self) -> None:
        self.device, self.stream = self._outer.pop()


selection = _Selection()


class Device:
    """A GPU, or the CPU standing in for one. `with device:` makes it this thread's current device."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.ordinal = driver, ordinal
        self.hardware = driver.hardware(ordinal)
        self.platform = driver.platform
        self.name = self.hardware.name
        self.wave_size = self.hardware.wave_size
        self.api = Api(driver, ordinal)
        self.pool = MemoryPool(self.api, str(self), self.hardware.memory_bytes)
        self.failure_checks: list[Callable[[], None]] = []
        """Each raises if a kernel has reported, in a way that the driver does not see, that it did not finish."""

    @functools.cached_property
    def caches(self) -> Caches:
        if setting := os.environ.get("PYHIP_DEVICE_CACHE_BYTES"):
            if not setting.isdecimal():
                raise PlatformError(
                    f"PYHIP_DEVICE_CACHE_BYTES is {setting!r}. Set it to a number of bytes, or unset it."
                )
            return Caches({2: int(setting)}, "PYHIP_DEVICE_CACHE_BYTES")
        self.driver.refuse_if_forked()
        return self.driver.caches(self.ordinal, self.hardware)

    @property
    def is_gpu(self) -> bool:
        return not self.driver.shares_host_memory

    @property
    def model(self) -> str:
        """Equal for devices of one make, whatever their settings. Stores and baselines hold it, so it cannot change."""
        return f"{self.name} ({self.hardware.architecture.partition(':')[0]}, wave{self.wave_size})"

    @property
    def cache_bytes(self) -> int:
        """The size of every cache level that must be displaced for data to be cold."""
        return sum(self.caches.levels.values())

    @property
    def properties(self) -> "DeviceProperties":
        from pyhip.runtime.properties import DeviceProperties  # It finds devices by ordinal, so it imports this file.

        return DeviceProperties.query(self)

    @property
    def allocated_bytes(self) -> int:
        """The bytes that pyhip's live arrays hold."""
        return self.pool.allocated_bytes

    @property
    def free_bytes(self) -> int:
        return self.pool.free_bytes()

    def trim(self) -> None:
        """Hands the memory that pyhip keeps for reuse back to the driver, so that other libraries can have it."""
        self.pool.trim()

    def synchronize(self) -> None:
        """Waits for the work of all streams."""
        poll_until_done(self.api.stream_query, 0)  # The default stream stands for all that take turns with it.
        self.api.synchronize()
        self.raise_reported_failure()

    def raise_reported_failure(self) -> None:
        """Follows each wait for the device, so that nobody takes an unfinished kernel's output for a result."""
        for check in self.failure_checks:
            check()

    def __enter__(self) -> "Device":
        selection.push(self, selection.stream if selection.device is self else None)
        return self

    def __exit__(self, *exception: object) -> None:
        selection.pop()

    def __str__(self) -> str:
        return f"{self.name} ({self.platform}:{self.ordinal}, {self.hardware.architecture})"

    def __repr__(self) -> str:
        return f"<Device {self}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Results name their device, so it travels between processes, as the device of that platform and ordinal."""
        return _device_at, (self.platform, self.ordinal)


DeviceLike = Device | SupportsIndex | None
_devices_by_driver: dict[Driver, tuple[Device, ...]] = {}


def _devices_of(driver: Driver) -> tuple[Device, ...]:
    driver.refuse_if_forked()
    if driver not in _devices_by_driver:
        # Racing threads must end up with the same objects.
        _devices_by_driver.setdefault(driver, tuple(Device(driver, n) for n in range(driver.device_count)))
    return _devices_by_driver[driver]


def _device_at(platform: str, ordinal: int) -> Device:
    return _devices_of(working_driver(platform))[ordinal]


def one_per_device(make: Callable[[Device], _T]) -> Callable[[Device], _T]:
    """Like `functools.cache`, but threads that race for the first call get the same object."""
    made: dict[Device, _T] = {}

    def find(device: Device) -> _T:
        device.driver.refuse_if_forked()  # Its locks may have been held at the fork.
        return made[device] if device in made else made.setdefault(device, make(device))

    return find


chosen_platform = functools.cache(choose_driver)


def devices() -> list[Device]:
    """The devices of the chosen platform. The first call loads its runtime."""
    return list(_devices_of(chosen_platform()[0]))


def started_devices() -> list[Device]:
    """The devices of each runtime that is already loaded. It loads none."""
    return [found for driver, group in list(_devices_by_driver.items()) if not driver.forked for found in group]


@functools.cache
def _default_device(worker_number: int) -> Device:
    found = devices()
    return found[worker_number % len(found)]


def device(which: DeviceLike = None) -> Device:
    """The device with that ordinal, or the current one."""
    if which is None:
        current = selection.device or _default_device(worker.number)
        if current.driver.forked:
            current.driver.refuse_if_forked()
        return current
    if isinstance(which, Device):
        return which
    try:
        ordinal = operator.index(which)
    except TypeError:
        raise ArgumentTypeError(f"a device is a pyhip.Device or an ordinal, not {which!r}") from None
    found = devices()
    if not 0 <= ordinal < len(found):
        raise ArgumentValueError(
            f"there is no device {ordinal}. The {found[0].platform} platform has ordinals 0 to {len(found) - 1}."
        )
    return found[ordinal]


@functools.cache
def host_device() -> Device:
    """The CPU as a device, whichever platform was chosen. It works on host arrays, and starts no GPU runtime."""
    return _device_at("cpu", 0)


def synchronize(which: DeviceLike = None) -> None:
    """Waits for all work on a device, by default the current one."""
    device(which).synchronize()
