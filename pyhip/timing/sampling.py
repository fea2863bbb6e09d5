"""Decides what to run, and for how long."""

import contextlib
import functools
import math
import numbers
import statistics
import time
from collections.abc import Callable

import numpy as np

from pyhip.errors import ArgumentTypeError, ArgumentValueError, TimingError
from pyhip.hashing import Digest, hash_buffer
from pyhip.nesting import items_of, map_items
from pyhip.rotating import DISPLACEMENT_MARGIN, copies_to_displace
from pyhip.runtime.array import zeros
from pyhip.runtime.copying import contiguous_copy, copy_on_device
from pyhip.runtime.device import Device, DeviceLike
from pyhip.runtime.interop.borrowing import Loan, borrow
from pyhip.runtime.interop.launching import choose_stream
from pyhip.runtime.kernel import BoundLaunch
from pyhip.runtime.span import Pointer, Span
from pyhip.runtime.stream import (
    ForeignStream,
    Stream,
    StreamLike,
    on_stream,
    resolve_device,
    wait_for_stream,
    watching_streams,
)
from pyhip.timing.caching import pull_into_cache
from pyhip.timing.copies import Copies, like
from pyhip.timing.result import Method, Timing
from pyhip.timing.stopwatch import Action, Stalled, nothing, stopwatch_of

_MAX_CALLS_PER_BATCH = 48
_MAX_FLUSHES_PER_BATCH = 5
_BATCH_S = 3e-3
# The figure has settled when the medians of this many batches in a row lie this close together.
_SETTLING_BATCHES, _SETTLED_SHARE, _SETTLED_S = 3, 0.03, 0.1e-6
# A flush also cools the kernel's code. A slowdown beyond this means that rotation missed some of its data.
_FLUSH_SHARE, _FLUSH_S = 0.1, 1e-6
_STRAY_WORK_S = 15e-6
_WATCHED_WORDS = 2**22
_GATE_ATTEMPTS = 2
_ON_ANOTHER_STREAM = (
    "the callable works on another stream than the one being timed. Pass that stream as stream=, have the callable use "
    "the current one, or make the other stream wait for that one first and join it afterwards."
)


def bench(
    fn: Callable[..., object],
    *args: object,
    cold: bool = True,
    nbytes: float | None = None,
    flops: float | None = None,
    timeout_s: float = 1.0,
    device: DeviceLike = None,
    stream: StreamLike = None,
) -> Timing:
    """The device time of `fn(*args)`, or of a bound launch.

    It runs on copies of the arrays among the arguments, so those keep their values, and every call sees the same
    input. `nbytes` and `flops` are the work of one call. After `timeout_s` it stops waiting for the figure to settle.
    """
    if not callable(fn):
        raise ArgumentTypeError(f"bench takes a callable or a bound launch, not {fn!r}. For a kernel, use its bind().")
    for name, amount in (("nbytes", nbytes), ("flops", flops), ("timeout_s", timeout_s)):
        if (amount is not None or name == "timeout_s") and not (
            isinstance(amount, numbers.Real) and 0 <= amount < math.inf
        ):
            raise ArgumentValueError(f"{name} must be a finite number that is not negative, not {amount!r}")
    call_with: Callable[..., Action]
    if isinstance(fn, BoundLaunch):
        if args or stream is not None or device is not None:
            raise ArgumentTypeError("a bound launch already has its arguments, device and stream. Give them to bind().")
        call_with, args, device, stream = fn.with_arguments, fn.arguments, fn.kernel.device, fn.stream or 0
    else:
        call_with = functools.partial(functools.partial, fn)

    arrays, loans = _find_arrays(args)
    on_gpus = [array for array in arrays.values() if not array.device.driver.shares_host_memory]
    own = [array for array in arrays.values() if not any(array is loan.span for loan in loans)]
    target = resolve_device((on_gpus or own)[0].device if (on_gpus or own) and device is None else device, stream)
    if stray := [array for array in on_gpus + own if array.device is not target]:
        raise ArgumentValueError(f"bench times one device, {target}, but was given {stray[0]!r}")
    arrays = {key: array for key, array in arrays.items() if array.device is target}

    def call_on(copies: Copies, n: int) -> Action:
        def replace(item: object) -> object:
            return like(item, copies.view(arrays[id(item)], n)) if id(item) in arrays else item

        return call_with(*map_items(args, replace))

    timed = choose_stream(target, stream, loans)

    def measure() -> Timing:
        sampler = _Sampler(target, timed, Copies(list(arrays.values()), timed), call_on, cold)
        method = sampler.choose_method()
        samples, settled = _until_settled(lambda: sampler.batch(method), timeout_s)
        return Timing(tuple(samples), method, settled, target, nbytes, flops)

    with stopwatch_of(target).lock:
        return _alone_on(target, timed, measure)


