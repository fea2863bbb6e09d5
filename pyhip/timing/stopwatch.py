"""Measures the device time of each call in a batch.

A kernel holds the stream back while the host queues the calls, each between two events. Released, they run with no
wait for the host. What an event pair adds to a kernel's own time is measured on an empty kernel, and subtracted.
"""

import ctypes
import functools
import gc
import statistics
import threading
from collections.abc import Callable, Sequence

import numpy as np

from pyhip.errors import TimingError
from pyhip.runtime.builtins import builtin_kernel
from pyhip.runtime.device import Device, one_per_device
from pyhip.runtime.handles import RawEvent
from pyhip.runtime.pinned import pinned_empty
from pyhip.runtime.stream import Stream, elapsed_seconds, stream_handle

Action = Callable[[], object]
# A GPU fetches only so many commands ahead. While it fetches more, its events come most of a microsecond late.
_CALLS_PER_GATE = 4
_CALIBRATION_CALLS = 16
_SHORT_CHAIN, _LONG_CHAIN = 4, 28
_CALIBRATION_HOST_S = 0.1
_MIN_GATE_TIMEOUT_S, _HOST_TIME_MARGIN = 0.1, 2


class Stalled(Exception):
    """The host did not finish queueing before the gate timed out, so the batch's times mean nothing."""


def nothing() -> None:
    pass


class Stopwatch:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.lock = threading.RLock()
        """Held for a whole measurement, since two at once would disturb each other."""
        self._events = [RawEvent(device.api, device.driver.timer_event_flags) for _ in range(2 * _CALLS_PER_GATE)]
        handles = [event.handle for event in self._events]
        self._event_pairs = list(zip(handles[0::2], handles[1::2], strict=True))
        self._gate = pinned_empty(2, np.uint32, device=device)
        self._wait_at_gate = builtin_kernel(device, "timer", "wait_at_gate")
        self._empty_kernel = builtin_kernel(device, "timer", "do_nothing")
        self._chains = [self._chain(count) for count in (_SHORT_CHAIN, _LONG_CHAIN)]
        self._calibrations: dict[bool, tuple[float, float]] = {}

    def measure(
        self, calls: Sequence[Action], stream: Stream | None, host_s: float, before_all: Action, before_each: Action
    ) -> list[float]:
        """The seconds that each call kept the stream busy: 0 if it queued nothing there.

        `host_s` is how long a call usually takes the host.
        """
        # The default stream takes turns with the others, which makes its events dearer.
        if (stream is None) not in self._calibrations:
            self._calibrations[stream is None] = self._calibrate(stream)
        overhead, least_work = self._calibrations[stream is None]
        spans = self._event_spans(calls, stream, host_s, before_all, before_each)
        return [max(span - overhead, 1e-9) if span > least_work else 0.0 for span in spans]

    def queue_empty_kernel(self, stream: Stream | None) -> None:
        self._empty_kernel.launch(1, 1, stream=stream)

    def _chain(self, count: int) -> Callable[[Stream | None], None]:
        """Queues empty kernels as close together as the device can run them, which shows how long one takes."""
        device = self.device
        replay = device.api.run(lambda: device.driver.replay_chain(self._empty_kernel.handle, count))

        def queue(stream: Stream | None) -> None:
            if replay:
                device.api.run(lambda: replay(stream_handle(device, stream)))
                return
            for _ in range(count):
                self.queue_empty_kernel(stream)

        return queue

    def _calibrate(self, stream: Stream | None) -> tuple[float, float]:
        """What an event pair adds to a kernel, and the span that separates no work from the least work."""
        queues = [self.queue_empty_kernel, *self._chains]
        kinds: list[Action] = [nothing, *(functools.partial(queue, stream) for queue in queues)]

        def typical_span(call: Action) -> float:
            call()  # A first call may wait for the device.
            calls = [call] * _CALIBRATION_CALLS
            return statistics.median(self._event_spans(calls, stream, _CALIBRATION_HOST_S, nothing, nothing))

        try:
            idle, single, short, long = map(typical_span, kinds)
        except Stalled:
            raise TimingError(
                f"launches on {self.device} wait for their kernels, so their cost cannot be kept out of a timing. "
                "Unset CUDA_LAUNCH_BLOCKING, HIP_LAUNCH_BLOCKING and AMD_SERIALIZE_KERNEL, and detach any profiler."
            ) from None
        empty_kernel = (long - short) / (_LONG_CHAIN - _SHORT_CHAIN)
        return max(single - empty_kernel, 0.0), (idle + single) / 2

    def _event_spans(
        self, calls: Sequence[Action], stream: Stream | None, host_s: float, before_all: Action, before_each: Action
    ) -> list[float]:
        api, handle = self.device.api, stream_handle(self.device, stream)
        record, spans = api.event_record, []

        def queue(group: list[tuple[tuple[int, int], Action]]) -> None:
            for (start, stop), call in group:
                before_each()
                record(start, handle)
                call()
                record(stop, handle)
                if self._gate[1]:
                    break

        before_all()
        for first in range(0, len(calls), _CALLS_PER_GATE):
            group = list(zip(self._event_pairs, calls[first:], strict=False))
            timeout_s = _MIN_GATE_TIMEOUT_S + _HOST_TIME_MARGIN * len(group) * host_s
            self._behind_gate(functools.partial(queue, group), stream, timeout_s)
            spans += [elapsed_seconds(self.device, *pair) for pair, _ in group]
        return spans

    def _behind_gate(self, queue: Action, stream: Stream | None, timeout_s: float) -> None:
        self._gate[:] = 0
        collecting = gc.isenabled()
        try:
            gc.disable()  # A finaliser that frees memory would wait for the device, and so for the gate.
            if self.device.driver.asynchronous:
                gate = ctypes.c_void_p(self._gate.ctypes.data)
                self._wait_at_gate.launch(1, 1, gate, int(timeout_s * 1e9), stream=stream)
            queue()
        finally:
            self._gate[0] = 1
            if collecting:
                gc.enable()
            self.device.synchronize()
        if self._gate[1]:
            raise Stalled


stopwatch_of = one_per_device(Stopwatch)
