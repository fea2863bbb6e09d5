"""The call table bound to one device."""

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from pyhip.errors import DriverError, OutOfMemoryError
from pyhip.runtime.platforms.calls import NOT_READY, OUT_OF_MEMORY
from pyhip.runtime.platforms.driver import Driver

# Illegal address, time-out, assertion, the hardware's five exceptions, and any other. HIP has some of CUDA's.
_KERNEL_FAULT_STATUSES = (700, 702, 710, 714, 715, 716, 717, 718, 719)
_AFTER_KERNEL_FAULT = (
    "A kernel that was launched earlier has faulted, and this process cannot use the device again. To find the line, "
    "run it with PYHIP_PLATFORM=cpu and compile(..., sanitize=True)."
)
_POLLING_SPIN_S, _POLLING_SHARE, _MAX_POLLING_PAUSE_S = 0.02, 0.005, 1e-3


def is_lost(driver: Driver, status: int) -> bool:
    return status in _KERNEL_FAULT_STATUSES and driver.asynchronous


class Api:
    """`api.<name>(...)` makes that call of the table on this device, from any thread, and raises if it fails."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.ordinal = driver, ordinal

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("_"):
            raise AttributeError(name)
        driver = self.driver
        driver.refuse_if_forked()
        function = driver.bind_shared(name)
        call = driver.on_device(self.ordinal, function)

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
        raise DriverError(f"{cause}. {_AFTER_KERNEL_FAULT}" if is_lost(self.driver, status) else cause, status)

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


def query_handle(call: Callable[..., None], *arguments: object) -> int:
    handle = ctypes.c_void_p()
    call(handle, *arguments)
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
