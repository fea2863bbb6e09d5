"""Fills the caches with given memory: to warm it, or to push all else out."""

import functools

from pyhip.runtime.cuts import SECTOR_BYTES, Memory
from pyhip.runtime.span import Span
from pyhip.runtime.stream import Stream
from pyhip.runtime.streaming import Pass, StreamingKernel, streaming_kernel
from pyhip.runtime.walk import Space


def pull_into_cache(words: Span, stream: Stream | None) -> None:
    """Reads contiguous 64-bit words."""
    kernel = streaming_kernel(words.device, "timer", "read_words")
    for blocks, walk in _reading(kernel, words.size, words.ptr % SECTOR_BYTES):
        kernel.queue((blocks, 0, words.ptr, walk), stream)


@functools.lru_cache(maxsize=256)
def _reading(kernel: StreamingKernel, words: int, misalignment: int) -> list[Pass]:
    return kernel.plan(Space.of((words,), [(8,)]), [Memory(8, misalignment)], 8)
