"""Plans launches of hipkern/normalise.hip, which makes all passes over a group of elements while it is in the cache."""

from __future__ import annotations

import enum
import struct
from collections.abc import Mapping

from pyhip.graph.elementwise import BYTES_PER_ELEMENT, NO_OPERAND, cut_row, operand, power_of_two_within, space_of
from pyhip.graph.layout import Dims
from pyhip.graph.plan import Plan
from pyhip.graph.view import View
from pyhip.runtime.builtins import StreamingKernel, streaming_kernel
from pyhip.runtime.shapes import ceil_div
from pyhip.runtime.walk import Cut

_END = struct.Struct("d2I")
# One block or one core takes a group whole. So long groups must be many, and the longest would leave the cache.
_SHORT_GROUP, _LONGEST_GROUP, _MANY_GROUPS = 1 << 14, 1 << 16, 128
_SHORTEST_ROW_OF_A_CORE = 16
_RUNS_PER_LANE = 4


class _Pass(enum.IntFlag):
    FIND_MEAN = 1
    FIND_DEVIATION = 2
    FIND_GRADIENT_MEANS = 4
    WRITE = 8


def _kernel(plan: Plan) -> StreamingKernel:
    return streaming_kernel(plan.device, "normalise", "normalise_groups")


def suits_one_launch(plan: Plan, x: View, statistic: Dims) -> bool:
    """`statistic` is the dims of x, with 1 on the axes of a group."""
    whole, members = space_of(x.dims, [x]), space_of(_member_dims(x, statistic), [x])
    if members.size > (_LONGEST_GROUP if x.size >= _MANY_GROUPS * members.size else _SHORT_GROUP):
        return False
    is_too_short = _kernel(plan).threads == 1 and members.row.size < _SHORTEST_ROW_OF_A_CORE
    return x.size <= _SHORT_GROUP or (members.row.steps == whole.row.steps and not is_too_short)


def normalise_groups(
    plan: Plan, views: Mapping[str, View], statistic: Dims, epsilon: View | None, is_centred: bool
) -> None:
    """Views are by role. With `epsilon` the statistics are found, and any views of them are written, not read."""
    kernel, x, is_backward = _kernel(plan), views["x"], "dy" in views
    arrays = [views[role] for role in ("x", "scale", *(("dy", "dx") if is_backward else ("bias", "y")))]
    statistics = [views.get(role) for role in ("mean", "inv_variance")]
    operands = [view.broadcast_to(x.dims) for view in (*arrays, *(view or x for view in statistics))]
    groups, members = space_of(statistic, operands), space_of(_member_dims(x, statistic), operands)
    (of_groups,) = groups.pieces(Cut(0, 1))
    (of_members,) = members.pieces(cut_row(kernel, members, groups, arrays, written=len(arrays) - 1))

    passes = _Pass.WRITE | _Pass.FIND_GRADIENT_MEANS * is_backward
    if epsilon:
        passes |= _Pass.FIND_DEVIATION | _Pass.FIND_MEAN * is_centred
    lanes = power_of_two_within(min(max(of_members.runs // _RUNS_PER_LANE, 32), of_members.runs, kernel.threads))
    fields = (operand(view) if view else NO_OPERAND for view in (*arrays, *statistics, epsilon))
    job = (*(part for field in fields for part in field), _END.pack(members.size, passes, lanes))
    tasks = ceil_div(groups.size * lanes, kernel.threads)
    blocks = min(tasks, kernel.blocks_for(x.size * BYTES_PER_ELEMENT * int(passes).bit_count(), writes=True))
    plan.launch(kernel.kernel, blocks, kernel.threads, job, of_groups.walk, of_members.walk)


def _member_dims(x: View, statistic: Dims) -> Dims:
    return tuple(1 if kept > 1 else size for size, kept in zip(x.dims, statistic, strict=True))
