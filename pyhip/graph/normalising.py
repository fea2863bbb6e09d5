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
from pyhip.runtime.walk import Axis, Cut, Space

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


def suits_one_launch(plan: Plan, views: Mapping[str, View], statistic: Dims) -> bool:
    """Views are by role. `statistic` is the dims of x, with 1 on the axes of a group."""
    members, x = _members(views, statistic), views["x"]
    return len(members.axes) == 1 and _pays(_kernel(plan), members.row, space_of(x.dims, [x]))


def _pays(kernel: StreamingKernel, group: Axis, x: Space) -> bool:
    if x.size <= _SHORT_GROUP:
        return True
    longest = _LONGEST_GROUP if x.size >= _MANY_GROUPS * group.size else _SHORT_GROUP
    shortest = _SHORTEST_ROW_OF_A_CORE if kernel.threads == 1 else 1
    return shortest <= group.size <= longest and group.steps[0] == x.row.steps[0]


def normalise_groups(
    plan: Plan, views: Mapping[str, View], statistic: Dims, epsilon: View | None, is_centred: bool
) -> None:
    """Views are by role. With `epsilon` the statistics are found, and any views of them are written, not read."""
    kernel, x, is_backward = _kernel(plan), views["x"], "dy" in views
    arrays, statistics = _arrays(views), [views.get(role) for role in ("mean", "inv_variance")]
    operands = [view.broadcast_to(x.dims) for view in (*arrays, *(view or x for view in statistics))]
    groups, members = space_of(statistic, operands), _members(views, statistic)
    (of_groups,) = groups.pieces(Cut(0, 1))
    (of_members,) = members.pieces(cut_row(kernel, members, groups, arrays, written=len(arrays) - 1))

    passes = _Pass.WRITE | _Pass.FIND_GRADIENT_MEANS * is_backward
    if epsilon:
        passes |= _Pass.FIND_DEVIATION | _Pass.FIND_MEAN * is_centred
    # Few groups take as many lanes as they can use. Many do better if several runs of a lane pay for each fold.
    useful = max(of_members.runs // _RUNS_PER_LANE, 32) if groups.size >= _MANY_GROUPS else kernel.threads
    lanes = power_of_two_within(min(useful, 2 * of_members.runs - 1, kernel.threads))
    fields = (operand(view) if view else NO_OPERAND for view in (*arrays, *statistics, epsilon))
    job = (*(part for field in fields for part in field), _END.pack(members.size, passes, lanes))
    tasks, nbytes = ceil_div(groups.size * lanes, kernel.threads), x.size * BYTES_PER_ELEMENT * int(passes).bit_count()
    plan.launch(
        kernel.kernel, kernel.blocks_for_tasks(tasks, nbytes), kernel.threads, job, of_groups.walk, of_members.walk
    )


def _arrays(views: Mapping[str, View]) -> list[View]:
    roles = ("x", "scale", "dy", "dx") if "dy" in views else ("x", "scale", "bias", "y")
    return [views[role].broadcast_to(views["x"].dims) for role in roles]


def _members(views: Mapping[str, View], statistic: Dims) -> Space:
    dims = tuple(1 if kept > 1 else size for size, kept in zip(views["x"].dims, statistic, strict=True))
    return space_of(dims, _arrays(views))
