"""The graph operations that stream through memory, against PyTorch in float64 with its conversions included."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pyhip.graph import GraphBuilder, Tensor, create_executor, ops
from pyhip.graph.layout import dense_strides
from tools.benchmarks.harness import Table, on_gpu, once_seconds, peer, wall_seconds


class Job(NamedTuple):
    title: str
    dtype: str
    shapes: list[tuple[int, ...]]
    build: Callable[..., object]  # Takes a builder and its inputs.
    in_torch: Callable[..., Any]  # Takes the inputs as float64.
    target: float | None = 2
    orders: tuple[tuple[int, ...] | None, ...] = ()  # The first inputs' axes, from the outermost in memory on.


def chain(step: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    for _ in range(200):
        x = step(x, y)
    return x


def normalisations(torch: Any, rows: int, batch: int) -> Iterator[Job]:
    aten, functional = torch.ops.aten, torch.nn.functional
    matrix, row, column = (rows, 4096), (1, 4096), (rows, 1)
    yield Job(
        "layernorm",
        "bfloat16",
        [matrix, row, row],
        GraphBuilder.layernorm,
        lambda x, scale, bias: functional.layer_norm(x, row[1:], scale[0], bias[0]),
    )
    yield Job(
        "layernorm gradient",
        "bfloat16",
        [matrix, matrix, row, column, column],
        lambda b, dy, x, scale, mean, inverse: b.add(
            ops.LayernormBackwardAttributes,
            dy=dy,
            x=x,
            scale=scale,
            mean=mean,
            inv_variance=inverse,
            normalized_dim_count=1,
        ),
        lambda dy, x, scale, mean, inverse: aten.native_layer_norm_backward(
            dy, x, row[1:], mean, inverse, scale[0], scale[0], [True] * 3
        )[0],
    )
    yield Job(
        "RMSNorm",
        "bfloat16",
        [matrix, row],
        GraphBuilder.rmsnorm,
        lambda x, scale: functional.rms_norm(x, row[1:], scale[0], 1e-5),
    )
    image, channel = (batch, 256, 56, 56), (1, 256, 1, 1)
    for layout in ("NCHW", "NHWC"):
        yield Job(
            f"batchnorm training {layout}",
            "float16",
            [image, channel, channel],
            lambda b, x, scale, bias: b.add(ops.BatchnormAttributes, x=x, scale=scale, bias=bias, epsilon=1e-5),
            lambda x, scale, bias: functional.batch_norm(x, None, None, scale.flatten(), bias.flatten(), True),
            orders=((0, 2, 3, 1),) if layout == "NHWC" else (),
        )
    yield Job(
        "batchnorm gradient NCHW",
        "float16",
        [image, image, channel, channel, channel],
        lambda b, dy, x, scale, mean, inverse: b.add(
            ops.BatchnormBackwardAttributes, dy=dy, x=x, scale=scale, mean=mean, inv_variance=inverse
        ),
        lambda dy, x, scale, mean, inverse: aten.native_batch_norm_backward(
            dy, x, scale.flatten(), None, None, mean.flatten(), inverse.flatten(), True, 1e-5, [True] * 3
        )[0],
    )


def others(torch: Any, rows: int, batch: int) -> Iterator[Job]:
    functional, matrix, image = torch.nn.functional, (rows, 4096), (batch, 256, 56, 56)

    def reduction(title: str, dtype: str, shape: tuple[int, ...], axes: list[int]) -> Job:
        return Job(title, dtype, [shape], lambda b, x: b.reduce("add", x, axes), lambda x: x.sum(axes, keepdim=True))

    def pointwise(title: str, dtype: str, shapes: list[tuple[int, ...]], mode: str, function: Any) -> Job:
        return Job(title, dtype, shapes, lambda b, *operands: b.pointwise(mode, *operands), function)

    yield reduction("sum of rows", "float32", matrix, [1])
    yield reduction("sum of columns", "float32", matrix, [0])
    yield reduction("sum of all", "bfloat16", matrix, [0, 1])
    yield reduction("sum of 3 long columns", "float32", (rows * 1365, 3), [0])
    yield reduction("sum of rows of 3", "float32", (rows * 1365, 3), [1])
    yield reduction("sum of rows of 4093", "float16", (rows, 4093), [1])
    for dtype in ("float32", "bfloat16", "float64"):
        yield pointwise("add", dtype, [matrix, matrix], "add", torch.add)
    yield pointwise("add a bias NCHW", "float16", [image, (1, 256, 1, 1)], "add", torch.add)
    yield pointwise("add a bias, rows of 49", "float16", [(batch * 8, 2048, 7, 7), (1, 2048, 1, 1)], "add", torch.add)
    yield pointwise("ReLU", "float32", [matrix], "relu_fwd", functional.relu)
    yield pointwise("GELU", "bfloat16", [matrix], "gelu_fwd", functional.gelu)
    yield pointwise("tanh", "float32", [matrix], "tanh_fwd", torch.tanh)
    yield Job(
        "3×3 max pool",
        "float16",
        [image],
        lambda b, x: b.pool("maxpool", x, 3, stride=2, padding=1),
        lambda x: functional.max_pool2d(x, 3, 2, 1),
        target=None,
    )
    yield Job(
        "200 small nodes",
        "float64",
        [(1024,), (1024,)],
        lambda b, x, y: chain(lambda one, other: b.pointwise("add", one, other), x, y),
        lambda x, y: chain(torch.add, x, y),
        target=None,
    )


class Race(NamedTuple):
    ours: Callable[[], object]
    theirs: Callable[[], object]
    nbytes: int
    first_s: float


def prepare(torch: Any, job: Job) -> Race:
    """Runs both ways once, and checks that they agree."""
    builder, place = GraphBuilder(dtype=job.dtype), "cuda" if on_gpu() else "cpu"
    layouts = itertools.zip_longest(job.shapes, job.orders)
    inputs = [builder.input(shape, strides=dense_strides(shape, order)) for shape, order in layouts]
    job.build(builder, *inputs)
    graph, executor = builder.build(), create_executor("gpu" if on_gpu() else "cpu")

    def allocate(tensor: Tensor) -> Any:
        dtype = getattr(torch, tensor.element.name)
        array = torch.empty_strided(tensor.dims, tensor.strides, dtype=dtype, device=place)
        return array.normal_() if dtype.is_floating_point else array.random_(2)

    arrays = {tensor.uid: allocate(tensor) for tensor in (*graph.inputs, *graph.outputs)}
    buffers = {uid: array.data_ptr() for uid, array in arrays.items()}
    ours, operands = arrays[graph.outputs[0].uid], [arrays[tensor.uid] for tensor in inputs]

    def theirs() -> Any:
        return job.in_torch(*(array.double() for array in operands)).to(ours.dtype)

    first_s = once_seconds(lambda: executor.execute(graph, buffers))
    torch.testing.assert_close(ours, theirs())
    nbytes = sum(array.nbytes for array in arrays.values())
    return Race(lambda _kept_alive=arrays: executor.execute(graph, buffers), theirs, nbytes, first_s)


def measure(table: Table, torch: Any, job: Job, bandwidth: float) -> None:
    ours, theirs, nbytes, first_s = prepare(torch, job)
    seconds = wall_seconds({"ours": ours, "torch": theirs}, calls=1 + 4 * on_gpu())
    rate = nbytes / seconds["ours"]
    # Where PyTorch converts nothing it runs at the memory's speed, and the target is 80 % of that instead.
    target = job.target if on_gpu() and rate < 0.8 * bandwidth else None
    table.row(f"{job.title}, {job.dtype}", "ms", seconds["ours"] * 1e3, "torch", seconds["torch"] * 1e3, target)
    print(f"    {list(job.shapes[0])}: {rate / bandwidth:.0%} of a copy's bandwidth, first call {first_s * 1e3:.1f} ms")


def copy_bandwidth(torch: Any) -> float:
    """Bytes read and written in a second."""
    source, target = torch.ones(2, 2**28 if on_gpu() else 2**24, device="cuda" if on_gpu() else "cpu")
    return 2 * source.nbytes / wall_seconds({"copy": lambda: target.copy_(source)}, calls=5)["copy"]


def run(table: Table) -> None:
    if torch := peer("torch"):
        sizes, bandwidth = (16384, 64) if on_gpu() else (1024, 4), copy_bandwidth(torch)
        table.row("copy", "GB/s", bandwidth / 1e9)
        for job in (*normalisations(torch, *sizes), *others(torch, *sizes)):
            measure(table, torch, job, bandwidth)
