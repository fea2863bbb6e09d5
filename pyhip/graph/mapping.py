"""Plans launches of hipkern/map.hip, which applies a formula to each element."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from pyhip.graph.formulas import FORMULAS
from pyhip.graph.operands import are_integers, memories, operand, space_of
from pyhip.graph.plan import Plan
from pyhip.graph.tensor import DataType
from pyhip.graph.view import View
from pyhip.runtime.streaming import BYTES_PER_ELEMENT, streaming_kernel

_SHORTEST_SWEEP, _LONGEST_SWEEP = 8, 16
_FEW_INPUTS = 2  # With wide results, memory is then the limit. A plain kernel takes so many, and makes no sweeps.
_LEAST_STARTS = 1 << 20  # So many elements start a sweep, to fill the device.


def map_into(plan: Plan, out: View, name: str, *inputs: View, settings: Sequence[float] = ()) -> None:
    """Set `out` to the formula `name` of the inputs, which are broadcast to its dims."""
    formula = FORMULAS[name]
    exact = formula.is_exact and are_integers(out, *inputs) and all(float(value).is_integer() for value in settings)
    kernel = streaming_kernel(plan.device, "map", f"map_{'exact' if exact else 'real'}_{len(inputs)}")
    operands = [view.broadcast_to(out.dims) for view in (out, *inputs)]
    if (
        not kernel.on_cores
        and len(inputs) <= _FEW_INPUTS
        and all(view.data_type == DataType.DOUBLE for view in operands)
    ):
        kernel = streaming_kernel(plan.device, "map", f"map_plain_{len(inputs)}")
    for views, steps, count in _sweeps(operands, kernel.on_cores):
        arguments = operand(views[0]), formula.applied_to(views[1:], settings)
        repeats = struct.pack(f"{len(views) + 1}q", *steps, count)
        for blocks, walk in kernel.plan(space_of(views[0].dims, views), memories(views, 0), BYTES_PER_ELEMENT * count):
            plan.launch(kernel.kernel, blocks, *arguments, repeats, walk)


def _sweeps(views: Sequence[View], on_cores: bool) -> Iterator[tuple[Sequence[View], Sequence[int], int]]:
    """Parts of a map: where the sweeps start, each operand's step in bytes, and the number of steps.

    They go along the axis on which the most inputs repeat. Without such an axis there is nothing to gain, and neither
    is there with few inputs and wide results, where memory is the limit. A core needs none, as it keeps what repeats.
    """
    out = views[0]

    def repeating(axis: int) -> int:
        return sum(view.strides[axis] == 0 for view in views)

    outer_axes = [axis for axis in out.order if out.dims[axis] > 1][:-1]
    axis = max((axis for axis in outer_axes if out.dims[axis] >= _SHORTEST_SWEEP), key=repeating, default=None)
    longest = 1 if on_cores else min(_LONGEST_SWEEP, out.size // _LEAST_STARTS)
    if axis is None or not repeating(axis) or longest < 2 or (len(views) - 1 <= _FEW_INPUTS and out.itemsize >= 4):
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
