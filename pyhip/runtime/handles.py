"""Owns what the runtime's calls make, so that each is released exactly once, wherever Ctrl-C falls."""

import ctypes
import functools
import operator
import sys
import warnings
from collections.abc import Callable
from types import SimpleNamespace

from pyhip.errors import ClosedError, DriverError
from pyhip.runtime.api import Api, is_lost
from pyhip.runtime.platforms.driver import Driver

Release = Callable[[object], object]


def clean_up(driver: Driver, release: Callable[..., object], *arguments: object) -> None:
    """Releases something where no caller is there to catch an error."""
    if driver.is_inherited():  # The child inherited the object, but not what it stands for.
        return
    try:
        release(*arguments)
    except DriverError as error:
        # After a kernel has faulted every call fails, and the next one with a caller says so.
        if not is_lost(driver, error.status):
            warnings.warn(str(error), ResourceWarning, stacklevel=2)


def when_idle(api: Api, release: Release) -> Release:
    """For what queued work may still use. CUDA does not promise that a release waits for that."""
    return functools.partial(_release_when_idle, api, release)


def _release_when_idle(api: Api, release: Release, handle: object) -> None:
    try:
        clean_up(api.driver, api.synchronize)
    finally:
        release(handle)


class _Taking(SimpleNamespace):
    """An argument for which ctypes calls `take`, with no bytecode from then until its own call has been made."""

    _as_parameter_ = property(operator.methodcaller("take"))


class Resource(list[ctypes.c_void_p]):
    """Holds one handle or address for just as long as the runtime does, and releases it when it is dropped.

    Python raises KeyboardInterrupt between bytecodes, so a note made before or after a call can be wrong. Instead the
    call that makes the handle writes it into this list, and ctypes takes it out as it makes the call that releases it.
    """

    __slots__ = ("_driver", "_release", "value")

    def __init__(self, driver: Driver, release: Release, make: Callable[..., None], *arguments: object) -> None:
        self._driver, self._release = driver, release
        self.append(ctypes.c_void_p())
        try:
            make(self[0], *arguments)
        except DriverError:
            self.clear()  # Whatever a failed call wrote is no handle.
            raise
        self.value = self[0].value or 0

    def release(self) -> None:
        if self and self[0].value:
            clean_up(self._driver, self._release, _Taking(take=self.pop))
        self.clear()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self and not exiting():  # At exit the driver may be gone, and the operating system reclaims everything.
            self.release()


class Handle:
    """Something of the runtime's, released by `close()`. Garbage collection is the safety net."""

    def __init__(self, resource: Resource) -> None:
        self._resource, self._handle, self.closed = resource, resource.value, False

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
        if resource := self.__dict__.pop("_resource", None):  # Of threads that race, one gets it.
            resource.release()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # If Ctrl-C ends this, the resource's own finalizer still comes.
            self.close()

    def __copy__(self) -> "Handle":
        return self  # A second object would outlive the handle.

    def __deepcopy__(self, memo: object) -> "Handle":
        return self


class RawEvent(Handle):
    """An event with the runtime's own flags."""

    def __init__(self, api: Api, flags: int) -> None:
        super().__init__(Resource(api.driver, api.event_destroy, api.event_create, flags))
