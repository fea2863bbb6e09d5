"""Sums of products over strided axes: the one form of convolution, its gradients, matmul and attention's products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, NamedTuple

from pyhip.errors import UnsupportedError
from pyhip.graph.boxes import boxes
from pyhip.graph.view import View
from pyhip.runtime.shapes import ceil_div

Role = Literal["left", "right", "out"]
_SAMPLED_ELEMENTS = 32  # One access of a wave.
_SEGMENT_BYTES = 64


class Kind(Enum):
    BATCH = auto()
    ROW = auto()  # The right operand stays the same along it.
    COLUMN = auto()  # The left one does.
    DEPTH = auto()  # It is summed over.


class Axis(NamedTuple):
    """How far one step moves in each operand, in elements, and in the coordinates of the `Image`."""

    extent: int
    left: int = 0
    right: int = 0
    out: int = 0
    coordinates: int = 0

    @property
    def kind(self) -> Kind:
        if not self.out:
            return Kind.DEPTH
        if not self.right:
            return Kind.ROW
        return Kind.BATCH if self.left or self.coordinates else Kind.COLUMN

    def stride(self, role: Role) -> int:
        return {"left": self.left, "right": self.right, "out": self.out}[role]

    def every(self, steps: int, extent: int) -> Axis:
        """An axis of `extent` steps, each as long as `steps` of this one."""
        return Axis(extent, *(steps * stride for stride in self[1:]))


class Image(NamedTuple):
    """Which elements of the left operand exist, and are not padding. `hipkern::Image` explains the fields."""

    origin: int = 0
    sizes: int = 0
    top_bits: int = 0

    @property
    def is_narrow(self) -> bool:
        return self.top_bits < 1 << 32

    def with_axis(self, first: int, reached: range, size: int) -> tuple[Image, int]:
        """Add a coordinate that starts at `first`, and return how one step of it counts in `Axis.coordinates`."""
        if reached.start >= 0 and reached.stop <= size:
            return self, 0
        unit = 1 << self.top_bits.bit_length()
        top_bit = unit << max(reached.stop, size - reached.start).bit_length()
        if top_bit.bit_length() > 62:
            raise UnsupportedError("the padded image has more than about 2**54 positions. Use less padding.")
        return Image(self.origin + top_bit + first * unit, self.sizes + size * unit, self.top_bits | top_bit), unit


@dataclass(frozen=True)
class Contraction:
    """out = Σ left × right. Of each view only the type and the first element count, since `axes` has the strides."""

    out: View
    left: View
    right: View
    axes: tuple[Axis, ...]
    image: Image = Image()  # noqa: RUF009
    skips_zeros: bool = False
    """Whether a zero on the left is no term at all, so that an infinity or NaN beside it does no harm."""
    padded: View | None = None
    """The tensor that the left operand reads, if the axes may reach beyond it into padding."""

    @classmethod
    def of(cls, out: View, left: View, right: View, *, skips_zeros: bool = False) -> Contraction:
        """Views of one rank. Where one is shorter than another, each of its entries meets a run of the other's.

        So an input of size 1 is broadcast, and an output of size 1 gets the sum.
        """
        axes, views = [], (left, right, out)
        for number in range(len(out.dims)):
            sizes = sorted({1, *(view.dims[number] for view in views)})
            for shorter, longer in itertools.pairwise(sizes):
                strides = (view.strides[number] * (view.dims[number] // longer) for view in views)
                axes.append(Axis(longer // shorter, *strides))
        return cls(out, left, right, tuple(axes), skips_zeros=skips_zeros)

    @property
    def omits_terms(self) -> bool:
        return self.skips_zeros or self.image.top_bits != 0

    @property
    def kept(self) -> list[Axis]:
        """The axes of the output."""
        return [axis for axis in self.axes if axis.kind != Kind.DEPTH]

    def along(self, kind: Kind) -> list[Axis]:
        return [axis for axis in self.axes if axis.kind == kind]

    def count(self, kind: Kind) -> int:
        return count(self.along(kind))

    def simplified(self) -> Contraction:
        """The same sums over as few axes as possible, and with no more columns than rows where that can be chosen."""
        axes: list[Axis] = []
        for axis in sorted(self.axes, key=lambda axis: sum(map(abs, axis[1:]))):
            inner = next((n for n, inner in enumerate(axes) if inner.every(inner.extent, axis.extent) == axis), None)
            if inner is not None:
                axes[inner] = axes[inner].every(1, axes[inner].extent * axis.extent)
            elif axis.extent > 1:
                axes.append(axis)
        merged = replace(self, axes=tuple(axes))
        if self.omits_terms or merged.count(Kind.COLUMN) <= merged.count(Kind.ROW):
            return merged
        swapped = tuple(axis._replace(left=axis.right, right=axis.left) for axis in axes)
        return replace(self, left=self.right, right=self.left, axes=swapped, padded=None)

    def narrow(self, number: int, start: int, extent: int) -> Contraction:
        """The part in which axis `number` takes `extent` steps from `start` on."""
        axis = self.axes[number]
        return Contraction(
            self.out.shifted(start * axis.out),
            self.left.shifted(start * axis.left),
            self.right.shifted(start * axis.right),
            (*self.axes[:number], axis.every(1, extent), *self.axes[number + 1 :]),
            self.image._replace(origin=self.image.origin + start * axis.coordinates),
            self.skips_zeros,
            self.padded,
        )

    def halves(self, axis: Axis) -> list[Contraction]:
        return self.cut(axis, axis.extent // 2)

    def cut(self, axis: Axis, steps: int) -> list[Contraction]:
        number = self.axes.index(axis)
        return [self.narrow(number, 0, steps), self.narrow(number, steps, axis.extent - steps)]

    def pieces(self, extents: Sequence[int]) -> Iterator[Contraction]:
        """Parts of at most these extents. The last axis changes fastest."""
        for box in boxes([axis.extent for axis in self.axes], extents):
            piece = self
            for number, steps in enumerate(box):
                if len(steps) < self.axes[number].extent:
                    piece = piece.narrow(number, steps.start, len(steps))
            yield piece

    def origin(self, role: Role) -> View:
        return {"left": self.left, "right": self.right, "out": self.out}[role]

    def view(self, role: Role, axes: Sequence[Axis]) -> View:
        dims, strides = tuple(axis.extent for axis in axes), tuple(axis.stride(role) for axis in axes)
        return replace(self.origin(role), dims=dims, strides=strides)

    def reached(self, role: Role) -> View:
        """Elements that exist, among them all that the sums touch."""
        return self.padded if role == "left" and self.padded else self.view(role, self.axes)

    def segments(self, role: Role, axes: Sequence[Axis]) -> float:
        """How many segments of memory an element costs, if neighbouring threads follow `axes`, innermost first."""
        offsets, itemsize = [0], self.origin(role).itemsize
        for axis in axes:
            steps = min(axis.extent, ceil_div(_SAMPLED_ELEMENTS, len(offsets)))
            offsets = [offset + step * abs(axis.stride(role)) for step in range(steps) for offset in offsets]
        return len({offset * itemsize // _SEGMENT_BYTES for offset in offsets}) / len(offsets)


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def inner_first(axes: Iterable[Axis], role: Role) -> list[Axis]:
    """In the order of one operand's memory. Of two with one stride, the longer is the inner."""
    return sorted(axes, key=lambda axis: (abs(axis.stride(role)) or math.inf, -axis.extent))
