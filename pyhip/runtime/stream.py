"""Streams and events."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pyhip.errors import ArgumentTypeError, ArgumentValueError
from pyhip.runtime.api import is_done, poll_until_done
from pyhip.runtime.device import Device, DeviceLike, device as find_device, one_per_device, selection
from pyhip.runtime.handles import Handle, RawEvent, Resource
from pyhip.runtime.platforms.calls import EVENT_WITHOUT_TIME

_STREAM_OF_EACH_THREAD = 2
_T = TypeVar("_T")


class Stream(Handle):
    """A queue of work that runs in order. `with stream:` makes it, and its device, current on this thread.

    Streams run beside each other, but take turns with the default stream. So an array that was filled there is ready
    on any stream, and `to_numpy()` sees what any stream wrote.
    """

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = find_device(device)
        api = self.device.api
        self.device.pool.expect_other_streams()
        super().__init__(Resource(api.driver, api.stream_destroy, api.stream_create, 0))

    def synchronize(self) -> None:
        poll_until_done(self.device.api.stream_query, self.handle)
        self.device.api.stream_synchronize(self.handle)
        self.device.raise_reported_failure()

    @property
    def is_done(self) -> bool:
        return is_done(self.device.api.stream_query, self.handle)

    def wait(self, event: "Event") -> None:
        """Holds back later work on this stream until `event` has happened. The host does not wait."""
        self.device.api.stream_wait(self.handle, _checked(event).handle, 0)

    def __enter__(self) -> "Stream":
        selection.push(self.device, self)
        return self

    def __exit__(self, *exception: object) -> None:
        selection.pop()


class ForeignStream(Stream):
    """Another library's stream. It may not take turns with the default stream, so pyhip orders the two by events."""

    # It has nothing to release. Many calls make one, and a finalizer in Python would swallow a Ctrl-C that fell there.
    __del__: Any = object

    def __init__(self, device: Device, handle: int, owner: object) -> None:
        self.device, self._handle, self._owner = device, handle, owner
        self.closed = False
        self.exclusive = False
        """Set while nothing else runs on the device, so that the events can be left out."""


StreamLike = Stream | int | Any
"""A stream of pyhip's or of another library, a raw handle, or None for the current stream."""


def on_stream(device: Device, stream: Stream | None, work: Callable[[], _T]) -> _T:
    """Does it with a stream current. Unlike `with stream:` it takes None, and Ctrl-C cannot leave the choice made."""
    outer = selection.device, selection.stream
    try:
        selection.device, selection.stream = device, stream
        return work()
    finally:
        selection.device, selection.stream = outer


def default_if_legacy(handle: int) -> int:
    """Both vendors also call the default stream 1."""
    return 0 if handle == 1 else handle


def _raw_handle(stream: Any) -> int:
    if protocol := getattr(stream, "__cuda_stream__", None):
        stream = (protocol() if callable(protocol) else protocol)[1]
    # PyTorch's, CuPy's and ctypes' names for it.
    handle = next(
        (getattr(stream, name) or 0 for name in ("cuda_stream", "ptr", "value") if hasattr(stream, name)), stream
    )
    if type(handle) is not int or not 0 <= handle < 2**64 or hasattr(stream, "shape"):
        raise ArgumentTypeError(
            f"stream= takes a stream of pyhip, PyTorch or CuPy, or a raw handle, not {stream!r:.80}"
        )
    # A bound launch may be called from any thread, so the default stream stands in for the one that each thread has.
    return 0 if handle == _STREAM_OF_EACH_THREAD else default_if_legacy(handle)


def _device_of(stream: Any) -> Device | None:
    """The device of a stream that knows it."""
    if isinstance(stream, Stream):
        return stream.device
    ordinal = getattr(getattr(stream, "device", None), "index", getattr(stream, "device_id", None))
    return find_device(ordinal) if isinstance(ordinal, int) and ordinal >= 0 else None


