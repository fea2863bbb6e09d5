"""Plans launches of hipkern/window.hip, which gathers each element of a target from windows on a source."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from pyhip.graph.layout import Dims
from pyhip.graph.operands import NO_OPERAND, operand
from pyhip.graph.plan import Plan
from pyhip.graph.tensor import ELEMENTS, DataType
from pyhip.graph.view import View
from pyhip.runtime.shapes import ceil_div
from pyhip.runtime.streaming import streaming_kernel
from pyhip.runtime.walk import Cut, Space

_KERNEL_AXES = 3
_WINDOW = struct.Struct("26qd2I")
_RUN_OF_A_LONE_THREAD, _RUN_IN_A_BLOCK = 128, 4
_BYTES_PER_RESULT = 16  # A result costs about as much as this much memory traffic.
_SHORTEST_ROW, _FEW_RESULTS = 8, 1 << 12


class Pool(IntEnum):
    """Numbered as in hipkern/window.hip."""

    MAX_SKIPPING_PADDING = 0
    MAX_WITH_ZERO_PADDING = 1
    MEAN_INSIDE = 2
    MEAN_WITH_PADDING = 3


class Sliding(NamedTuple):
    window: Dims
    stride: Dims
    padding: Dims
    pool: Pool


def gather_windows(plan: Plan, name: str, sliding: Sliding, target: View, source: View, index: View | None) -> None:
    kernel, rank = streaming_kernel(plan.device, "window", name), len(target.dims)
    is_forward, run = not name.endswith("gradient"), _RUN_OF_A_LONE_THREAD if kernel.on_cores else _RUN_IN_A_BLOCK
    image, pooled = (source, target) if is_forward else (target, source)
    indices = index or replace(source, strides=(0,) * rank)

    def three(values: Sequence[int], filler: int) -> Dims:
        return (filler,) * (_KERNEL_AXES + 2 - rank) + tuple(values[2 - rank :])

    def across_images(view: View) -> Dims:
        return (*view.byte_strides[:2], *[0] * (rank - 2))

    # Each operand's step for each axis of the target. The kernel finds the taps within an image itself.
    steps = [target.byte_strides, across_images(source), indices.byte_strides if is_forward else across_images(indices)]
    places = [tuple(int(axis == own >= 2) for axis in range(rank)) for own in range(rank - _KERNEL_AXES, rank)]
    inner = _unpadded_columns(sliding, source, target) if is_forward else range(0)
    operands = *operand(target), *operand(source), *(operand(index) if index else NO_OPERAND)
    for axis, columns in _parts(target, inner, run, kernel.on_cores):
        dims, is_row = [*target.dims[:-1], len(columns)], axis == rank - 1
        channels, channel = dims[axis], tuple(int(other == axis) for other in range(rank))
        strides = [step[axis] for step in steps]
        strides[1] += is_row * source.byte_strides[-1] * sliding.stride[-1]
        window = _WINDOW.pack(
            *(size for sizes in (image.dims, pooled.dims, sliding.window, sliding.stride) for size in three(sizes, 1)),
            *(
                size
                for sizes in (sliding.padding, source.byte_strides, indices.byte_strides)
                for size in three(sizes, 0)
            ),
            *strides,
            channels,
            is_row * sliding.stride[-1],
            ELEMENTS.get(plan.task.compute_data_type, ELEMENTS[DataType.FLOAT]).lowest,
            sliding.pool,
            run,
        )
        dims[axis], numbers = ceil_div(channels, run), (*steps, channel, *places)
        starts = [0 if step is channel else step[-1] * columns.start for step in numbers]
        by_runs = [tuple(size * run if other == axis else size for other, size in enumerate(step)) for step in numbers]
        (piece,) = Space.of(tuple(dims), by_runs, starts).pieces(Cut(0, 1))
        blocks = kernel.blocks_for(_BYTES_PER_RESULT * piece.size * min(run, channels))
        plan.launch(kernel.kernel, blocks, (*operands, window), piece.walk)


def _unpadded_columns(sliding: Sliding, image: View, pooled: View) -> range:
    """The outputs of a row whose windows lie within the image's rows."""
    size, stride, padding = sliding.window[-1], sliding.stride[-1], sliding.padding[-1]
    return range(ceil_div(padding, stride), min((image.dims[-1] + padding - size) // stride + 1, pooled.dims[-1]))


def _parts(target: View, inner: range, run: int, is_core: bool) -> Iterator[tuple[int, range]]:
    """The axis that runs follow, and the columns that they cover that way."""
    images, channels, *_, columns = target.dims
    outer = 0 if channels < min(run, images) else 1  # Images serve as well as channels to fill a run.
    # A core wants full runs that lie close in memory. A GPU has its threads side by side, and gains nothing by rows.
    wants_rows = is_core and (target.dims[outer] < _SHORTEST_ROW or target.order[-1] == len(target.dims) - 1)
    if not wants_rows or len(inner) < _SHORTEST_ROW or target.size < _FEW_RESULTS:
        yield outer, range(columns)
        return
    yield len(target.dims) - 1, inner
    yield from ((outer, edge) for edge in (range(inner.start), range(inner.stop, columns)) if edge)
