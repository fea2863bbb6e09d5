"""Plans launches of hipkern/contract_direct.hip."""

from __future__ import annotations

import itertools
import struct

from pyhip.graph.contraction import structs
from pyhip.graph.contraction.method import Method
from pyhip.graph.contraction.problem import Axis, Contraction, Kind, count, inner_first
from pyhip.graph.operands import Parts
from pyhip.runtime.device import Device
from pyhip.runtime.shapes import ceil_div

_THREADS, _MAX_BUNDLE = 128, 9  # As in the kernel.
_LANES_ALONG_DEPTH = 32
_MIN_TERMS_PER_LANE = 4
# What a busy multiprocessor spends on a term of every thread of a block, and on the rest of the block's work.
_TERM_NS, _TERM_NS_WITH_MORE_TESTS, _BLOCK_NS = 70, 150, 450


class Direct(Method):
    def __init__(self, device: Device, problem: Contraction) -> None:
        items, self.bundle = _items_and_bundle(problem)
        self.bundle_moves = any(axis.coordinates for axis in self.bundle)
        depth = inner_first(problem.along(Kind.DEPTH), "left")
        along_items, along_depth = problem.segments("left", items), problem.segments("left", depth)
        self.lanes_are_adjacent = count(depth) >= _LANES_ALONG_DEPTH and along_depth < along_items
        self.lanes = _LANES_ALONG_DEPTH if self.lanes_are_adjacent else 1
        while self.lanes * count(items) <= _THREADS // 2 and self.lanes * _MIN_TERMS_PER_LANE < count(depth):
            self.lanes *= 2
        blocks = ceil_div(count(items) * self.lanes, _THREADS)
        super().__init__(device, problem, "contract_direct", "contract_direct", blocks)

    def nanoseconds(self, blocks: int, terms: int) -> float:
        # With few blocks, each waits for its loads.
        turns = max(blocks, self.resident_blocks) / self.processors
        term_ns = _TERM_NS_WITH_MORE_TESTS if self.bundle_moves else _TERM_NS
        return turns * (ceil_div(terms, self.lanes) * term_ns + _BLOCK_NS)

    def job(self, problem: Contraction, split_depth: int, split_stride: int) -> Parts:
        items, bundle = _items_and_bundle(problem)
        steps = itertools.product(*([axis.every(step, 1) for step in range(axis.extent)] for axis in bundle))
        rows = [Axis(*map(sum, zip(Axis(0), *row, strict=True))) for row in steps]
        places = b"".join(structs.place(problem, row) for row in rows + [Axis(1)] * (_MAX_BUNDLE - len(rows)))
        flags = len(rows), self.bundle_moves, self.blocks, self.lanes.bit_length() - 1, self.lanes_are_adjacent
        sums = structs.sums(problem, inner_first(problem.along(Kind.DEPTH), "left"), split_depth, split_stride)
        return *sums, structs.index(problem, items) + places + struct.pack("5I4x", *flags)

    def better_parts(self) -> list[Contraction]:
        """Rows whose number has no small divisor make poor bundles, until a few are set aside."""
        longest = max(self.problem.along(Kind.ROW), default=Axis(1))
        rest = longest.extent % 8
        if 2 * count(self.bundle) > _MAX_BUNDLE or longest.extent < 64 or not rest:
            return []
        return self.problem.cut(longest, longest.extent - rest)


def _items_and_bundle(problem: Contraction) -> tuple[list[Axis], list[Axis]]:
    """Divide the output's axes between threads, and the bundle of rows that each thread takes."""
    items = [axis for axis in problem.kept if axis.kind != Kind.ROW]
    bundle: list[Axis] = []
    rows = inner_first(problem.along(Kind.ROW), "left")
    # Rows with the same coordinates share the test for padding. Outer rows leave the inner ones to adjacent threads.
    for axis in sorted(rows, key=lambda axis: (axis.coordinates != 0, -abs(axis.left))):
        taken = max(size for size in range(1, _MAX_BUNDLE // count(bundle) + 1) if axis.extent % size == 0)
        rest = axis.extent // taken
        bundle.append(axis.every(rest if axis is rows[0] else 1, taken))
        items.append(axis.every(1 if axis is rows[0] else taken, rest))
    # Columns come first, so that the threads which read one element of the left operand do so together.
    ordered = sorted(items, key=lambda axis: (abs(axis.left), abs(axis.right), -axis.extent))
    return [axis for axis in ordered if axis.extent > 1], [axis for axis in bundle if axis.extent > 1]