def resolve_stream(device: Device, stream: StreamLike) -> Stream | None:
    """The stream that work on `device` goes to: the one given, or the current one. None is the default stream."""
    if stream is None:
        current = selection.stream
        return current if current is not None and current.device is device else None
    if (owner := _device_of(stream)) not in (None, device):
        raise ArgumentValueError(
            f"the stream belongs to {owner}, but the work to {device}. Use a stream of the latter."
        )
    if isinstance(stream, Stream):
        return stream
    handle, current = _raw_handle(stream), selection.stream
    if current is not None and current.device is device and not current.closed and current.handle == handle:
        return current
    return ForeignStream(device, handle, stream) if handle else None


def note_use(stream: Stream) -> None:
    if selection.streams_used is not None:
        selection.streams_used.add(stream)


@contextmanager
def watching_streams() -> Iterator[set[Stream]]:
    """Collects the streams, other than the default one, that this thread queues work on."""
    outer, used = selection.streams_used, set[Stream]()
    selection.streams_used = used
    try:
        yield used
    finally:
        selection.streams_used = outer


def keeps_apart(stream: Stream | None) -> bool:
    """Whether it takes events to make the stream take turns with the default one."""
    return isinstance(stream, ForeignStream) and not stream.exclusive


def stream_handle(device: Device, stream: StreamLike) -> int:
    """Like `resolve_stream`, for a caller that is about to queue work on pyhip's memory."""
    if stream is None is selection.stream or (stream := resolve_stream(device, stream)) is None:
        return 0
    note_use(stream)
    if keeps_apart(stream):
        order_streams(device, 0, stream.handle)
    return stream.handle


def wait_for_stream(device: Device, stream: StreamLike) -> None:
    device.api.stream_synchronize(stream_handle(device, stream))


def device_of_stream(stream: StreamLike) -> Device:
    found = resolve_device(None, stream)
    if stream_handle(found, stream) and _device_of(stream) is None and found.driver.device_count > 1:
        raise ArgumentValueError("a raw stream handle does not name its device. Give the device's ordinal instead.")
    return found


def resolve_device(device: DeviceLike, stream: StreamLike) -> Device:
    """The device that a function's `device=` and `stream=` arguments mean."""
    if stream is None:
        return find_device(device)
    found = find_device(_device_of(stream) if device is None else device)
    resolve_stream(found, stream)
    return found


def order_streams(device: Device, first: int, then: int) -> None:
    """Holds back later work on one raw stream until the work that the other has now is done."""
    if first != then:
        event, lock = _ordering_event(device)
        with lock:
            device.api.event_record(event.handle, first)
            device.api.stream_wait(then, event.handle, 0)


@one_per_device
def _ordering_event(device: Device) -> tuple[RawEvent, threading.Lock]:
    return RawEvent(device.api, EVENT_WITHOUT_TIME), threading.Lock()


class Event(RawEvent):
    """A point in a stream, to wait for or to time."""

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = find_device(device)
        super().__init__(self.device.api, 0)
        self._recorded = False

    def record(self, stream: StreamLike = None) -> "Event":
        self.device.api.event_record(self.handle, stream_handle(self.device, stream))
        self._recorded = True
        return self

    def synchronize(self) -> None:
        poll_until_done(self.device.api.event_query, self.handle)
        self.device.api.event_synchronize(self.handle)
        self.device.raise_reported_failure()

    @property
    def is_done(self) -> bool:
        return is_done(self.device.api.event_query, self.handle)

    def seconds_since(self, start: "Event") -> float:
        """Waits for both events, and returns the device's time between them."""
        if not (_checked(start)._recorded and self._recorded):
            raise ArgumentValueError("an event has no time until it is recorded. Call record() on both first.")
        start.synchronize()
        self.synchronize()
        return elapsed_seconds(self.device, start.handle, self.handle)

    def __enter__(self) -> "Event":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _checked(event: object) -> Event:
    if not isinstance(event, Event):
        raise ArgumentTypeError(f"this takes a pyhip.Event, such as Event().record(stream), not {type(event).__name__}")
    return event


def elapsed_seconds(device: Device, start: int, stop: int) -> float:
    milliseconds = ctypes.c_float()
    device.api.event_elapsed(milliseconds, start, stop)
    return milliseconds.value / 1e3
