"""Hashing, comparing, copying, filling and moving arrays of many sizes, types and layouts.

On a GPU the peer is PyTorch, and CuPy too for transfers. On the CPU platform it is NumPy. The hash's is xxHash.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import pyhip
from tools.benchmarks.harness import Table, on_gpu, peer
from tools.benchmarks.survey import Survey

TYPES = ("bool", "uint8", "int16", "int32", "int64", "float8_e4m3fn", "float16", "bfloat16", "float64")
TYPES += ("complex64", "complex128")


class Case(NamedTuple):
    title: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    view: Callable[[Any], Any] = lambda array: array


def permuted(*order: int) -> Callable[[Any], Any]:
    return lambda array: getattr(array, "permute", array.transpose)(order)


def repeated(array: Any) -> Any:
    shape = (array.shape[0], array.shape[0])
    return np.broadcast_to(array, shape) if isinstance(array, np.ndarray) else array.expand(shape)


def dense(*sizes: int) -> Iterator[Case]:
    return (Case(f"float32 [{size:,}]", (size,)) for size in sizes)


def views(side: int) -> Iterator[Case]:
    square, images = (side, side), side * side // 2**20
    yield Case(f"float32 [{side:,}²]", square)
    yield Case("misaligned", (side * side,), view=lambda a: a[1:])
    yield Case("misaligned uint8", (side * side,), "uint8", lambda a: a[1:])
    for dtype in ("float32", "uint8", "float16", "float64"):
        yield Case(f"transposed {dtype}", square, dtype, permuted(1, 0))
    yield Case("odd block, transposed", square, view=lambda a: a[1:-2, 3:].T)
    yield Case("transposed [37, 53]", (37, 53), view=permuted(1, 0))
    yield Case("every other column", square, view=lambda a: a[:, ::2])
    yield Case("one column of 17", (side * side // 17, 17), view=lambda a: a[:, 5])
    yield Case("3 of 4 channels", (side * side // 4, 4), view=lambda a: a[:, :3])
    yield Case("a row, broadcast", (side,), view=repeated)
    yield Case("NHWC as NCHW, 3 channels", (images, 577, 601, 3), view=permuted(0, 3, 1, 2))
    yield Case("NCHW as NHWC, 3 channels", (images, 3, 577, 601), view=permuted(0, 2, 3, 1))
    yield Case("NHWC as NCHW, 96 channels, float16", (images, 101, 103, 96), "float16", permuted(0, 3, 1, 2))
    yield Case("NCHW as NHWC, 96 channels, float16", (images, 96, 101, 103), "float16", permuted(0, 2, 3, 1))


def device_races(
    torch: Any, xxhash: Any, pinned: Any, case: Case, interface: Callable[[Any], Any], reverse: bool = False
) -> dict:
    """`interface` turns PyTorch's tensor into the array that pyhip gets."""
    base = torch.randn(case.shape, device="cuda")
    tensor = case.view(base.to(getattr(torch, case.dtype)) if case.dtype != "bool" else base > 0)
    # PyTorch has no reversed views, so it has to flip.
    logical = (lambda: tensor.flip(0)) if reverse else lambda: tensor
    copy = logical if reverse else functools.partial(torch.clone, tensor, memory_format=torch.contiguous_format)
    expected = copy()
    ours, our_expected = interface(tensor)[::-1] if reverse else interface(tensor), interface(expected)
    is_own = isinstance(ours, pyhip.DeviceArray)

    # PyTorch has no hash that sees the order, so its users hash on the host. Pinned memory is their fastest way there.
    landing = pinned[: tensor.nbytes]
    on_host, shaped = landing.numpy(), landing.view(tensor.dtype).view(tensor.shape)

    def through_the_host() -> None:
        shaped.copy_(logical())
        xxhash.xxh3_128_digest(on_host)

    races = {
        "Hash": lambda: (functools.partial(pyhip.hash_buffer, ours), through_the_host),
        "Compare": lambda: (
            functools.partial(pyhip.assert_close, ours, our_expected),
            lambda: torch.testing.assert_close(logical(), expected),
        ),
    }

    def copies() -> tuple:
        torch.cuda.empty_cache()  # PyTorch's comparison leaves several times the array's size in its cache.
        return ours.copy, copy

    if is_own:
        races["Copy"] = copies
    if is_own and 0 not in tensor.stride():
        races["Fill"] = lambda: (functools.partial(ours.fill, 1), functools.partial(tensor.fill_, 1))
    return races


