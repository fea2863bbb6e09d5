"""Plans launches of hipkern/attention.hip, which turns a box of attention's products into weights or gradients."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import NamedTuple

from pyhip.graph.layout import Dims
from pyhip.graph.operands import Parts, operand
from pyhip.graph.plan import Plan
from pyhip.graph.view import View
from pyhip.runtime.shapes import ceil_div, power_of_two_within
from pyhip.runtime.streaming import streaming_kernel

_ABSENT = bytes(48)
_KEYS_PER_LANE = 32
_BYTES_PER_SCORE = 64  # An exponential takes about as long as this much memory traffic.


class Box(NamedTuple):
    """A part of the scores. Views have these four axes and the features, with size 1 where they lack one."""

    batch: range
    heads: range
    queries: range
    keys: range

    @property
    def dims(self) -> Dims:
        return tuple(map(len, self))


@dataclass(frozen=True)
class Softmax:
    """All that decides the weights, besides the products of Q and K."""

    dims: Dims
    """Of all the scores."""
    scale: View
    mask: View | None
    query_lengths: View | None
    key_lengths: View | None
    stats: View | None
    reach_back: int
    reach_ahead: int
    """How far a key may lie before and after the diagonal."""
    ends_at_bottom_right: bool

    def cut(self, view: View, box: Box) -> View:
        """The part of a tensor that `box` uses. On an axis where the tensor is shorter, an entry serves several."""
        for axis, (steps, size) in enumerate(zip(box, self.dims, strict=True)):
            served = size // view.dims[axis]
            start = steps.start // served
            view = view.narrow(axis, start, ceil_div(steps.stop, served) - start)
        return view

    def near_diagonal(self, box: Box) -> Box:
        """`box` without the keys that the band hides from all its queries. At least one stays."""
        if self.ends_at_bottom_right and self.key_lengths:
            return box
        shift = self.dims[3] - self.dims[2] if self.ends_at_bottom_right else 0
        first = min(max(box.queries.start + shift - self.reach_back, 0), len(box.keys) - 1)
        return box._replace(keys=box.keys[first : max(box.queries.stop + shift + self.reach_ahead, first + 1)])

    def launch(self, plan: Plan, name: str, box: Box, *arrays: View) -> None:
        kernel = streaming_kernel(plan.device, "attention", name)
        batch, heads, queries, keys = box.dims
        rows = batch * heads * queries
        lanes = min(power_of_two_within(keys // _KEYS_PER_LANE), kernel.threads)
        tensors = self.mask, self.scale, self.query_lengths, self.key_lengths, self.stats
        extents = keys, box.queries.start, box.keys.start, *self.dims[2:], self.reach_back, self.reach_ahead
        numbers = struct.pack("7q5I4x", *extents, rows, heads, queries, self.ends_at_bottom_right, lanes)
        fields = (*(part for tensor in tensors for part in self._boxed(tensor, box)), numbers)
        blocks = min(kernel.blocks_for(rows * keys * _BYTES_PER_SCORE), ceil_div(rows * lanes, kernel.threads))
        plan.launch(kernel.kernel, blocks, fields, *arrays)

    def _boxed(self, tensor: View | None, box: Box) -> Parts:
        if tensor is None:
            return (_ABSENT,)
        part = self.cut(tensor, box)
        return *operand(part), struct.pack("4q", *part.broadcast_to(part.dims).byte_strides[:4])
