"""Chooses how strided arrays are cut into runs. Any cut gives the right result; these suit the hardware."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pyhip.runtime.shapes import ceil_div
from pyhip.runtime.walk import Cut, Space

VECTOR_BYTES = 16
"""A GPU's widest access."""
_SECTOR_BYTES = 32  # The least that a GPU's caches move.
_WAVE = 32
_LONGEST_VECTOR_RUN = 64
_NARROWEST_INTERLEAVED_STORE = 4
_CORE_SHORT_ROW = 16  # Finding a run costs a core as much as a few dozen elements do.
_CORE_LINES = 64  # A core's first cache holds this many lines, even if their addresses collide.


class Memory(NamedTuple):
    """An operand that is an array. Such operands come first."""

    itemsize: int
    misalignment: int = 0
    """Its address modulo VECTOR_BYTES."""
    is_written: bool = False


def for_cores(space: Space, length: int, arrays: Sequence[Memory]) -> Cut:
    """A core takes runs one after another, so each should use cache lines that the last has left."""
    row = next((n for n, axis in enumerate(space.axes) if axis.size >= _CORE_SHORT_ROW), None)
    if row is None:
        row = max(range(len(space.axes)), key=lambda n: space.axes[n].size)
    across = _crossing(space, row, arrays)
    if across is None or across < row:
        return Cut(row, length, within=tuple(range(row)))
    return Cut(row, min(length, _CORE_LINES), within=(*range(row), across))


def for_waves(space: Space, length: int, arrays: Sequence[Memory]) -> Cut:
    """Neighbouring threads take neighbouring runs, and together they should touch few sectors, and all of each."""
    row, across = space.row, _crossing(space, 0, arrays)
    if across is not None and row.size * arrays[0].itemsize >= _SECTOR_BYTES:
        if 2 * space.axes[across].size >= length:
            # The threads follow the first array, and each reads a sector of the transposed one.
            return Cut(across, length, within=(0,))
        return Cut(0, length, within=(across,))
    if suits_vectors(space, length, arrays):
        return Cut(0, length)

    def efficiency(n: int) -> float:
        size, runs = space.axes[n].size, ceil_div(space.axes[n].size, length)
        neighbours = runs * math.prod(axis.size for axis in space.axes[:n])
        return min(size / (runs * length), 0.95) * math.pow(min(neighbours / (4 * _WAVE), 1), 0.25)

    best = max(range(len(space.axes)), key=efficiency)
    return Cut(best, length, interleaved=True, within=tuple(range(best)))


def suits_vectors(space: Space, length: int, arrays: Sequence[Memory]) -> bool:
    """Whether a GPU does best to move each run of a row in wide accesses, and not element by element."""
    row, *outer = space.axes
    if row.size < 4 * length and row.size % length:
        return False
    for k, (itemsize, misalignment, is_written) in enumerate(arrays):
        # Two accesses of one thread each write half a sector, which takes longer than writing all of it.
        if is_written and itemsize >= _NARROWEST_INTERLEAVED_STORE and itemsize * length > VECTOR_BYTES:
            return False
        if itemsize * length > _LONGEST_VECTOR_RUN:
            return False
        places = [space.starts[k] + misalignment, *(axis.steps[k] for axis in outer)]
        is_aligned = all(place % min(itemsize * length, VECTOR_BYTES) == 0 for place in places)
        if row.steps[k] and not (row.steps[k] == itemsize and is_aligned):
            return False
    return True


def _crossing(space: Space, row: int, arrays: Sequence[Memory]) -> int | None:
    """An axis along which one of the arrays is denser than along the row."""
    for k in range(len(arrays)):
        steps = [abs(axis.steps[k]) for axis in space.axes]
        if denser := [n for n, step in enumerate(steps) if 0 < step < steps[row]]:
            return min(denser, key=steps.__getitem__)
    return None
