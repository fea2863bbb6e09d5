"""What a million allocations, launches and frees from 8 threads leave behind, and many uses of everything else.

Each job first runs until its bounded caches are full. The figures are what the cycles after that add.
"""

import ctypes
import gc
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pyhip
from pyhip.graph import GraphBuilder, create_executor
from tools.benchmarks.harness import Table

THREADS = 8
SOURCE = """
__device__ int calls;
__global__ void stamp(int* out, int size, int value) {
  for (int i = threadIdx.x; i < size; i += blockDim.x) out[i] = value;
}
template <int Step> __global__ void count() { calls += Step; }
"""


class Usage(NamedTuple):
    device_bytes: int
    """By the driver's count, which on a GPU includes other processes."""
    array_bytes: int
    heap_bytes: int
    """What malloc has handed out."""
    python_blocks: int
    resident_bytes: int
    files: int
    threads: int


class _MallocInfo(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]


def usage() -> Usage:
    device, libc = pyhip.device(), ctypes.CDLL(None)
    gc.collect()
    device.trim()
    libc.malloc_trim(0)  # What malloc keeps for reuse goes up and down by tens of megabytes.
    libc.mallinfo2.restype = _MallocInfo
    *_, mapped, _, _, in_use, _, _ = libc.mallinfo2().words
    return Usage(
        device_bytes=device.hardware.memory_bytes - device.free_bytes,
        array_bytes=device.allocated_bytes,
        heap_bytes=mapped + in_use,
        python_blocks=sys.getallocatedblocks(),
        resident_bytes=4096 * int(Path("/proc/self/statm").read_text().split()[1]),
        files=len(list(Path("/proc/self/fd").iterdir())),
        threads=len(list(Path("/proc/self/task").iterdir())),
    )


class Jobs:
    """Each method is one cycle. Its number varies the sizes, shapes, types and constants, to fill every cache."""

    def __init__(self) -> None:
        module = pyhip.compile(SOURCE)
        module["count<2>"]  # Or each thread would compile it.
        self._stamp, self._executor = module["stamp"], create_executor("gpu")
        self._one = pyhip.full(1, 1, np.float32)

    def launches(self, number: int) -> None:
        size = 1 + number % 5003
        with pyhip.empty(size, np.int32) as array:
            self._stamp.launch(1, 32, array, size, number)
            if number % 101 == 0:
                assert (array.to_numpy() == number).all()

    def streams_and_events(self, number: int) -> None:
        stream, array = pyhip.Stream(), pyhip.empty(8, np.int32)
        self._stamp.bind((1, 1), (1 + number % 32, 1), array, 8, number, shared_bytes=number % 4099, stream=stream)()
        pyhip.Event().record(stream).synchronize()
        array.to_numpy(out=pyhip.pinned_empty(8, np.int32))

    def modules(self, number: int) -> None:
        module = pyhip.compile(SOURCE)
        module["count<2>"].launch(1, 1)
        assert module.symbol("calls", np.int32).to_numpy()[0] == 2
        if number % 2:
            module.close()

    def shapes(self, number: int) -> None:
        array = self._one.broadcast_to((1 + number % 211, 1 + number // 211 % 211)).copy().T
        assert pyhip.hash_buffer(array).shape == array.shape
        assert pyhip.compare(array, array)

    def types(self, number: int) -> None:
        pyhip.hash_buffer(pyhip.zeros(2, [(f"field {number}", "u4")]))

    def graphs(self, number: int) -> None:
        builder, size = GraphBuilder(), 1 + number % 7
        x = builder.input((size,))
        y = builder.pointwise("add", builder.pointwise("neg", x), float(number))
        buffers = {x.uid: pyhip.zeros(size, np.float32), y.uid: pyhip.empty(size, np.float32)}
        self._executor.execute(builder.build().to_bytes(), buffers)

    def timings(self, number: int) -> None:
        size = 1000 + number % 7
        pyhip.bench(self._stamp.bind(1, 32, pyhip.empty(size, np.int32), size, 1), cold=False, timeout_s=0)


def growths(cycle: Callable[[int], None], counts: Iterable[int]) -> Iterator[Usage]:
    """What each run of that many cycles adds."""
    numbers = itertools.count()
    threads = 1 if cycle.__name__ == "timings" else THREADS  # Beside other work, nothing can be timed.

    def work(count: int) -> None:
        for _ in range(count):
            cycle(next(numbers))

    with ThreadPoolExecutor(threads) as pool:
        before = usage()
        for count in counts:
            list(pool.map(work, [count // threads] * threads))
            after = usage()
            yield Usage(*map(operator.sub, after, before))
            before = after


def run(table: Table) -> None:
    jobs = Jobs()
    for cycle, warm_up, cycles in (
        (jobs.launches, 200_000, 1_000_000),
        (jobs.streams_and_events, 10_000, 50_000),
        (jobs.modules, 1_000, 4_000),
        (jobs.shapes, 8_000, 20_000),
        (jobs.types, 8_000, 20_000),
        (jobs.graphs, 800, 4_000),
        (jobs.timings, 200, 1_000),
    ):
        _, grown = growths(cycle, [warm_up, cycles])
        name = f"{cycles:,} {cycle.__name__.replace('_', ' ')}"
        for what, amount in grown._asdict().items():
            table.row(f"{name}: {what.replace('_', ' ')}", "more", amount)
