"""Plans launches of the map and reduce kernels, which apply the formulas of hipkern/formulas.h."""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from pyhip.graph.layout import Dims, broadcast_dims
from pyhip.graph.plan import Plan
from pyhip.graph.tensor import ELEMENTS, INTEGER_TYPES, DataType
from pyhip.graph.view import View
from pyhip.runtime.builtins import StreamingKernel, builtin_text, streaming_kernel
from pyhip.runtime.cuts import SECTOR_BYTES, Memory, suits_vectors
from pyhip.runtime.device import Device
from pyhip.runtime.shapes import ceil_div
from pyhip.runtime.walk import Axis, Cut, Space

_MAX_SETTINGS = 3
_EXPRESSION_END = struct.Struct(f"{_MAX_SETTINGS}dI4x")
_REDUCTION = struct.Struct("qd3I4x")
# Any element costs about as much as this many bytes of memory traffic.
BYTES_PER_ELEMENT = 8
_SHORTEST_SWEEP, _LONGEST_SWEEP = 8, 16

Parts = tuple[View | bytes, ...]
NO_OPERAND: Parts = (bytes(16),)


class Fold(IntEnum):
    """Numbered as in hipkern/reduce.hip."""

    ADD = 0
    MUL = 1
    MIN = 2
    MAX = 3


class _Formula(NamedTuple):
    number: int
    operands: int
    is_exact: bool


class _Tuning(NamedTuple):
    """It is the same on every device of a kind, so the bits of a sum do not depend on the number of cores."""

    short_row: int  # Below this, runs do better along another axis.
    tasks: int  # Enough to fill the device and even out the load.
    task_elements: int  # Less is not worth a task.
    sweeps: int  # A map keeps at least this many elements that start a sweep, to fill the device.


_FOR_LONE_THREADS = _Tuning(short_row=16, tasks=64, task_elements=1 << 15, sweeps=1 << 16)
_FOR_BLOCKS = _Tuning(short_row=4, tasks=4096, task_elements=1 << 14, sweeps=1 << 20)


def _tuning(kernel: StreamingKernel) -> _Tuning:
    return _FOR_LONE_THREADS if kernel.threads == 1 else _FOR_BLOCKS


@functools.cache
def _formulas(device: Device) -> dict[str, _Formula]:
    lines = [line.split() for line in builtin_text(device, "map", "formula_table").splitlines()]
    return {name: _Formula(number, int(count), kind == "exact") for number, (name, count, kind) in enumerate(lines)}


