"""The steps that execute one graph on one device. They are worked out once, and run on any buffers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyhip.errors import OutOfMemoryError
from pyhip.graph.layout import Dims, dense_strides
from pyhip.graph.record import naming
from pyhip.graph.tensor import ELEMENTS, DataType, Tensor, data_type_of
from pyhip.graph.view import View
from pyhip.runtime.array import DeviceArray, to_device
from pyhip.runtime.device import Device
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.platforms.calls import OUT_OF_MEMORY
from pyhip.runtime.shapes import round_up
from pyhip.runtime.stream import wait_for_stream
from pyhip.runtime.unchecked import Address, Launch, Launcher
from pyhip.units import format_bytes

if TYPE_CHECKING:
    from pyhip.graph.validation import Task

_ALIGNMENT = 256

Addresses = Sequence[int]  # By buffer number.
Action = Callable[[Addresses, None], object]


class _Place(NamedTuple):
    """Where a buffer lies, unless the caller gives one for `uid`. `start` is an address, or an offset in the arena."""

    start: int
    in_arena: bool
    uid: int | None = None


class Plan:
    """What an operation's `plan` method adds its steps to. Steps run in order, on one stream.

    Virtual tensors and scratch memory lie in one arena, which exists only while the plan runs.
    """

    task: Task
    """The node that is being planned."""

    def __init__(self, device: Device, tensors: Mapping[int, Tensor], on_host: bool) -> None:
        self.on_host = on_host  # Whether this is the "cpu" executor. The "gpu" one may have a CPU as its device too.
        self.device, self.tensors = device, tensors
        self.arena_bytes = 0
        self.written: set[int] = set()  # The uids that the nodes so far write.
        self._places: list[_Place] = []
        self._views: dict[int, View] = {}
        self._numbers: dict[str, View] = {}
        self._constants: list[DeviceArray] = []
        self._reserved: dict[int, tuple[int, int]] = {}  # The start and end in the arena of each buffer in use.
        self._steps: list[Launch | Action] = []
        self._actions: list[Action] = []
        self._last_run: tuple[object, int, Addresses] = None, 0, []

    def view(self, uid: int) -> View:
        """One of the graph's tensors."""
        return self._views[uid]

    def scratch(self, dims: Sequence[int], data_type: DataType = DataType.DOUBLE, order: Dims | None = None) -> View:
        """Dense memory that is not initialised, and lasts until the node ends. `order` is as in `dense_strides`."""
        buffer = self._reserve(range(math.prod(dims)), data_type, None)
        return View(buffer, data_type, tuple(dims), dense_strides(dims, order))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Scratch memory that is taken inside the `with` block lasts only for the steps that are added there."""
        reserved = dict(self._reserved)
        yield
        self._reserved = reserved

    def constant(self, values: float | NDArray[Any]) -> View:
        """A number or a table, uploaded now and kept with the plan."""
        if not isinstance(values, np.ndarray):
            if (key := repr(values)) not in self._numbers:
                self._numbers[key] = self.constant(np.array([values], np.float64))
            return self._numbers[key]
        self._constants.append(to_device(values, device=self.device))
        self._places.append(_Place(self._constants[-1].ptr, in_arena=False))
        return View(len(self._places) - 1, data_type_of(values.dtype), values.shape, dense_strides(values.shape))

    def launch(self, kernel: Kernel, blocks: int, *arguments: object) -> None:
        """A `View` is passed as the address of its first element. A tuple is a struct of `bytes` and such addresses."""
        self._steps.append(Launch(kernel, blocks, [_with_addresses(argument) for argument in arguments]))

    def call(self, function: Callable[..., object], *views: View) -> None:
        """Run Python at this point, with a `DeviceArray` for each view. Earlier launches may still be queued."""
        label, device = self.task.label, self.device

        def act(addresses: Addresses, _stream: None) -> None:
            with naming(label):
                function(*(_array(device, view, addresses) for view in views))

        self._steps.append(act)

    def check(self, function: Callable[[DeviceArray], object], uid: int) -> None:
        """Like `call`, for a test of a tensor's values. It runs before all other steps, unless a node writes them."""
        self.call(function, self.view(uid))
        if uid not in self.written:
            self._steps.insert(0, self._steps.pop())

    def declare(self, uid: int, view: View | None = None) -> None:
        """Give a tensor its place: `view`, or else the caller's buffer, or room in the arena where that is needed."""
        tensor = self.tensors[uid]
        if view is not None:
            self._views[uid] = view
            return
        if tensor.virtual:
            self._reserve(tensor.extent, tensor.data_type, uid)
        else:
            self._places.append(_Place(0, in_arena=False, uid=uid))
        self._views[uid] = View(len(self._places) - 1, tensor.data_type, tensor.dims, tensor.strides)

    def release_all_but(self, uids: set[int]) -> None:
        """Let later steps reuse all room in the arena, except that of these tensors."""
        self._reserved = {buffer: span for buffer, span in self._reserved.items() if self._places[buffer].uid in uids}

    def _reserve(self, extent: range, data_type: DataType, uid: int | None) -> int:
        itemsize, start = ELEMENTS[data_type].itemsize, 0
        nbytes = round_up(len(extent) * itemsize, _ALIGNMENT)
        for taken_start, taken_end in sorted(self._reserved.values()):
            if start + nbytes <= taken_start:
                break
            start = taken_end
        self._reserved[len(self._places)] = (start, start + nbytes)
        self._places.append(_Place(start - extent.start * itemsize, in_arena=True, uid=uid))
        self.arena_bytes = max(self.arena_bytes, start + nbytes)
        # The allocation would fail too, but only after the steps for such tensors had been worked out.
        if self.arena_bytes > self.device.hardware.memory_bytes:
            raise OutOfMemoryError(
                f"{self.task.label}: virtual tensors and scratch need {format_bytes(self.arena_bytes)}, which is more "
                f"memory than {self.device} has. Use smaller tensors.",
                OUT_OF_MEMORY,
            )
        return len(self._places) - 1

    def finish(self) -> None:
        """Packs the launches. After this the plan can run, and takes no more steps."""
        for are_launches, steps in itertools.groupby(self._steps, lambda step: isinstance(step, Launch)):
            group: list[Any] = list(steps)
            self._actions += [Launcher.of_list(group).queue] if are_launches else group
        self._steps.clear()

    def run(self, given: Mapping[Any, int]) -> None:
        """Run on the caller's buffers, whose addresses are `given` by uid, and wait for the end."""
        # The arena goes back to the pool when this method ends.
        arena = self.device.pool.allocate(self.arena_bytes) if self.arena_bytes else None
        arena_start = arena.ptr if arena else 0
        last_given, last_start, addresses = self._last_run
        if given != last_given or arena_start != last_start:
            addresses = [given.get(uid, start + arena_start * inside) for start, inside, uid in self._places]
            self._last_run = dict(given), arena_start, addresses
        try:
            for action in self._actions:
                action(addresses, None)
        finally:
            if self.device.driver.asynchronous:
                wait_for_stream(self.device, None)
        if self.device.failure_checks:
            self.device.raise_reported_failure()


def _with_addresses(argument: object) -> object:
    if isinstance(argument, View):
        return Address(argument.buffer, argument.offset * argument.itemsize)
    return tuple(map(_with_addresses, argument)) if isinstance(argument, tuple) else argument


def _array(device: Device, view: View, addresses: Addresses) -> DeviceArray:
    ptr, dtype = addresses[view.buffer] + view.offset * view.itemsize, ELEMENTS[view.data_type].dtype
    return DeviceArray(device, view, ptr, view.dims, view.byte_strides, dtype)
