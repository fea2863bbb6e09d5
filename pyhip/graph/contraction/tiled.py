"""Plans launches of hipkern/contract_tiled.hip."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from pyhip.graph.contraction import structs
from pyhip.graph.contraction.method import Method
from pyhip.graph.contraction.problem import Axis, Contraction, Kind, Role, count, inner_first
from pyhip.graph.operands import Parts
from pyhip.graph.tensor import DataType
from pyhip.runtime.device import Device
from pyhip.runtime.shapes import ceil_div

_MAX_SPAN = 1 << 31
_WIDER_THAN_FLOAT = {DataType.DOUBLE, DataType.INT32, DataType.INT64}


class Tile(NamedTuple):
    rows: int
    columns: int
    term_ns: float  # What a term costs a busy multiprocessor.
    block_ns: float  # What starting a block and storing its results does.


TILES = (Tile(64, 64, 22.5, 900), Tile(64, 16, 11.5, 500), Tile(32, 32, 10.5, 500))


def methods(device: Device, problem: Contraction) -> list[Tiled]:
    return [Tiled(device, problem, tile) for tile in TILES if problem.image.is_narrow]


class Tiled(Method):
    def __init__(self, device: Device, problem: Contraction, tile: Tile) -> None:
        staged = "double" if {problem.left.data_type, problem.right.data_type} & _WIDER_THAN_FLOAT else "float"
        self.tile = tile
        self.tiles = ceil_div(problem.count(Kind.COLUMN), tile.columns), ceil_div(problem.count(Kind.ROW), tile.rows)
        name = f"tile_{staged}_{tile.rows}x{tile.columns}"
        super().__init__(device, problem, "contract_tiled", name, math.prod(self.tiles) * problem.count(Kind.BATCH))

    def nanoseconds(self, blocks: int, terms: int) -> float:
        resident = self.resident_blocks // self.processors
        rounds, rest = divmod(ceil_div(blocks, self.processors), resident)
        # The last few blocks cannot keep their multiprocessor busy.
        turns = rounds * resident + (rest and rest + 0.8 * (resident - rest) / max(resident - 1, 1))
        return turns * (terms * self.tile.term_ns + self.tile.block_ns)

    def too_wide(self) -> Axis | None:
        for kind in (Kind.ROW, Kind.COLUMN, Kind.DEPTH):
            spans = {
                axis: (axis.extent - 1) * max(abs(axis.left), abs(axis.right)) for axis in self.problem.along(kind)
            }
            if sum(spans[axis] for axis in self.problem.along(kind)) >= _MAX_SPAN:
                return max(spans, key=spans.__getitem__)
        return None

    def job(self, problem: Contraction, split_depth: int, split_stride: int) -> Parts:
        rows, columns, depth = (problem.along(kind) for kind in (Kind.ROW, Kind.COLUMN, Kind.DEPTH))

        def traffic(order: list[Axis]) -> float:
            left, right = _reading(problem, "left", rows, order), _reading(problem, "right", columns, order)
            return left.segments * self.tile.rows + right.segments * self.tile.columns

        depth = min(inner_first(depth, "left"), inner_first(depth, "right"), key=traffic)
        left, right = _reading(problem, "left", rows, depth), _reading(problem, "right", columns, depth)
        out_along_rows = problem.segments("out", left.lines) <= problem.segments("out", right.lines)
        batch = inner_first(problem.along(Kind.BATCH), "left")
        indices = b"".join(structs.index(problem, axes) for axes in (batch, left.lines, right.lines))
        flags = *self.tiles, ceil_div(count(depth), split_depth), left.along_depth, right.along_depth, out_along_rows
        return *structs.sums(problem, depth, split_depth, split_stride), indices + struct.pack("6I", *flags)


class _Reading(NamedTuple):
    segments: float
    along_depth: bool
    lines: list[Axis]


def _reading(problem: Contraction, role: Role, lines: list[Axis], depth: list[Axis]) -> _Reading:
    """The cheaper way to read an operand. If threads follow the depth, the lines are free to suit the output."""
    along_lines, along_depth = problem.segments(role, inner_first(lines, role)), problem.segments(role, depth)
    if along_depth < along_lines:
        return _Reading(along_depth, True, inner_first(lines, "out"))
    return _Reading(along_lines, False, inner_first(lines, role))
