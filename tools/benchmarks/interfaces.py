"""Small calls, plain-array references, commands and the pytest plugin, each beside its fastest peer if it has one."""

import functools
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import pyhip
from pyhip.graph import GraphBuilder, create_executor
from tools.benchmarks.harness import Table, on_gpu, peer
from tools.benchmarks.survey import Survey

ROOT = Path(__file__).resolve().parents[2]
TESTS = """
import pytest, pyhip

@pytest.mark.parametrize("n", range(100))
def test(n, {fixture}):
    x = pyhip.full(1009, n, "float32")
    {call}
"""


def rows(races: dict[str, tuple]) -> None:
    survey = Survey("Time")
    for case, jobs in races.items():
        survey.row(case, {"Time": lambda jobs=jobs: jobs})
    survey.finish()


def small_calls(torch: Any, place: str) -> dict[str, tuple]:
    tensor, x = torch.ones(37, 53, device=place), pyhip.full((37, 53), 1, "float32")
    shaped = {"size": x.shape, "device": place}
    sizes = itertools.cycle(range(1000, 4001))  # More than the planners remember.
    long_tensor, long_row = torch.ones(4000, device=place), pyhip.full(4000, 1, "float32")
    races = {
        "`empty`": (lambda: pyhip.empty((37, 53), "float32"), lambda: torch.empty(**shaped)),
        "`zeros`": (lambda: pyhip.zeros((37, 53), "float32"), lambda: torch.zeros(**shaped)),
        "`zeros` of a size that is new each time": (
            lambda: pyhip.zeros(next(sizes), "float32"),
            lambda: torch.zeros(next(sizes), device=place),
        ),
        "Copy of a strided view whose size is new each time": (
            lambda: long_row[: next(sizes) : 2].copy(),
            lambda: long_tensor[: next(sizes) : 2].contiguous(),
        ),
        "A slice": (lambda: x[1:, ::2], lambda: tensor[1:, ::2]),
        "`reshape`": (lambda: x.reshape(-1), lambda: tensor.reshape(-1)),
        "`T`": (lambda: x.T, lambda: tensor.T),
        "`from_dlpack` of a tensor": (lambda: pyhip.from_dlpack(tensor), lambda: torch.from_dlpack(tensor)),
        "Export by DLPack": (lambda: torch.from_dlpack(x), lambda: torch.from_dlpack(tensor)),
    }
    if on_gpu():
        ours, theirs = pyhip.Event(), torch.cuda.Event(enable_timing=True)
        races["Recording an event"] = ours.record, theirs.record
        races["`synchronize`, when idle"] = pyhip.synchronize, torch.cuda.synchronize
    return races


def references(torch: Any, place: str) -> dict[str, tuple]:
    """PyTorch finds the largest magnitude too, from which a reference derives its tolerance."""
    functional, reference, many = torch.nn.functional, pyhip.reference, 64 if on_gpu() else 2
    cases = {
        "conv": (reference.conv, functional.conv2d, lambda n: [(n, 37, 19, 23), (41, 37, 3, 3)]),
        "matmul": (reference.matmul, torch.matmul, lambda n: [(61 * n, 509), (509, 17 * n)]),
        "attention": (reference.attention, functional.scaled_dot_product_attention, lambda n: [(n, 3, 131, 40)] * 3),
        "layernorm": (
            reference.layernorm,
            lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
            lambda n: [(n * n, 1531), (1531,), (1531,)],
        ),
    }

    def in_torch(function: Any, tensors: list[Any]) -> float:
        return function(*(tensor.double() for tensor in tensors)).abs().max().item()

    races = {}
    for name, (ours, theirs, shapes) in cases.items():
        for n in (1, many):
            tensors = [torch.randn(shape, dtype=torch.float16, device=place) for shape in shapes(n)]
            jobs = functools.partial(ours, *tensors), functools.partial(in_torch, theirs, tensors)
            races[f"`reference.{name}` of float16 {list(tensors[0].shape)}"] = jobs

    builder, tensors = GraphBuilder(), torch.randn(3, 1009, device=place)
    builder.pointwise("add", builder.input((1009,)), builder.input((1009,)))
    graph, (a, b, c) = builder.build(), tensors
    uids, execute = (
        [tensor.uid for tensor in (*graph.inputs, *graph.outputs)],
        create_executor("gpu" if on_gpu() else "cpu").execute,
    )
    wait = torch.cuda.synchronize if on_gpu() else int
    own = [pyhip.from_dlpack(tensor) if on_gpu() else tensor.numpy() for tensor in tensors]
    for title, arrays in (("PyTorch's tensors", (a, b, c)), ("pyhip's arrays" if on_gpu() else "NumPy's arrays", own)):
        ours = functools.partial(execute, graph, dict(zip(uids, arrays, strict=True)))
        races[f"`execute` of one addition, on {title}"] = ours, lambda: (c.copy_(a.double() + b.double()), wait())
    return races


def processes(folder: Path) -> dict[str, tuple]:
    def process(*command: object) -> functools.partial:
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return functools.partial(subprocess.run, command, cwd=folder, env=environment, check=True, capture_output=True)

    races, command = {}, (sys.executable, "-m", "pyhip")
    for size in (1, 1_000_003, 100_000_007):
        np.ones(size, np.float32).tofile(path := folder / f"{size}.bin")
        theirs = [process("xxhsum", "-H3", path)] if shutil.which("xxhsum") else []
        races[f"`pyhip hash` of float32 [{size:,}]"] = process(*command, "hash", "--dtype=float32", path), *theirs
    races["`pyhip check` of the example graphs"] = (process(*command, "check", ROOT / "examples" / "graphs"),)
    races["`pyhip devinfo`"] = (process(*command, "devinfo"),)
    for fixture, call in (
        ("pyhip_device", "pass"),
        ("pyhip_repro", "pyhip_repro(x)"),
        ("pyhip_bench", "pyhip_bench(pyhip.DeviceArray.fill, x, 1)"),
    ):
        (path := folder / f"test_{fixture}.py").write_text(TESTS.format(fixture=fixture, call=call))
        races[f"pytest, 100 tests with `{fixture}`"] = (
            process(sys.executable, "-m", "pytest", "-p", "pyhip.pytest_plugin", path),
        )
    return races


def run(_: Table) -> None:
    if torch := peer("torch"):
        for races in (small_calls, references):
            rows(races(torch, "cuda" if on_gpu() else "cpu"))
    with tempfile.TemporaryDirectory() as folder:
        rows(processes(Path(folder)))
