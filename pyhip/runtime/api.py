"""The call table bound to one device, and the handles that its calls create."""

import ctypes
import functools
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from pyhip.errors import ClosedError, DriverError, OutOfMemoryError
from pyhip.runtime.platforms.calls import NOT_READY, OUT_OF_MEMORY
from pyhip.runtime.platforms.driver import Driver, keeping_gil

# Illegal address, time-out, assertion, the hardware's five exceptions, and any other. HIP has some of CUDA's.
_KERNEL_FAULT_STATUSES = (700, 702, 710, 714, 715, 716, 717, 718, 719)
_AFTER_KERNEL_FAULT = (
    "A kernel that was launched earlier has faulted, and this process cannot use the device again. To find the line, "
    "run it with PYHIP_PLATFORM=cpu and compile(..., sanitize=True)."
)
_POLLING_SPIN_S, _POLLING_SHARE, _MAX_POLLING_PAUSE_S = 0.02, 0.005, 1e-3


def _is_lost(driver: Driver, status: int) -> bool:
    return status in _KERNEL_FAULT_STATUSES and driver.asynchronous


class Api:
    """`api.<name>(...)` makes that call of the table on this device, from any thread, and raises if it fails."""

    def __init__(self, driver: Driver, ordinal: int, keep_gil: bool = False) -> None:
        """`keep_gil` suits only calls that do not wait."""
        self.driver, self.ordinal, self._keep_gil = driver, ordinal, keep_gil

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("_"):
            raise AttributeError(name)
        driver = self.driver
        driver.refuse_if_forked()
        function = driver.bind_shared(name)
        call = driver.on_device(self.ordinal, keeping_gil(function) if self._keep_gil else function)

        def checked(*arguments: object) -> None:
            if driver.forked:
                driver.refuse_if_forked()
            if status := call(*arguments):
                self._fail(status, function.__name__)

        setattr(self, name, checked)
        return checked

    def _fail(self, status: int, symbol: str) -> NoReturn:
        cause = f"{symbol} failed: {self.driver.take_error(status)}"
        if status == OUT_OF_MEMORY:
            raise OutOfMemoryError(f"{cause}. Close unused arrays and modules, and call the device's trim().", status)
        raise DriverError(f"{cause}. {_AFTER_KERNEL_FAULT}" if _is_lost(self.driver, status) else cause, status)

    def run(self, action: Callable[[], object]) -> Any:
        """Runs an action that makes calls of the driver's own, with this device selected."""
        self.driver.refuse_if_forked()
        return self._selecting(action)

    def retry_if_unselected(self, status: int, launch: Callable[[], int]) -> int:
        """The final status of a launch that was first tried without selecting the device."""
        return int(self.run(launch)) if status in self.driver.wrong_context_statuses else status

    @functools.cached_property
    def _selecting(self) -> Callable[..., object]:
        return self.driver.on_device(self.ordinal, lambda action: action())


def create(call: Callable[..., None], *arguments: object, undo: Callable[[int], object] | None = None) -> int:
    """Makes a call whose first argument receives a handle or an address, and returns that.

    Ctrl-C during the call is raised when it has succeeded. `undo` then releases what nobody will own.
    """
    handle = ctypes.c_void_p()
    try:
        call(handle, *arguments)
    except KeyboardInterrupt:
        if undo and handle.value:
            undo(handle.value)
        raise
    return handle.value or 0


def query_int(call: Callable[..., None], *arguments: object) -> int:
    value = ctypes.c_int()
    call(value, *arguments)
    return value.value


def is_done(query: Callable[..., None], handle: int) -> bool:
    try:
        query(handle)
    except DriverError as error:
        if error.status != NOT_READY:
            raise
        return False
    return True


def poll_until_done(query: Callable[..., None], handle: int) -> None:
    """Comes before one of the runtime's own waits, which Ctrl-C does not end. Only the main thread gets signals."""
    if threading.current_thread() is threading.main_thread():
        started = time.monotonic()
        while not is_done(query, handle):
            if (waited_s := time.monotonic() - started) > _POLLING_SPIN_S:
                time.sleep(min(waited_s * _POLLING_SHARE, _MAX_POLLING_PAUSE_S))


def clean_up(driver: Driver, release: Callable[..., object], *arguments: object) -> None:
    """Releases something where no caller is there to catch an error."""
    if driver.forked:  # The child inherited the object, but not what it stands for.
        return
    try:
        release(*arguments)
    except DriverError as error:
        # After a kernel has faulted every call fails, and the next one with a caller says so.
        if not _is_lost(driver, error.status):
            warnings.warn(str(error), ResourceWarning, stacklevel=2)


def release_when_idle(api: Api, release: Callable[[int], object], handle: int) -> None:
    """For what queued work may still use. It is released even if the wait fails or is interrupted."""
    try:
        clean_up(api.driver, api.synchronize)
    finally:
        clean_up(api.driver, release, handle)


class Handle:
    """Something of the runtime's, released once, by `close()`. Garbage collection is the safety net."""

    def __init__(self, driver: Driver, handle: int, release: Callable[[int], object]) -> None:
        self._handle = handle
        self.closed = False
        self._release = weakref.finalize(self, clean_up, driver, release, handle)
        # At exit the driver may be gone, and the operating system reclaims everything.
        self._release.atexit = False

    @property
    def handle(self) -> int:
        """The runtime's own handle."""
        if self.closed:
            raise ClosedError(
                f"this {type(self).__name__.lower()} is closed. Use it before close(), or make a new one."
            )
        return self._handle

    def close(self) -> None:
        self.closed = True
        self._release()

    def __copy__(self) -> "Handle":
        return self  # A second object would outlive the handle.

    def __deepcopy__(self, memo: object) -> "Handle":
        return self


class RawEvent(Handle):
    """An event with the runtime's own flags."""

    def __init__(self, api: Api, flags: int) -> None:
        super().__init__(api.driver, create(api.event_create, flags, undo=api.event_destroy), api.event_destroy)
