"""Describes how a built-in kernel walks strided operands. hipkern/walk.h is the other half."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from pyhip.runtime.shapes import Shape, ceil_div, round_up

MAX_RANK = 8
_HEADER = struct.Struct("2Q2i2I")


class Axis(NamedTuple):
    size: int
    steps: Shape
    """Its stride in each operand."""


class Cut(NamedTuple):
    """How one axis is divided into runs of at most `length` elements."""

    axis: int
    length: int
    interleaved: int = 0
    """Unless it is 0, neighbouring elements belong to neighbouring runs, whose number is a multiple of this."""
    within: Shape = ()
    """The axes that are walked before the next run on the cut axis, from the innermost on."""

    def runs(self, size: int) -> int:
        """How many an axis of that size has."""
        return min(round_up(ceil_div(size, self.length), self.interleaved or 1), size)


class Piece(NamedTuple):
    """The work of one launch."""

    walk: bytes
    """Its `hipkern::Walk`."""
    runs: int
    size: int


class Space(NamedTuple):
    """The elements of some operands, which have one shape."""

    starts: Shape
    axes: tuple[Axis, ...]
    """From the innermost on. There is at least one."""

    @classmethod
    def of(cls, shape: Shape, strides: Sequence[Shape], starts: Sequence[int] = ()) -> "Space":
        """In the order of the first operand's memory, with as few axes as possible."""
        starts, axes = tuple(starts) or (0,) * len(strides), []
        for size, *steps in zip(shape, *strides, strict=True):
            axis = Axis(size, tuple(steps))
            if steps[0] < 0:
                starts, axis = _moved(starts, axis, size - 1), Axis(size, _times(axis.steps, -1))
            if size != 1:
                axes.append(axis)
        axes.sort(key=lambda axis: axis.steps[0] or math.inf)  # An axis that repeats the first operand goes outermost.

        merged = axes[:1] or [Axis(1, (0,) * len(starts))]
        for axis in axes[1:]:
            inner = merged[-1]
            if axis.steps == _times(inner.steps, inner.size):
                merged[-1] = Axis(inner.size * axis.size, inner.steps)
            else:
                merged.append(axis)
        return cls(starts, tuple(merged))

    @property
    def row(self) -> Axis:
        return self.axes[0]

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    def pieces(self, cut: Cut) -> list[Piece]:
        """They visit every element once. There is more than one only if there are more than MAX_RANK axes."""
        if not self.size:
            return []
        others = (n for n in range(len(self.axes)) if n != cut.axis and n not in cut.within)
        axes = [self.axes[n] for n in (*cut.within, cut.axis, *others)]
        return _pieces(self.starts, axes, Cut(len(cut.within), cut.length, cut.interleaved))


def _times(steps: Shape, factor: int) -> Shape:
    return tuple([step * factor for step in steps])


def _moved(starts: Shape, axis: Axis, index: int) -> Shape:
    return tuple([start + index * step for start, step in zip(starts, axis.steps, strict=True)])


def _pieces(starts: Shape, axes: list[Axis], cut: Cut) -> list[Piece]:
    if len(axes) <= MAX_RANK:
        return [_piece(starts, axes, cut)]
    # The shortest axis takes one launch for each index.
    looped = min((n for n in range(len(axes)) if n != cut.axis), key=lambda n: axes[n].size)
    kept, cut = axes[:looped] + axes[looped + 1 :], cut._replace(axis=cut.axis - (looped < cut.axis))
    return [piece for i in range(axes[looped].size) for piece in _pieces(_moved(starts, axes[looped], i), kept, cut)]


def _piece(starts: Shape, axes: list[Axis], cut: Cut) -> Piece:
    size, steps = axes[cut.axis]
    runs = cut.runs(size)
    if cut.interleaved:
        full = ceil_div(size, runs)
        full_runs, rest, stride, between = size - (full - 1) * runs, full - 1, _times(steps, runs), steps
    else:
        full = min(cut.length, size)
        (full_runs, rest), stride, between = divmod(size, full), steps, _times(steps, full if runs > 1 else 0)
    walked = [*axes[: cut.axis], Axis(runs, between), *axes[cut.axis + 1 :]]
    all_runs, operands = math.prod(axis.size for axis in walked), len(starts)

    parts = [_HEADER.pack(all_runs, full_runs, full, rest, len(axes), len(axes) - 1 - cut.axis)]
    parts.append(struct.pack(f"{2 * operands}q", *starts, *stride))
    for extent, step in reversed(walked):
        # Rounded up like this, the reciprocal divides every number below 2⁶³ exactly.
        shift = (extent - 1).bit_length()
        parts.append(struct.pack(f"3Q{operands}q", extent, ceil_div(1 << 63 + shift, extent), shift, *step))
    parts.append(bytes((MAX_RANK - len(axes)) * len(parts[-1])))
    return Piece(b"".join(parts), all_runs, math.prod(axis.size for axis in axes))
