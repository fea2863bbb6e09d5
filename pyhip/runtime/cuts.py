"""Chooses how strided arrays are cut into runs. Any cut gives the right result; these suit the hardware."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pyhip.runtime.shapes import ceil_div, round_up
from pyhip.runtime.walk import Cut, Space

VECTOR_BYTES = 16
"""A GPU's widest access."""
SECTOR_BYTES = 32
"""The least that a GPU's caches move. Writing part of one takes twice as long as writing all of it."""
_WAVE, _LINE_BYTES = 32, 128
_NARROWEST_INTERLEAVED_STORE = 4
_RUN_THAT_FILLS_BETWEEN_GAPS = 2  # Each such store makes the cache fetch its sector, and more at once only crowd it.
_CORE_VECTOR = 16
_CORE_SHORT_ROW = 16  # Finding a run costs a core as much as a few dozen elements do.
_CORE_LINES = 256  # A core finds this many lines again in its caches. It is also the length of hipkern's `Tile`.


class Memory(NamedTuple):
    """An operand that is an array. Such operands come first."""

    itemsize: int
    misalignment: int = 0
    """Its address modulo SECTOR_BYTES."""
    is_written: bool = False


def even_length(size: int, most: int) -> int:
    """For a core's runs on an axis of that size: whole vectors, and no stub at the end."""
    return min(round_up(ceil_div(size, ceil_div(size, most)), _CORE_VECTOR), most)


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
    if across is not None and row.size * arrays[0].itemsize >= SECTOR_BYTES:
        if 2 * space.axes[across].size >= length or arrays[0].is_written:
            # The threads follow the first array, and each reads a sector of the transposed one.
            return Cut(across, length, within=(0,))
        return Cut(0, length, within=(across,))
    if suits_vectors(space, length, arrays):
        return Cut(0, length)
    has_gaps = row.steps[0] > arrays[0].itemsize or row.size * row.steps[0] < SECTOR_BYTES
    if has_gaps and len(arrays) == 1 and arrays[0].is_written:
        length = min(length, _RUN_THAT_FILLS_BETWEEN_GAPS)

    def interleaving(n: int) -> Cut:
        # A wave's accesses then start on a sector for each element of its runs.
        size, multiple = space.axes[n].size, _LINE_BYTES // math.gcd(space.axes[n].steps[0], _LINE_BYTES)
        return Cut(n, length, multiple if size >= 8 * multiple * length else 1, tuple(range(n)))

    def efficiency(cut: Cut) -> float:
        axis = space.axes[cut.axis]
        runs, repeated = cut.runs(axis.size), axis.steps[: len(arrays)].count(0)
        neighbours = runs * math.prod(axis.size for axis in space.axes[: cut.axis])
        is_ragged = runs * axis.steps[0] % SECTOR_BYTES != 0
        busy = min(axis.size / (runs * length), 0.95) * math.pow(min(neighbours / (4 * _WAVE), 1), 0.25)
        return busy * (1 - 0.1 * is_ragged + 0.05 * repeated)

    return max(map(interleaving, reversed(range(len(space.axes)))), key=efficiency)


def suits_vectors(space: Space, length: int, arrays: Sequence[Memory]) -> bool:
    """Whether a GPU does best to move each run of a row in wide accesses, and not element by element."""
    row, *outer = space.axes
    if row.size < 4 * length and row.size % length:
        return False
    for k, (itemsize, misalignment, is_written) in enumerate(arrays):
        # Two accesses of one thread would each write half a sector.
        if is_written and itemsize >= _NARROWEST_INTERLEAVED_STORE and itemsize * length > VECTOR_BYTES:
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