def operand(view: View, byte_offset: int = 0) -> Parts:
    """A `hipkern::Operand`."""
    return replace(view, offset=view.offset + byte_offset // view.itemsize), ELEMENTS[view.data_type].code + bytes(4)


def are_integers(*views: View) -> bool:
    return all(view.data_type in INTEGER_TYPES for view in views)


def space_of(dims: Dims, views: Sequence[View]) -> Space:
    return Space.of(dims, [view.byte_strides for view in views])


def _memories(views: Sequence[View], written: int | None) -> list[Memory]:
    """A plan serves any addresses, and counts on buffers that start on a wide boundary. Others are only slower."""
    return [
        Memory(view.itemsize, view.offset * view.itemsize % SECTOR_BYTES, k == written) for k, view in enumerate(views)
    ]


def cut_row(
    kernel: StreamingKernel, space: Space, others: Space, arrays: Sequence[View], written: int | None = None
) -> Cut:
    """Runs on the innermost axis of `space`, which is walked from each element of `others`."""
    both = Space(tuple(map(operator.add, space.starts, others.starts)), space.axes + others.axes)
    is_dense = kernel.threads == 1 or suits_vectors(both, kernel.run_length, _memories(arrays, written))
    return Cut(0, kernel.run_length, interleaved=0 if is_dense else 1)


def _expression(formula: _Formula, inputs: Sequence[View], settings: Sequence[float]) -> Parts:
    assert len(inputs) == formula.operands
    operands = (part for view in inputs for part in operand(view))
    return (*operands, _EXPRESSION_END.pack(*settings, *[0.0] * (_MAX_SETTINGS - len(settings)), formula.number))


def map_into(plan: Plan, out: View, name: str, *inputs: View, settings: Sequence[float] = ()) -> None:
    """Set `out` to the formula `name` of the inputs, which are broadcast to its dims."""
    formula = _formulas(plan.device)[name]
    exact = formula.is_exact and are_integers(out, *inputs) and all(float(value).is_integer() for value in settings)
    kernel = streaming_kernel(plan.device, "map", f"map_{'exact' if exact else 'real'}_{len(inputs)}")
    for views, steps, count in _sweeps([view.broadcast_to(out.dims) for view in (out, *inputs)], _tuning(kernel)):
        arguments = operand(views[0]), _expression(formula, views[1:], settings)
        repeats = struct.pack(f"{len(views) + 1}q", *steps, count)
        for blocks, walk in kernel.plan(space_of(views[0].dims, views), _memories(views, 0), BYTES_PER_ELEMENT * count):
            plan.launch(kernel.kernel, blocks, kernel.threads, *arguments, repeats, walk)


def _sweeps(views: Sequence[View], tuning: _Tuning) -> Iterator[tuple[Sequence[View], Sequence[int], int]]:
    """Parts of a map: where the sweeps start, each operand's step in bytes, and the number of steps.

    They go along the axis on which the most inputs repeat. Without such an axis there is nothing to gain, and neither
    is there with few inputs and wide results, where memory is the limit.
    """
    out = views[0]

    def repeating(axis: int) -> int:
        return sum(view.strides[axis] == 0 for view in views)

    outer_axes = [axis for axis in out.order if out.dims[axis] > 1][:-1]
    axis = max((axis for axis in outer_axes if out.dims[axis] >= _SHORTEST_SWEEP), key=repeating, default=None)
    longest = min(_LONGEST_SWEEP, out.size // tuning.sweeps)
    if axis is None or not repeating(axis) or longest < 2 or (len(views) <= 3 and out.itemsize >= 4):
        yield views, [0] * len(views), 1
        return
    repeats = min(longest, out.dims[axis])
    starts, rest = divmod(out.dims[axis], repeats)
    for first, size, count in ((0, starts, repeats), (starts * repeats, 1, rest)):
        if count:
            yield (
                [view.narrow(axis, first, size) for view in views],
                [view.byte_strides[axis] * size for view in views],
                count,
            )


def reduce_into(plan: Plan, out: View, fold: Fold, name: str, *inputs: View, mean: bool = False) -> None:
    """Fold the formula `name` of the inputs over the axes on which `out` has size 1.

    The first input leads the way through memory, so it should be the largest.
    """
    dims = broadcast_dims(out.dims, *(view.dims for view in inputs))
    _reduce(
        plan, out, fold, name, [view.broadcast_to(dims) for view in inputs], math.prod(dims) // out.size if mean else 1
    )


def _reduce(plan: Plan, out: View, fold: Fold, name: str, inputs: Sequence[View], divisor: int) -> None:
    formula, dims = _formulas(plan.device)[name], inputs[0].dims
    exact = formula.is_exact and are_integers(out, *inputs) and divisor == 1
    reduced_dims = tuple(1 if kept > 1 else size for size, kept in zip(dims, out.dims, strict=True))

    def space(over: Dims, target: View) -> Space:
        return space_of(over, [*inputs, target.broadcast_to(dims)])

    def kernel_for(direction: str) -> StreamingKernel:
        return streaming_kernel(
            plan.device, "reduce", f"reduce_{direction}_{'exact' if exact else 'real'}_{len(inputs)}"
        )

    kept, reduced = space(out.dims, out), space(reduced_dims, out)
    across = _goes_across(kept.row, reduced.row, _tuning(kernel_for("along")))
    kernel = kernel_for("across" if across else "along")
    lanes, groups, splits = _divide(kept, reduced, across, kernel)

    target, split_stride = out, 0
    if splits > 1:
        # The splits of a result lie along the first reduced axis, where a second launch folds them.
        axis = next(axis for axis, size in enumerate(reduced_dims) if size > 1)
        order = (axis, *(other for other in inputs[0].order if other != axis))
        partial_dims = (*out.dims[:axis], splits, *out.dims[axis + 1 :])
        partials = plan.scratch(partial_dims, DataType.INT64 if exact else DataType.DOUBLE, order)
        target, split_stride = partials.narrow(axis, 0, 1), partials.byte_strides[axis]
        kept = space(out.dims, target)

    (of_kept,) = kept.pieces(cut_row(kernel, kept, reduced, inputs) if across else Cut(0, 1))
    (of_reduced,) = reduced.pieces(Cut(0, 1) if across else cut_row(kernel, reduced, kept, inputs))
    job = _REDUCTION.pack(split_stride, 1 if splits > 1 else divisor, lanes, splits, fold)
    blocks = min(groups * splits, kernel.blocks_for(kept.size * reduced.size * BYTES_PER_ELEMENT))
    arguments = operand(target), _expression(formula, inputs, ()), job, of_kept.walk, of_reduced.walk
    plan.launch(kernel.kernel, blocks, kernel.threads, *arguments)
    if splits > 1:
        _reduce(plan, out, fold, "identity", [partials], divisor)


def _goes_across(kept: Axis, reduced: Axis, tuning: _Tuning) -> bool:
    """Runs follow the axis that is innermost in memory, unless its rows are too short to fill them."""
    if min(kept.size, reduced.size) < tuning.short_row:
        return kept.size > reduced.size
    return (kept.steps[0] or math.inf) < (reduced.steps[0] or math.inf)


def power_of_two_within(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


def _divide(kept: Space, reduced: Space, across: bool, kernel: StreamingKernel) -> tuple[int, int, int]:
    """The lanes, the groups of kept items that fill a block, and the splits. Any choice is correct; these are fast."""
    tuning = _tuning(kernel)

    def items(space: Space, has_runs: bool) -> int:
        return space.size // space.row.size * ceil_div(space.row.size, kernel.run_length) if has_runs else space.size

    kept_items, reduced_items = items(kept, across), items(reduced, not across)
    if across:
        # Up to 32 neighbouring runs of kept items make wide accesses. The rest of the block goes down the columns.
        lanes = min(kernel.threads // min(kept_items, 32), reduced_items // 4)
    else:
        # Each lane gets about 16 runs to pay for the fold between lanes, and they should lie in few rows.
        # But wide accesses take 8 lanes.
        lanes = max(
            min(reduced_items // 16, max(reduced.row.size // kernel.run_length // 16, 32)), min(reduced_items, 8)
        )
    lanes = power_of_two_within(min(lanes, kernel.threads))
    groups = ceil_div(kept_items, kernel.threads // lanes)
    tasks = min(tuning.tasks, kept.size * reduced.size // tuning.task_elements)
    return lanes, groups, max(1, min(tasks // groups, reduced_items // (4 * lanes)))
