"""Fills the caches with given memory: to warm it, or to push all else out."""

import functools

from pyhip.runtime.cuts import SECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.prepared import Launch, PreparedLaunches, Variable
from pyhip.runtime.span import Span
from pyhip.runtime.stream import Stream
from pyhip.runtime.streaming import streaming_kernel
from pyhip.runtime.walk import Space


def pull_into_cache(words: Span, stream: Stream | None) -> None:
    """Reads contiguous 64-bit words."""
    _reading(words.device, words.size, words.ptr % SECTOR_BYTES).queue((words.ptr,), stream)


@functools.lru_cache(maxsize=256)
def _reading(device: Device, words: int, misalignment: int) -> PreparedLaunches:
    kernel = streaming_kernel(device, "timer", "read_words")
    passes = kernel.plan(Space.of((words,), [(8,)]), [Memory(8, misalignment)], 8)
    return PreparedLaunches(device, (Launch(kernel.kernel, blocks, (0, Variable(0), walk)) for blocks, walk in passes))
