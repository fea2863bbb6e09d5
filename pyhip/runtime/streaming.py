"""Plans and launches the built-in kernels that stream through memory."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyhip.runtime import cuts, records
from pyhip.runtime.builtins import builtin_kernel
from pyhip.runtime.device import Device
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.shapes import ceil_div
from pyhip.runtime.stream import StreamLike, wait_for_stream
from pyhip.runtime.unchecked import Launcher
from pyhip.runtime.walk import Space

BYTES_PER_ELEMENT = 8
"""An element that is read as a number costs about as much as this much memory traffic, whatever its type."""

_WALK_TYPE = re.compile(r"hipkern::Walk<\d+, (\d+)>")
_MOST_BLOCKS = 1 << 22  # AMD counts a grid's threads in 32 bits.
_MOST_COLLECTED_BLOCKS = records.MOST_BYTES // 64  # No record is longer.
_ROUNDS = 8
_CORE_CHUNK_BYTES, _BYTES_WORTH_WAKING_CORES = 2**16, 2**18


Queue = Callable[[Sequence[object], StreamLike], None]


class Pass(NamedTuple):
    """One launch of a streaming kernel."""

    blocks: int
    walk: bytes


class StreamingKernel:
    """A built-in kernel that works with any number of blocks. Most walk their operands as hipkern/walk.h does."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.device, self.threads = kernel.device, kernel.max_block_size
        self.on_cores = self.threads == 1
        """Whether a block is one CPU core's work, and not that of a GPU's waves."""
        walks = (_WALK_TYPE.fullmatch(parameter.type_name) for parameter in kernel.parameters)
        self.run_length = max((int(walk[1]) for walk in walks if walk), default=1)
        self._max_blocks = kernel.resident_blocks(self.threads)
        self._block_bytes = self._lone_block_bytes = 32 * self.threads
        if self.on_cores:
            # A block is one core's chunk, and spare chunks even out the load.
            self._block_bytes, self._lone_block_bytes = _CORE_CHUNK_BYTES, _BYTES_WORTH_WAKING_CORES
            self._max_blocks *= 8
        self._idle_buffers = records.idle_buffers(self.device)
        self._is_asynchronous = self.device.driver.asynchronous

    def plan(self, space: Space, arrays: Sequence[cuts.Memory], element_bytes: int) -> list[Pass]:
        """The launches that suit the device. An element costs about as much as `element_bytes` of memory traffic."""
        if not space.size:
            return []
        if self.on_cores:
            pieces = space.pieces(cuts.for_cores(space, self.run_length, arrays))
            return [Pass(self.blocks_for(piece.size * element_bytes), piece.walk) for piece in pieces]
        # A small job ends soonest if all threads of its block have a part in it.
        length = min(self.run_length, ceil_div(space.size, self.threads))
        # Blocks stay closer together in memory if they start one after another than if a few of them loop. But each
        # has to set itself up, which shows where memory is not the limit, and each that only reads leaves a record.
        most = self._max_blocks
        if arrays[0].is_written:
            most = _MOST_BLOCKS if arrays[0].itemsize >= element_bytes else most * _ROUNDS
        pieces = space.pieces(cuts.for_waves(space, length, arrays))
        return [Pass(min(most, ceil_div(piece.runs, self.threads)), piece.walk) for piece in pieces]

    def blocks_for(self, nbytes: int) -> int:
        return min(self._max_blocks, ceil_div(nbytes, self._block_bytes)) if nbytes > self._lone_block_bytes else 1

    def blocks_for_tasks(self, tasks: int, nbytes: int) -> int:
        """For work that comes in parts of one block each. A GPU evens out the load best if it deals them out itself."""
        return min(tasks, self.blocks_for(nbytes) if self.on_cores else _MOST_BLOCKS)

    @functools.cached_property
    def queue(self) -> Queue:
        """`queue((blocks, *arguments), stream)` launches it."""
        return Launcher.of_kernel(self.kernel).queue

    def collect(self, blocks: int, record_bytes: int, arguments: tuple[object, ...], stream: StreamLike) -> bytes:
        """Runs a kernel whose first parameter takes one record from each block, and returns those records."""
        buffer = self._idle_buffers.take()
        if blocks > _MOST_COLLECTED_BLOCKS:
            blocks = _MOST_COLLECTED_BLOCKS
        self.queue((blocks, buffer.address, *arguments), stream)
        memory, found = buffer.take(blocks * record_bytes), None
        if self._is_asynchronous and not (found := records.watch(memory)):
            wait_for_stream(self.device, stream)
        found = found or memory.tobytes()
        self._idle_buffers.append(buffer)
        if self.device.failure_checks:
            self.device.raise_reported_failure()
        return found


@functools.cache
def streaming_kernel(device: Device, file: str, name: str) -> StreamingKernel:
    return StreamingKernel(builtin_kernel(device, file, name))
