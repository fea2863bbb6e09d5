"""Cuts a contraction into the splits, steps and tiles of hipkern/contract_host.hip.

Splits and steps decide the order of a sum, so they follow from the problem alone. Only tiles depend on the cores.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from pyhip.graph.contraction.host_forms import STEP_TERMS, TYPICAL_SIDE, WIDTH, Arrangement, Form
from pyhip.graph.contraction.problem import Axis, count
from pyhip.runtime.shapes import ceil_div, power_of_two_within, round_up

# As in the kernel: the entries of a table, the elements of a panel and of the totals, and the lines of a sliver.
_MAX_ENTRIES, _MAX_PANEL, _MAX_TOTALS, _SLIVER = 1024, 3 << 14, 5 << 14, 24
_MAX_PITCH_EXCESS = 15  # What `pitch_for` adds.
_FEW_COLUMNS, _FEW_STREAMS = 16, 16
_WANTED_TASKS, _MIN_SPLIT_DEPTH, _MAX_PARTIAL_SUMS = 64, 512, 1 << 18
_MIN_CYCLES_PER_SPLIT = 100_000  # Less is not worth adding up.
# A smaller job is one block, and no tile is made so small that a core gets less than its minimum.
_CYCLES_WORTH_WAKING_CORES, _MIN_CYCLES_PER_CORE = 50_000, 8_000
_BLOCKS_PER_CORE = 8
_LAUNCH_CYCLES, _MAX_LAUNCHES = 1 << 30, 1 << 12  # Ctrl-C takes effect between launches.
_LINE_COST = 8  # Packing an element takes as long as this many products.


class Cuts(NamedTuple):
    splits: int
    split_depth: int
    step_terms: int
    lanes: int  # Of a tile, like the columns.
    columns: int
    is_thin: bool
    blocks: int
    launches: list[range]  # The tasks of each.


def cut(chosen: Arrangement, cores: int) -> Cuts:
    batch, lanes, columns, terms = map(count, (chosen.batch, chosen.lanes, chosen.columns, chosen.depth))
    split_depth = min(round_up(ceil_div(terms, wanted_splits(chosen)), WIDTH), terms)
    splits, step = ceil_div(terms, split_depth), _even_part(chosen.depth, split_depth, _longest_step(chosen))
    cores = min(cores, int(chosen.cycles / _MIN_CYCLES_PER_CORE)) if chosen.cycles > _CYCLES_WORTH_WAKING_CORES else 1
    if chosen.form == Form.PAIRED:
        down, across = _even_part(chosen.lanes, lanes, _MAX_ENTRIES), 1
    else:
        down, across = _tile(lanes, columns, step, batch * splits, cores)
    tasks = batch * splits * ceil_div(lanes, down) * ceil_div(columns, across)
    blocks = min(tasks, cores * _BLOCKS_PER_CORE if cores > 1 else 1)
    is_thin = chosen.form != Form.OUTER or down * across <= _LINE_COST * (down + across)
    launches = min(math.ceil(chosen.cycles / cores / _LAUNCH_CYCLES), tasks // blocks, _MAX_LAUNCHES)
    shares = [range(tasks * number // launches, tasks * (number + 1) // launches) for number in range(launches)]
    return Cuts(splits, split_depth, step, down, across, is_thin, blocks, shares)


def wanted_splits(chosen: Arrangement) -> int:
    """A long depth is split if the output has too few tiles for the cores of a large machine."""
    batch, *sides = map(count, (chosen.batch, chosen.lanes, chosen.columns))
    tiles = batch * math.prod(max(side / TYPICAL_SIDE, 1) for side in sides)
    most = min(
        min(_WANTED_TASKS, chosen.cycles / _MIN_CYCLES_PER_SPLIT) / tiles,
        count(chosen.depth) / _MIN_SPLIT_DEPTH,
        _MAX_PARTIAL_SUMS / (batch * math.prod(sides)),
    )
    return power_of_two_within(int(most))


def _longest_step(chosen: Arrangement) -> int:
    """A matrix that meets few columns is bound by memory, which is fastest for a few long rows at a time."""
    is_streamed = len(chosen.depth) == 1 and not chosen.along_depth[0]
    if is_streamed and count(chosen.columns) <= _FEW_COLUMNS and count(chosen.lanes) > TYPICAL_SIDE:
        return _FEW_STREAMS
    return STEP_TERMS[chosen.form]


def _even_part(axes: Sequence[Axis], total: int, most: int) -> int:
    """Cuts `total` into parts of at most `most`. Whole turns of the inner axes let each part reuse the same table."""
    if total <= most:
        return total
    periods = itertools.accumulate((axis.extent for axis in axes[:-1]), operator.mul)
    # In a long period, a ragged last vector matters little.
    grains = (period if period > 8 * WIDTH else math.lcm(period, WIDTH) for period in periods)
    grain = max((grain for grain in grains if grain <= most), default=WIDTH)
    return round_up(ceil_div(total, ceil_div(total, most // grain * grain)), grain)


@functools.lru_cache
def _tile(lanes: int, columns: int, step: int, repeats: int, cores: int) -> tuple[int, int]:
    """The lanes and columns with which the last core finishes first. Each tile makes `repeats` tasks."""
    longest = min(_MAX_PANEL // (step + _MAX_PITCH_EXCESS), _MAX_ENTRIES) // _SLIVER * _SLIVER

    def sides(total: int) -> list[int]:
        fewest = ceil_div(total, longest)
        parts = {*range(fewest, fewest + 12), *(fewest * times for times in range(2, 9))}
        parts |= {round_up(number, cores) for number in parts}
        return sorted({min(round_up(ceil_div(total, number), WIDTH), total) for number in parts})

    def fits(down: int, across: int) -> bool:
        return (down + _MAX_PITCH_EXCESS) * round_up(across, WIDTH) <= _MAX_TOTALS

    def duration(tile: tuple[int, int]) -> float:
        down, across = tile
        tiles_down, tiles_across = ceil_div(lanes, down), ceil_div(columns, across)
        rounds = ceil_div(repeats * tiles_down * tiles_across, cores)
        work = repeats * (lanes * columns + _LINE_COST * (lanes * tiles_across + columns * tiles_down))
        # The tiles at the edges are smaller, so the truth lies between whole rounds and an even share.
        return rounds * (down * across + _LINE_COST * (down + across)) + work / cores

    return min((tile for tile in itertools.product(sides(lanes), sides(columns)) if fits(*tile)), key=duration)
