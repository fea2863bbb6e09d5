"""Plans launches of hipkern/normalise.hip, which makes all passes over a group of elements while it is in the cache.

Views are by role. `statistic` is the dims of x, with 1 on the axes of a group.
"""

from __future__ import annotations

import enum
import math
import struct
from collections.abc import Mapping, Sequence

from pyhip.graph.layout import Dims, reduced_dims
from pyhip.graph.operands import NO_OPERAND, cut_row, operand, space_of
from pyhip.graph.plan import Plan
from pyhip.graph.reducing import Fold, reduce_into
from pyhip.graph.tensor import DataType
from pyhip.graph.view import View
from pyhip.runtime.shapes import ceil_div, power_of_two_within
from pyhip.runtime.streaming import BYTES_PER_ELEMENT, StreamingKernel, streaming_kernel
from pyhip.runtime.walk import Axis, Cut, Space

_END = struct.Struct("d2I")
# One block or one core takes a group whole. So long groups must be many, and the longest would leave the cache.
_SHORT_GROUP, _LONGEST_GROUP, _MANY_GROUPS = 1 << 14, 1 << 16, 128
_SHORTEST_ROW_OF_A_CORE = 16
_BYTES_PER_LANE = 128  # More would pay better for the folds between lanes, but the groups under way must fit the cache.
# The sums over groups are split into about this many tasks, each of at least that many groups. Neither depends on the
# number of cores, and so the bits do not.
_TASKS_OF_CORES, _TASKS_OF_THREADS, _GROUPS_PER_TASK = 64, 1 << 16, 8

Views = Mapping[str, View]


class _Pass(enum.IntFlag):
    FIND_MEAN = 1
    FIND_DEVIATION = 2
    FIND_GRADIENT_MEANS = 4
    WRITE = 8


class _Job:
    """The arguments of either kernel. `arrays` are x, the scale, the third operand and the result."""

    def __init__(self, kernel: StreamingKernel, views: Views, statistic: Dims, arrays: Sequence[View]) -> None:
        self.kernel, x = kernel, views["x"]
        self._operands = *arrays, views.get("mean"), views.get("inv_variance")
        everywhere = [(view or x).broadcast_to(x.dims) for view in self._operands]
        self.groups = space_of(statistic, everywhere)
        self.members = space_of(reduced_dims(x.dims, statistic), everywhere[: len(arrays)])
        # Sums over the groups are written so seldom that their stores should not decide the cut.
        streamed = arrays if arrays[-1].size == x.size else arrays[:-1]
        self.cut = cut_row(kernel, self.members, self.groups, streamed, written=3)
        self.runs = self.cut.runs(self.members.row.size)

    def launch(self, plan: Plan, threads: int, lanes: int, passes: int = 0, epsilon: View | None = None) -> None:
        assert len(self.members.axes) == 1
        kernel, size = self.kernel, self.groups.size * self.members.size
        fields = (part for view in (*self._operands, epsilon) for part in (operand(view) if view else NO_OPERAND))
        blocks = kernel.blocks_for_tasks(ceil_div(threads, kernel.threads), 2 * size * BYTES_PER_ELEMENT)
        walks = (piece.walk for piece in (*self.groups.pieces(Cut(0, 1)), *self.members.pieces(self.cut)))
        job = *fields, _END.pack(self.members.size, passes, lanes)
        plan.launch(kernel.kernel, blocks, job, *walks)


def _normalising(plan: Plan, views: Views, statistic: Dims) -> _Job:
    roles = ("x", "scale", "dy", "dx") if "dy" in views else ("x", "scale", "bias", "y")
    arrays = [views[role] for role in roles]
    is_plain = all(view.data_type == DataType.DOUBLE for view in arrays)
    kernel = streaming_kernel(plan.device, "normalise", "normalise_plain_groups" if is_plain else "normalise_groups")
    return _Job(kernel, views, statistic, arrays)


def suits_one_launch(plan: Plan, views: Views, statistic: Dims) -> bool:
    job, x = _normalising(plan, views, statistic), views["x"]
    return len(job.members.axes) == 1 and _pays(job.kernel, job.members.row, space_of(x.dims, [x]))


def _pays(kernel: StreamingKernel, group: Axis, x: Space) -> bool:
    if x.size <= _SHORT_GROUP:
        return True
    longest = _LONGEST_GROUP if x.size >= _MANY_GROUPS * group.size else _SHORT_GROUP
    shortest = _SHORTEST_ROW_OF_A_CORE if kernel.on_cores else 1
    return shortest <= group.size <= longest and group.steps[0] == x.row.steps[0]


def normalise_groups(plan: Plan, views: Views, statistic: Dims, epsilon: View | None, is_centred: bool) -> None:
    """Writes y or dx. With `epsilon` the statistics are found, and any views of them are written, not read."""
    job, passes = _normalising(plan, views, statistic), _Pass.WRITE | _Pass.FIND_GRADIENT_MEANS * ("dy" in views)
    if epsilon:
        passes |= _Pass.FIND_DEVIATION | _Pass.FIND_MEAN * is_centred
    group_bytes = job.members.size * sum(views[role].itemsize for role in ("x", "dy") if role in views)
    useful = max(group_bytes // _BYTES_PER_LANE, 32) if job.groups.size >= _MANY_GROUPS else job.kernel.threads
    lanes = power_of_two_within(min(useful, 2 * job.runs - 1, job.kernel.threads))
    job.launch(plan, job.groups.size * lanes, lanes, passes, epsilon)


def sum_over_groups(plan: Plan, views: Views, statistic: Dims) -> None:
    """Writes dscale and any dbias, in one pass over x and dy."""
    x, dx, dims = views["x"], views["dx"], reduced_dims(views["x"].dims, statistic)
    kernel = streaming_kernel(plan.device, "normalise", "sum_over_groups")
    size = math.prod(dims)
    tasks = _TASKS_OF_CORES if kernel.on_cores else _TASKS_OF_THREADS
    parts = max(1, min(tasks // ceil_div(size, kernel.run_length), x.size // size // _GROUPS_PER_TASK))
    # Each part has two rows, which lie as a group of dx does.
    sums = plan.scratch((parts, 2, *dims), order=(0, 1, *(axis + 2 for axis in dx.order)))
    for axis, stride in enumerate(dx.strides):
        sums = sums.reversed(axis + 2) if stride < 0 else sums
    first_row = sums.narrow(0, 0, 1).narrow(1, 0, 1).with_ones(dims)
    job = _Job(kernel, views, statistic, [x, x, views["dy"], first_row])
    job.launch(plan, job.runs * parts, parts)
    for row, role in enumerate(("dscale", "dbias")):
        if role in views:
            reduce_into(plan, views[role].with_ones((1, 1, *dims)), Fold.ADD, "identity", sums.narrow(1, row, 1))