def on_device(torch: Any, xxhash: Any, cupy: Any) -> None:
    survey, pinned = Survey("Hash", "Compare", "Copy", "Fill"), torch.empty(2**33, dtype=torch.uint8, pin_memory=True)
    typed = (Case(f"{dtype} [50,000,017]", (50_000_017,), dtype) for dtype in TYPES)
    for case in (*dense(1, 256, 10_007, 1_000_003, 10_000_019, 100_000_007, 2**31 - 1), *typed, *views(16384)):
        survey.row(case.title, device_races(torch, xxhash, pinned, case, pyhip.from_dlpack))
        if math.prod(case.shape) > 2**30:
            torch.cuda.empty_cache()
            pyhip.device().trim()
    survey.row("reversed", device_races(torch, xxhash, pinned, Case("", (2**28,)), pyhip.from_dlpack, reverse=True))
    for name, interface in {"PyTorch's": lambda tensor: tensor, **({"CuPy's": cupy.asarray} if cupy else {})}.items():
        for case in dense(256, 1_000_003):
            survey.row(f"{name} {case.title}", device_races(torch, xxhash, pinned, case, interface))
    survey.finish()


def host_values(case: Case) -> np.ndarray:
    values = np.resize(np.random.default_rng(0).random(1_000_003, np.float32) * 100, case.shape)
    return case.view(values.astype(pyhip.empty(0, case.dtype).dtype, copy=False))


def transfer_races(torch: Any, cupy: Any, case: Case) -> dict:
    """Each call has finished when it returns."""
    host = host_values(case)
    tensor = case.view(torch.ones(case.shape, dtype=getattr(torch, case.dtype), device="cuda"))
    uploads = [functools.partial(pyhip.to_device, host), torch.from_numpy(host).cuda]
    downloads = [pyhip.from_dlpack(tensor).to_numpy, lambda: tensor.cpu().numpy()]
    if cupy and host.nbytes < 2**32:
        uploads.append(functools.partial(cupy.asarray, host, blocking=True))
        downloads.append(cupy.asarray(tensor).get)
    return {"Upload": lambda: uploads, "Download": lambda: downloads}


def transfers(torch: Any, cupy: Any) -> None:
    survey = Survey("Upload", "Download")
    wanted = ("misaligned", "transposed float32", "odd block, transposed", "every other column", "3 of 4 channels")
    sizes = dense(1, 1009, 30_011, 250_007, 750_019, 1_500_007, 3_000_017, 10_000_019, 100_000_007, 2**31 - 1)
    for case in (*sizes, *(case for case in views(4096) if case.title in wanted)):
        survey.row(case.title, transfer_races(torch, cupy, case))
    survey.finish()


def host_races(xxhash: Any, case: Case) -> dict:
    host = host_values(case)
    expected, ours = host.copy(), pyhip.from_dlpack(host)
    races = {
        "Hash": lambda: (
            functools.partial(pyhip.hash_buffer, host),
            lambda: xxhash.xxh3_128_digest(np.ascontiguousarray(host).view(np.uint8)),
        ),
        "Compare": lambda: (
            functools.partial(pyhip.assert_close, host, expected),
            functools.partial(np.testing.assert_allclose, host, expected),
        ),
        "Copy": lambda: (ours.copy, host.copy),
        "Fill": lambda: (functools.partial(ours.fill, 1), functools.partial(host.fill, 1)),
    }
    left_out = {"Hash": not xxhash, "Fill": not host.flags.writeable}
    return {column: race for column, race in races.items() if not left_out.get(column)}


def on_host() -> None:
    survey, xxhash = Survey("Hash", "Compare", "Copy", "Fill"), peer("xxhash")
    typed = (Case(f"{dtype} [5,000,011]", (5_000_011,), dtype) for dtype in TYPES if hasattr(np, dtype))
    backwards = Case("reversed", (2**24,), view=lambda a: a[::-1])
    for case in (*dense(1, 256, 10_007, 1_000_003, 10_000_019, 100_000_007), *typed, *views(4096), backwards):
        survey.row(case.title, host_races(xxhash, case))
    survey.finish()


def run(_: Table) -> None:
    if not on_gpu():
        on_host()
    elif (torch := peer("torch")) and (xxhash := peer("xxhash")):
        cupy = peer("cupy")
        on_device(torch, xxhash, cupy)
        transfers(torch, cupy)
