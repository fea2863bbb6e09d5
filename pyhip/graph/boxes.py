"""Cuts work into boxes, where the whole would take too much scratch memory or too many axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from pyhip.errors import UnsupportedError
from pyhip.graph.limits import MAX_PIECES
from pyhip.runtime.shapes import ceil_div


def fitting(extents: Iterable[int], limit: int) -> list[int]:
    """The extents of an even piece with at most `limit` elements, which takes the first axes whole if it can."""
    taken = []
    for extent in extents:
        taken.append(ceil_div(extent, ceil_div(extent, max(limit, 1))))
        limit //= extent
    return taken


def boxes(dims: Sequence[int], extents: Sequence[int]) -> Iterator[tuple[range, ...]]:
    """Cut `dims` into boxes of at most `extents`. The last axis changes fastest."""
    if (total := math.prod(map(ceil_div, dims, extents))) > MAX_PIECES:
        raise UnsupportedError(f"this takes {total:,} pieces, but the limit is {MAX_PIECES:,}. Use smaller tensors.")
    cuts = (
        [range(start, min(start + extent, size)) for start in range(0, size, extent)]
        for size, extent in zip(dims, extents, strict=True)
    )
    return itertools.product(*cuts)
