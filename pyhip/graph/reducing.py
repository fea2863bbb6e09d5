"""Plans launches of hipkern/reduce.hip, which folds a formula's results over some axes."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from pyhip.graph.formulas import FORMULAS
from pyhip.graph.layout import Dims, broadcast_dims, reduced_dims
from pyhip.graph.operands import are_integers, cut_row, operand, space_of
from pyhip.graph.plan import Plan
from pyhip.graph.tensor import DataType
from pyhip.graph.view import View
from pyhip.runtime.shapes import ceil_div, power_of_two_within
from pyhip.runtime.streaming import BYTES_PER_ELEMENT, StreamingKernel, streaming_kernel
from pyhip.runtime.walk import Axis, Cut, Space

_REDUCTION = struct.Struct("qd4I")
_LONGEST_KEPT_RUN = 64  # `kKeptRun` of the kernel.
_FEW_ROWS, _RUN_OF_FEW_ROWS = 16, 128
_FILLING_BLOCKS, _RUNS_WORTH_A_LAUNCH = 512, 8


class Fold(IntEnum):
    """Numbered as in hipkern/reduce.hip."""

    ADD = 0
    MUL = 1
    MIN = 2
    MAX = 3


class _Tuning(NamedTuple):
    """It is the same on every device of a kind, so the bits of a sum do not depend on the number of cores."""

    short_row: int  # Below this, runs do better along another axis.
    tasks: int  # Enough to fill the device and even out the load.
    task_elements: int  # Less is not worth a task.


_FOR_LONE_THREADS = _Tuning(short_row=16, tasks=64, task_elements=1 << 15)
_FOR_BLOCKS = _Tuning(short_row=4, tasks=1024, task_elements=1 << 14)


def _tuning(kernel: StreamingKernel) -> _Tuning:
    return _FOR_LONE_THREADS if kernel.on_cores else _FOR_BLOCKS


def reduce_into(plan: Plan, out: View, fold: Fold, name: str, *inputs: View, mean: bool = False) -> None:
    """Fold the formula `name` of the inputs over the axes on which `out` has size 1.

    The first input leads the way through memory, so it should be the largest.
    """
    dims = broadcast_dims(out.dims, *(view.dims for view in inputs))
    _reduce(
        plan, out, fold, name, [view.broadcast_to(dims) for view in inputs], math.prod(dims) // out.size if mean else 1
    )


def _reduce(plan: Plan, out: View, fold: Fold, name: str, inputs: Sequence[View], divisor: int) -> None:
    formula, dims = FORMULAS[name], inputs[0].dims
    exact = formula.is_exact and are_integers(out, *inputs) and divisor == 1
    kind = "exact" if exact else "plain" if (name, inputs[0].data_type) == ("identity", DataType.DOUBLE) else "real"
    folded = reduced_dims(dims, out.dims)

    def space(over: Dims, target: View) -> Space:
        return space_of(over, [*inputs, target.broadcast_to(dims)])

    def kernel_for(direction: str) -> StreamingKernel:
        return streaming_kernel(plan.device, "reduce", f"reduce_{direction}_{kind}_{len(inputs)}")

    kept, reduced = space(out.dims, out), space(folded, out)
    across = _goes_across(kept.row, reduced.row, _tuning(kernel_for("along")))
    kernel = kernel_for("across" if across else "along")
    lanes_lie_apart = kind == "plain" and _is_inner(kept.row, reduced.row)
    kept_run = _kept_run(reduced, across, inputs[0].itemsize, kernel)
    lanes, groups, splits = _divide(kept, reduced, kept_run, across, lanes_lie_apart, kernel)

    target, split_stride = out, 0
    if splits > 1:
        # The splits of a result lie along the first reduced axis, where a second launch folds them.
        axis = next(axis for axis, size in enumerate(folded) if size > 1)
        order = (axis, *(other for other in inputs[0].order if other != axis))
        partial_dims = (*out.dims[:axis], splits, *out.dims[axis + 1 :])
        partials = plan.scratch(partial_dims, DataType.INT64 if exact else DataType.DOUBLE, order)
        target, split_stride = partials.narrow(axis, 0, 1), partials.byte_strides[axis]
        kept = space(out.dims, target)

    is_whole_run = across and kept_run == kernel.run_length
    (of_kept,) = kept.pieces(cut_row(kernel, kept, reduced, inputs) if is_whole_run else Cut(0, kept_run))
    (of_reduced,) = reduced.pieces(Cut(0, 1) if across else cut_row(kernel, reduced, kept, inputs))
    job = _REDUCTION.pack(split_stride, 1 if splits > 1 else divisor, lanes, splits, fold, lanes_lie_apart)
    nbytes = kept.size * reduced.size * BYTES_PER_ELEMENT
    blocks = kernel.blocks_for_tasks(groups * splits, nbytes)
    if inputs[0].itemsize < BYTES_PER_ELEMENT:  # Memory is not the limit then, so each block's setting up shows.
        blocks = min(blocks, kernel.blocks_for(nbytes))
    plan.launch(kernel.kernel, blocks, operand(target), formula.applied_to(inputs), job, of_kept.walk, of_reduced.walk)
    if splits > 1:
        _reduce(plan, out, fold, "identity", [partials], divisor)


def _goes_across(kept: Axis, reduced: Axis, tuning: _Tuning) -> bool:
    """Runs follow the axis that is innermost in memory, unless its rows are too short to fill them."""
    if min(kept.size, reduced.size) < tuning.short_row:
        return kept.size > reduced.size
    return _is_inner(kept, reduced)


def _is_inner(axis: Axis, other: Axis) -> bool:
    return (axis.steps[0] or math.inf) < (other.steps[0] or math.inf)


def _kept_run(reduced: Space, across: bool, itemsize: int, kernel: StreamingKernel) -> int:
    """How many results a thread takes at a time."""
    if across:
        # Memory is fastest if a core keeps all of a few rows coming, and so takes little of each.
        is_streamed = kernel.on_cores and reduced.size <= _FEW_ROWS and itemsize >= BYTES_PER_ELEMENT
        return _RUN_OF_FEW_ROWS if is_streamed else kernel.run_length
    return max(1, min(kernel.run_length // reduced.size, _LONGEST_KEPT_RUN)) if kernel.on_cores else 1


def _divide(
    kept: Space, reduced: Space, kept_run: int, across: bool, lanes_lie_apart: bool, kernel: StreamingKernel
) -> tuple[int, int, int]:
    """The lanes, the groups of kept items that fill a block, and the splits. Any choice is correct; these are fast."""
    tuning = _tuning(kernel)

    def items(space: Space, run: int) -> int:
        return space.size // space.row.size * ceil_div(space.row.size, run)

    kept_items = items(kept, kept_run)
    reduced_items = items(reduced, 1 if across else kernel.run_length)
    if across:
        # Up to 32 neighbouring runs of kept items make wide accesses. The rest of the block goes down the columns.
        lanes = min(kernel.threads // min(kept_items, 32), reduced_items // 4)
    elif lanes_lie_apart:
        lanes = min(kernel.threads // kept.row.size, reduced_items)  # The block reads the short rows whole.
    else:
        # Each lane gets about 16 runs to pay for the fold between lanes, and they should lie in few rows.
        # But wide accesses take 8 lanes.
        lanes = max(
            min(reduced_items // 16, max(reduced.row.size // kernel.run_length // 16, 32)), min(reduced_items, 8)
        )
    lanes = power_of_two_within(min(lanes, kernel.threads))

    def groups(lanes: int) -> int:
        return ceil_div(kept_items, kernel.threads // lanes)

    def widened(lanes: int, splits: int) -> int:
        """A job that leaves the device idle waits for each thread's loads in turn, so it takes all the threads."""
        while lanes < kernel.threads and groups(lanes) * splits < _FILLING_BLOCKS and lanes * splits < reduced_items:
            lanes *= 2
        return lanes

    tasks = min(tuning.tasks, kept.size * reduced.size // tuning.task_elements)
    splits = max(1, min(tasks // groups(lanes), reduced_items // (4 * lanes)))
    if reduced_items <= _RUNS_WORTH_A_LAUNCH * widened(lanes, 1):
        splits = 1
    lanes = widened(lanes, splits)
    return lanes, groups(lanes), splits