def _find_arrays(args: tuple[object, ...]) -> tuple[dict[int, Span], list[Loan]]:
    """The arrays among the arguments, by the identity of each argument, and those that other libraries own."""
    items = items_of(args)
    loans = {id(item): loan for item in items if (loan := borrow(item))}
    own = {id(item): item for item in items if isinstance(item, Span)}
    own |= {id(item): item.span for item in items if isinstance(item, Pointer)}
    return own | {key: loan.span for key, loan in loans.items()}, list(loans.values())


def _alone_on(device: Device, stream: Stream | None, measure: Callable[[], Timing]) -> Timing:
    """Does it with the stream current, on an idle device."""
    device.synchronize()
    try:
        if isinstance(stream, ForeignStream):
            stream.exclusive = True
        return on_stream(device, stream, measure)
    finally:
        if isinstance(stream, ForeignStream):
            stream.exclusive = False
            device.synchronize()


def _until_settled(batch: Callable[[], list[float]], timeout_s: float) -> tuple[list[float], bool]:
    """The batches before the last few are the warm-up."""
    deadline = time.monotonic() + timeout_s
    batches = [batch() for _ in range(_SETTLING_BATCHES)]
    while True:
        medians = [statistics.median(samples) for samples in batches[-_SETTLING_BATCHES:]]
        settled = max(medians) - min(medians) <= max(_SETTLED_SHARE * min(medians), _SETTLED_S)
        if settled or time.monotonic() > deadline:
            kept = _SETTLING_BATCHES if settled else max(_SETTLING_BATCHES, len(batches) // 2)
            return [sample for samples in batches[-kept:] for sample in samples], settled
        batches.append(batch())


class _Sampler:
    """Runs batches of calls. In a cold batch each call has a copy of its own, which nothing has read since a flush."""

    def __init__(
        self,
        device: Device,
        stream: Stream | None,
        copies: Copies,
        call_on: Callable[[Copies, int], Action],
        cold: bool,
    ) -> None:
        self._device, self._stream, self._copies, self._cold = device, stream, copies, cold
        copies.allocate(self._copies_wanted())
        self._call_on = functools.cache(functools.partial(call_on, copies))
        self._flush: Action = nothing
        if cold:
            filler = zeros(DISPLACEMENT_MARGIN * device.cache_bytes // 8, np.uint64, device=device)
            self._flush = functools.partial(pull_into_cache, filler, stream)
            self._flush()

        self._call_on(0)()  # The first call may compile, load and allocate.
        device.synchronize()
        copies.learn_what_is_written()
        copies.restore_warm()
        self._host_s, call_s = self._rehearse()
        if device.driver.asynchronous and self._writes_out_of_turn(call_s):
            raise TimingError(_ON_ANOTHER_STREAM)
        self._batch_size = max(1, min(_MAX_CALLS_PER_BATCH, int(_BATCH_S / call_s)))

    def _copies_wanted(self) -> int:
        spacing = self._copies.spacing
        if not self._cold or not spacing:
            return 1
        # Enough for the caches to fill with the calls' own dirty lines, and for a few samples after that.
        wanted = min(copies_to_displace(self._device.cache_bytes, spacing) + 1, _MAX_CALLS_PER_BATCH)
        return max(1, min(wanted, self._device.free_bytes // 2 // spacing, 2**30 // spacing))

    def _rehearse(self) -> tuple[float, float]:
        """Checks where a call works. Returns the seconds that it takes the host, and those until it has run."""
        device = self._device
        # Noise can only lengthen a wait, so one short wait clears the callable.
        for _ in range(3):
            usual_wait_s = self._time_waits(lambda: stopwatch_of(device).queue_empty_kernel(self._stream))[2]
            self._copies.restore(1)
            with watching_streams() as used:
                host_s, call_s, wait_s = self._time_waits(self._call_on(0))
            if used - {self._stream}:
                break
            if (
                wait_s < 2 * usual_wait_s + max(_STRAY_WORK_S, _SETTLED_SHARE * call_s)
                or not device.driver.asynchronous
            ):
                return host_s, call_s
        raise TimingError(_ON_ANOTHER_STREAM)

    def _writes_out_of_turn(self, call_s: float) -> bool:
        """Whether a call changes its arrays while the timed stream is held back, as only work elsewhere can."""
        self._copies.restore(1)
        watched = [
            (words, contiguous_copy(words, self._stream)) for words in self._copies.written_words(_WATCHED_WORDS)
        ]
        if not watched:
            return False

        def digests() -> list[Digest]:
            return [hash_buffer(snapshot, stream=self._stream) for _, snapshot in watched]

        def take_snapshots() -> None:
            for words, snapshot in watched:
                copy_on_device(snapshot, words, self._stream)

        def call_and_linger() -> None:
            self._call_on(0)()
            time.sleep(call_s)  # The rehearsal has shown that all of its work ends within about this time.

        before, stopwatch = digests(), stopwatch_of(self._device)
        with contextlib.suppress(Stalled):  # The first batch will say why.
            stopwatch.measure([call_and_linger], self._stream, self._host_s + call_s, nothing, take_snapshots)
        return digests() != before

    def _time_waits(self, call: Action) -> tuple[float, float, float]:
        """The seconds until the call returns, those until its stream is idle, and how much later the device is."""
        device = self._device
        device.synchronize()
        start = time.perf_counter()
        call()
        queued = time.perf_counter()
        wait_for_stream(device, self._stream)
        finished = time.perf_counter()
        device.api.synchronize()
        return queued - start, finished - start, time.perf_counter() - finished

    def choose_method(self) -> Method:
        if not self._cold:
            return "warm"
        if not self._copies.spacing:
            return "flush"
        # The callable may also read arrays that it was not passed. Rotation would leave those warm.
        rotated, flushed = statistics.median(self.batch("rotation")), statistics.median(self.batch("flush"))
        return "flush" if flushed > rotated * (1 + _FLUSH_SHARE) + _FLUSH_S else "rotation"

    def batch(self, method: Method) -> list[float]:
        for _ in range(_GATE_ATTEMPTS if self._batch_size == 1 else _GATE_ATTEMPTS + 1):
            try:
                samples = self._try_batch(method)
            except Stalled:
                # It may only be that the batch overflowed the driver's queue, or that the host was held up.
                self._batch_size = 1
                continue
            if not statistics.median(samples):
                raise TimingError(
                    f"the callable queued no work on the timed stream of {self._device}. If it uses another stream, "
                    "pass that as stream=. Work on the host is for timeit."
                )
            return [sample for sample in samples if sample]
        raise TimingError(
            "the callable waits for the device, so its device time cannot be told from its host time. Time a callable "
            "that only queues work: no synchronisation, no copy to or from the host, and under 1,000 launches."
        )

    def _try_batch(self, method: Method) -> list[float]:
        copies, count = self._copies, self._batch_size
        before_all = before_each = nothing
        if method == "warm":
            calls, lead_in, before_each = [self._call_on(0)] * (count + 1), 1, copies.restore_warm
        elif method == "flush":
            count = min(count, _MAX_FLUSHES_PER_BATCH)
            calls, lead_in, before_each = [self._call_on(0)] * count, 0, self._restore_and_flush
        else:
            count = min(count, copies.count)
            # Until the caches are full of the calls' own lines, a call pays for no earlier one's write-back.
            filling = math.ceil(self._device.cache_bytes / copies.spacing)
            calls, lead_in = [self._call_on(n) for n in range(count)], filling if filling < count else 0
            before_all = functools.partial(self._restore_and_flush, count)
        with watching_streams() as used:  # A callable may go round several streams, and so pass the rehearsal.
            samples = stopwatch_of(self._device).measure(calls, self._stream, self._host_s, before_all, before_each)
        if used - {self._stream}:
            raise TimingError(_ON_ANOTHER_STREAM)
        return samples[lead_in:]

    def _restore_and_flush(self, count: int = 1) -> None:
        self._copies.restore(count)
        self._flush()
