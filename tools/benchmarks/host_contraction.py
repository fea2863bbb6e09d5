"""The host executor's convolution, matmul and attention, against PyTorch in float64 with its conversions included.

Under `taskset -c 0` it goes by CPU time, which other processes disturb less.
"""

import statistics
import time
from typing import Any
from unittest import mock

import pyhip
from pyhip.graph.contraction import host
from pyhip.runtime.device import host_device
from tools.benchmarks.graph_contraction import (
    DIRECTIONS,
    ONE_THREAD_PER_OUTPUT,
    OTHER_LAYERS,
    RESNET_50,
    Job,
    Layer,
    Result,
    Targets,
    Trial,
    attention,
    convolution,
    report,
    resnet_rows,
)
from tools.benchmarks.harness import Table, peer

UNTUNED_LAYERS = {
    **OTHER_LAYERS,
    "3 channels 224²": RESNET_50[0],
    "primes 37×53²": Layer(37, 53, 41, 5, 3),
    "1-D 19×4099": Layer(19, 4099, 23, 7, axes=1),
    "tiny 2×5²": Layer(2, 5, 3, 3),
}
# The batch, the rows, the depth, the columns, and which of the operands are transposed.
MATMULS = [
    (1, 2048, 2048, 2048, ""),
    (1, 1024, 1024, 1024, "a"),
    (1, 1024, 1024, 1024, "b"),
    (1, 1021, 1031, 1033, "ab"),
    (1, 256, 256, 256, ""),
    (1, 8192, 16, 1024, ""),
    (1, 16, 4096, 4096, ""),
    (1, 65536, 64, 8, ""),
    (1, 32, 131072, 32, ""),
    (1, 4096, 4096, 1, ""),
    (1, 1, 4096, 4096, ""),
    (1, 1, 1 << 22, 1, ""),
    (512, 64, 64, 64, ""),
    (4096, 16, 16, 16, ""),
    (65536, 3, 3, 3, ""),
    (1, 7, 5, 3, ""),
]
_TURN_S, _TURNS = 0.01, 3


def cores() -> int:
    return host_device().hardware.multi_processor_count


def mean_seconds(job: Job) -> float:
    clock = time.process_time if cores() == 1 else time.perf_counter
    start, calls = clock(), 0
    while (elapsed := clock() - start) < _TURN_S:
        job()
        calls += 1
    return elapsed / calls


class HostTrial(Trial):
    executor_kind = torch_device = "cpu"

    def seconds(self, rivals: dict[str, Job], peers: dict[str, Job]) -> dict[str, float]:
        # A turn's first half does not count: the threads of whoever came before still spin then.
        turns = [
            {name: [mean_seconds(job) for _ in range(2)][1] for name, job in rivals.items()} for _ in range(_TURNS)
        ]
        medians = {name: statistics.median(turn[name] for turn in turns) for name in rivals}
        return medians | {name: mean_seconds(job) for name, job in peers.items()}


def resnet(table: Table, torch: Any, batch: int) -> None:
    naive = pyhip.compile(ONE_THREAD_PER_OUTPUT, device=host_device())["convolve"]
    for direction in DIRECTIONS:
        resnet_rows(table, torch, HostTrial, batch, direction, naive, Targets(1.5, 10, 1))
        with mock.patch.object(host, "MAX_VECTOR_BITS", 256):
            results = [convolution(HostTrial(torch), layer, batch, direction) for layer in RESNET_50]
        report(table, "  with only AVX2 on our side", results, None)
        report(table, "  at batch 1", [convolution(HostTrial(torch), layer, 1, direction) for layer in RESNET_50], 1)


def untuned_layers(table: Table, torch: Any, batch: int) -> None:
    for title, layer in UNTUNED_LAYERS.items():
        size = batch if layer.axes < 3 else max(batch // 8, 1)
        for direction in DIRECTIONS:
            for is_last, note in ((False, ""), (True, ", NHWC")):
                result = convolution(HostTrial(torch, channels_last=is_last), layer, size, direction)
                table.row(
                    f"{title} {direction}{note}", "GFLOP/s", result.rate("ours"), "torch", result.rate("torch"), 1
                )


def matmul(trial: Trial, batch: int, rows: int, depth: int, columns: int, transposed: str) -> Result:
    def matrices(name: str, down: int, across: int) -> Any:
        strides = (1, down) if name in transposed else (across, 1)
        if batch == 1:
            return trial.builder.input((down, across), strides=strides)
        return trial.builder.input((batch, down, across), strides=(down * across, *strides))

    trial.builder.matmul(matrices("a", rows, depth), matrices("b", depth, columns))
    return trial.race(2 * batch * rows * depth * columns, lambda a, b: [a @ b])


def matmuls(table: Table, torch: Any) -> None:
    for *sizes, transposed in MATMULS:
        for dtype in ("float32", "float64"):
            result = matmul(HostTrial(torch, dtype), *sizes, transposed)
            title = f"matmul {'×'.join(map(str, sizes))}{''.join(f' {name}ᵀ' for name in transposed)}, {dtype}"
            table.row(title, "GFLOP/s", result.rate("ours"), "torch", result.rate("torch"), 1)


def run(table: Table) -> None:
    if not (torch := peer("torch")):
        return
    batch = max(4, cores() // 2)
    print(f"{cores()} cores, and {torch.get_num_threads()} threads in PyTorch")
    resnet(table, torch, batch)
    untuned_layers(table, torch, batch)
    matmuls(table, torch)
    attention(table, torch, HostTrial, (1, max(4, cores()), 1024, 128))
