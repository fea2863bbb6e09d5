"""Contraction on the host: plans launches of hipkern/contract_host.hip.

The arrangement, the splits and the steps decide the order of a sum, so they follow from the problem alone. Only the
tiles depend on the number of cores.
"""

from __future__ import annotations

import itertools
import math
import operator
import struct
from collections.abc import Sequence
from dataclasses import replace

from pyhip.graph.contraction import structs
from pyhip.graph.contraction.host_forms import TYPICAL_SIDE, WIDTH, Arrangement, Form, arrangements
from pyhip.graph.contraction.partial_sums import through_partial_sums
from pyhip.graph.contraction.problem import Axis, Contraction, Role, count, inner_first
from pyhip.graph.layout import extent
from pyhip.graph.plan import Plan
from pyhip.runtime.builtins import builtin_kernel
from pyhip.runtime.shapes import ceil_div, round_up

MAX_VECTOR_BITS = 512  # Tests and benchmarks lower this, to run the code that older processors get.
# As in the kernel: the entries of a table, the elements of a panel and of the totals, and the lines of a sliver.
_MAX_ENTRIES, _MAX_PANEL, _MAX_TOTALS, _SLIVER = 1024, 3 << 14, 5 << 14, 24
_STEP_TERMS = {Form.OUTER: 160, Form.PAIRED: 32, Form.INNER: 512}
_WANTED_TASKS, _MIN_SPLIT_DEPTH = 32, 1024
_MIN_BLOCK_CYCLES = 50_000  # Less is not worth waking a core for.
_BLOCKS_PER_CORE = 8
_PACKING_IN_COLUMNS = 8


def contract(plan: Plan, problem: Contraction) -> None:
    chosen = choose(problem)
    terms = count(chosen.depth)
    split_depth = min(round_up(ceil_div(terms, _splits(chosen)), WIDTH), terms)
    splits = ceil_div(terms, split_depth)
    step = _even_part(chosen.depth, split_depth, _STEP_TERMS[chosen.form], WIDTH)
    cores = max(1, min(plan.device.hardware.multi_processor_count, int(chosen.cycles / _MIN_BLOCK_CYCLES)))
    lanes, columns = _tile(chosen, step, count(chosen.batch) * splits, cores)
    tasks = (
        count(chosen.batch) * splits * ceil_div(count(chosen.lanes), lanes) * ceil_div(count(chosen.columns), columns)
    )
    blocks = min(tasks, cores * _BLOCKS_PER_CORE if cores > 1 else 1)

    readings = b"".join(_reading(problem, *fields) for fields in zip(chosen.roles, chosen.along_depth, strict=True))
    sizes = _adjacent_batches(problem, chosen.batch), tasks, lanes, columns, step
    end = struct.pack("2Q6I", *sizes, chosen.roles[0] == "left", chosen.form, MAX_VECTOR_BITS)
    with through_partial_sums(plan, problem, splits) as (partial, stride):
        redirected = dict(zip(inner_first(problem.kept, "out"), inner_first(partial.kept, "out"), strict=True))
        groups = chosen.batch, chosen.lanes, chosen.columns
        indices = b"".join(structs.index(partial, [redirected[axis] for axis in axes]) for axes in groups)
        job = *structs.sums(partial, chosen.depth, split_depth, stride), indices + readings + end
        plan.launch(builtin_kernel(plan.device, "contract_host", "contract_host"), blocks, 1, job)


def choose(problem: Contraction) -> Arrangement:
    return min(arrangements(problem), key=lambda arrangement: arrangement.cycles)


def _splits(chosen: Arrangement) -> int:
    """A long depth is split if the output has too few tiles for the cores of a large machine."""
    terms = count(chosen.depth)
    tiles = count(chosen.batch) * math.prod(
        max(count(axes) / TYPICAL_SIDE, 1) for axes in (chosen.lanes, chosen.columns)
    )
    most = min(_WANTED_TASKS / tiles, terms / _MIN_SPLIT_DEPTH, chosen.cycles / tiles / _MIN_BLOCK_CYCLES)
    return 1 << max(int(most), 1).bit_length() - 1


def _even_part(axes: Sequence[Axis], total: int, most: int, grain: int) -> int:
    """Cuts `total` into parts of at most `most`. Whole turns of the inner axes let each part reuse the same table."""
    if total <= most:
        return total
    periods = itertools.accumulate((axis.extent for axis in axes[:-1]), operator.mul)
    grain = max((both for period in periods if (both := math.lcm(period, grain)) <= most), default=grain)
    return round_up(ceil_div(total, ceil_div(total, most // grain * grain)), grain)


def _tile(chosen: Arrangement, step: int, repeats: int, cores: int) -> tuple[int, int]:
    """The lanes and columns with which the last core finishes first. Each tile is a task `repeats` times."""
    lanes, columns = count(chosen.lanes), count(chosen.columns)
    longest = min(_MAX_PANEL // (round_up(step, 16) + 8), _MAX_ENTRIES) // _SLIVER * _SLIVER

    def sides(total: int, grain: int) -> set[int]:
        fewest = ceil_div(total, longest)
        return {round_up(ceil_div(total, parts), grain) for parts in range(fewest, fewest + min(2 * cores + 6, 40))}

    def duration(tile: tuple[int, int]) -> float:
        down, across = min(tile[0], lanes), min(tile[1], columns)
        tasks = repeats * ceil_div(lanes, down) * ceil_div(columns, across)
        work = down * across + _PACKING_IN_COLUMNS * (down + across)
        whole = repeats * (
            lanes * columns
            + _PACKING_IN_COLUMNS * (lanes * ceil_div(columns, across) + columns * ceil_div(lanes, down))
        )
        return (ceil_div(tasks, cores) * work + whole / cores) / 2

    if chosen.form == Form.PAIRED:
        return _even_part(chosen.lanes, lanes, 512, WIDTH), 1
    tiles = itertools.product(
        sorted(sides(lanes, _SLIVER if chosen.form == Form.OUTER else 1)), sorted(sides(columns, WIDTH))
    )
    return min((tile for tile in tiles if (tile[0] + 16) * tile[1] <= _MAX_TOTALS), key=duration)


def _reading(problem: Contraction, role: Role, along_depth: bool) -> bytes:
    """A `hipkern::host::Reading`."""
    origin = problem.origin(role)
    tensor = problem.padded if role == "left" and problem.image.top_bits else problem.view(role, problem.axes)
    assert tensor is not None
    elements, shift = extent(tensor.dims, tensor.strides), tensor.offset - origin.offset
    return struct.pack(
        "2qQ", *((end + shift) * origin.itemsize for end in (elements.start, elements.stop)), along_depth
    )


def _adjacent_batches(problem: Contraction, batch: Sequence[Axis]) -> int:
    others = (abs(axis.left) for axis in problem.axes if axis.left and axis not in batch)
    return batch[0].extent if batch and abs(batch[0].left) < max(others, default=0) and abs(batch[0].left) < 64 else 1
