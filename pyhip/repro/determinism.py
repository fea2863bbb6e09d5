"""Runs a callable several times, to see whether its bits vary."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyhip.errors import ArgumentTypeError, ArgumentValueError
from pyhip.hashing import hash_buffer
from pyhip.nesting import items_of
from pyhip.repro.fingerprint import Fingerprint, Observed, all_match, describe_changes, fingerprints
from pyhip.repro.naming import named_arrays
from pyhip.runtime.copying import contiguous_copy, copy_on_device
from pyhip.runtime.device import Device, device as find_device
from pyhip.runtime.interop.borrowing import borrow
from pyhip.runtime.kernel import BoundLaunch
from pyhip.runtime.span import Pointer, Span


@dataclass(frozen=True)
class Determinism:
    """It is true if every run gave the same bits."""

    runs: int
    distinct: int
    """How many different results there were."""
    device: Device
    details: str = ""

    @property
    def ok(self) -> bool:
        return self.distinct == 1

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            return f"all {self.runs} runs gave the same bits, on {self.device}"
        return f"the bits vary: {self.runs} runs gave {self.distinct} results, on {self.device}\n{self.details}"

    __repr__ = __str__  # This is what a failed `assert` shows.


def check_determinism(fn: Callable[..., object], *args: object, runs: int = 10) -> Determinism:
    """Calls `fn(*args)`, or a bound launch, and compares the bits of what it returns and of its array arguments.

    Those arrays are put back as they were after each run, so every run sees the same input.
    """
    if not callable(fn) or (args and isinstance(fn, BoundLaunch)):
        raise ArgumentTypeError("check_determinism takes a callable and its arguments, or a bound launch alone")
    if not isinstance(runs, int | np.integer) or runs < 2:
        raise ArgumentValueError(f"runs must be an integer of at least 2, not {runs!r}")
    arrays = _array_arguments(fn.arguments if isinstance(fn, BoundLaunch) else args)
    device = next((array.device for array in arrays.values() if array.device.is_gpu), None) or find_device()
    snapshot = _Snapshot(arrays, device)

    first: dict[str, Fingerprint] = {}
    results, details = set(), ""
    for run in range(1, runs + 1):
        try:
            returned = fn(*args)
            snapshot.wait()
            observed = {name: Observed(array) for name, array in (named_arrays("result", returned) | arrays).items()}
            if not observed:
                raise ArgumentValueError(
                    "the callable returned nothing and was given no arrays, so there are no bits to compare. "
                    "Pass it the arrays that it writes, or have it return them."
                )
            results.add(tuple((name, array.dtype, array.shape, array.digest) for name, array in observed.items()))
            first = first or fingerprints(observed)
            if not details and not all_match(observed, first):
                details = "\n".join(f"  in run {run}, {change}" for change in describe_changes(observed, first))
        finally:
            snapshot.restore()
    return Determinism(int(runs), len(results), device, details)


def _array_arguments(args: tuple[object, ...]) -> dict[str, Span]:
    arrays = {}
    for number, argument in enumerate(args, 1):
        for place, item in enumerate(items_of(argument), 1):
            if (span := _memory_of(item)) is not None:
                arrays[f"argument {number}" if item is argument else f"item {place} of argument {number}"] = span
    return arrays


def _memory_of(item: object) -> Span | None:
    if isinstance(item, np.ndarray):
        return None if item.dtype.hasobject else Span.of_host(item)
    if isinstance(item, Span):
        return item
    if isinstance(item, Pointer):
        return item.span
    loan = borrow(item)
    return loan.span if loan else None


class _Snapshot:
    """The values of some arrays. It waits for whole devices, so the callable may use any stream."""

    def __init__(self, arrays: dict[str, Span], device: Device) -> None:
        self._devices = {device, *(array.device for array in arrays.values())}
        self.wait()
        self._saved = [(array, contiguous_copy(array, None)) for array in arrays.values() if not array.readonly]
        self.wait()

    def wait(self) -> None:
        for device in self._devices:
            device.synchronize()

    def restore(self) -> None:
        try:
            self.wait()
        finally:
            for array, values in self._saved:
                # What has not changed is not written, since its owner may not have said that it is read-only.
                if hash_buffer(array) != hash_buffer(values):
                    copy_on_device(array, values, None)
        self.wait()
