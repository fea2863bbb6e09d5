"""Every family of graph operations on odd shapes and layouts, beside PyTorch in float64 with its conversions.

With float64 tensors PyTorch converts nothing. Each call is timed until its result is complete.
"""

import functools
from collections.abc import Iterator
from typing import Any

from pyhip.graph import GraphBuilder, ops
from tools.benchmarks.graph_streaming import Job, chain, prepare
from tools.benchmarks.harness import Table, on_gpu, peer
from tools.benchmarks.survey import Survey

TYPES = ("bfloat16", "float32", "float64")
LAST = (0, 2, 3, 1)


def job(title: str, shapes: list[tuple[int, ...]], build: Any, in_torch: Any, *orders: Any) -> Job:
    return Job(
        f"{title}, {' '.join(str(list(shape)) for shape in shapes[:1])}", "", shapes, build, in_torch, orders=orders
    )


def pointwise(torch: Any, scale: int) -> Iterator[Job]:
    functional, matrix, image = torch.nn.functional, (61 * scale + 3, 4099), (2 * scale, 67, 45, 47)

    def mode(name: str) -> Any:
        return lambda builder, *operands: builder.pointwise(name, *operands)

    for size in (1, 10_007, 1_000_003):
        yield job("add", [(size,)] * 2, mode("add"), torch.add)
    yield job("add", [matrix] * 2, mode("add"), torch.add)
    yield job("add a transposed matrix", [matrix] * 2, mode("add"), torch.add, None, (1, 0))
    yield job("add a row", [matrix, (1, matrix[1])], mode("add"), torch.add)
    yield job("add a column", [matrix, (matrix[0], 1)], mode("add"), torch.add)
    yield job("add a bias, NCHW", [image, (1, 67, 1, 1)], mode("add"), torch.add)
    yield job("add a bias, NHWC", [image, (1, 67, 1, 1)], mode("add"), torch.add, LAST)
    for name, function in {
        "exp": torch.exp,
        "tanh_fwd": torch.tanh,
        "sin": torch.sin,
        "gelu_fwd": functional.gelu,
    }.items():
        yield job(name, [matrix], mode(name), function)
    yield job("200 adds", [(1021,)] * 2, many_adds, lambda x, y: chain(torch.add, x, y))


def many_adds(builder: GraphBuilder, x: Any, y: Any) -> None:
    wide = chain(lambda one, other: builder.pointwise("add", one, other, dtype="float64"), x, y)
    builder.output(wide, x.data_type)


def reductions(torch: Any, scale: int) -> Iterator[Job]:
    rows, image = 61 * scale + 3, (2 * scale, 67, 45, 47)

    def total(title: str, shape: tuple[int, ...], axes: list[int], *orders: Any) -> Job:
        return job(title, [shape], lambda b, x: b.reduce("add", x, axes), lambda x: x.sum(axes, keepdim=True), *orders)

    for size in (7, 100_003, rows * 4099):
        yield total("sum", (size,), [0])
    for shape in ((rows, 4099), (rows * 1361, 3), (3, rows * 1361), (rows * 83, 49)):
        yield total("sum rows", shape, [1])
        yield total("sum columns", shape, [0])
    yield total("sum per channel, NCHW", image, [0, 2, 3])
    yield total("sum per channel, NHWC", image, [0, 2, 3], LAST)
    yield job("max of rows", [(rows, 4099)], lambda b, x: b.reduce("max", x, [1]), lambda x: x.amax(1, keepdim=True))


def normalisations(torch: Any, scale: int) -> Iterator[Job]:
    aten, functional, elements = torch.ops.aten, torch.nn.functional, 250_000 * scale
    for rows, width in (
        (1, 768),
        (1, 1_000_003),
        (elements // 61, 61),
        (elements // 768, 768),
        (elements // 5003, 5003),
    ):
        shapes = [(rows, width), (1, width), (1, width)]
        yield job(
            "layernorm",
            shapes,
            GraphBuilder.layernorm,
            lambda x, w, b: functional.layer_norm(x, w.shape[1:], w[0], b[0]),
        )
    shapes = [(elements // 1280, 1280), (1, 1280)]
    yield job("RMSNorm", shapes, GraphBuilder.rmsnorm, lambda x, w: functional.rms_norm(x, (1280,), w[0], 1e-5))

    def layernorm_gradient(builder: GraphBuilder, *tensors: Any) -> None:
        roles = dict(zip(("dy", "x", "scale", "mean", "inv_variance"), tensors, strict=True))
        builder.add(ops.LayernormBackwardAttributes, normalized_dim_count=1, **roles)

    def in_torch(dy: Any, x: Any, w: Any, mean: Any, inverse: Any) -> Any:
        return aten.native_layer_norm_backward(dy, x, w.shape[1:], mean, inverse, w[0], w[0], [True] * 3)[0]

    for rows, width in ((3, 768), (elements // 1031, 1031)):
        shapes = [(rows, width), (rows, width), (1, width), (rows, 1), (rows, 1)]
        yield job("layernorm gradient", shapes, layernorm_gradient, in_torch)
    for image, order in (((1, 67, 7, 7), None), ((2 * scale, 67, 45, 47), None), ((2 * scale, 67, 45, 47), LAST)):
        yield job(
            f"batchnorm, {'NHWC' if order else 'NCHW'}",
            [image, (1, 67, 1, 1), (1, 67, 1, 1)],
            lambda b, x, w, bias: b.add(ops.BatchnormAttributes, x=x, scale=w, bias=bias, epsilon=1e-5),
            lambda x, w, bias: functional.batch_norm(x, None, None, w.flatten(), bias.flatten(), True),
            order,
        )


def pools(torch: Any, scale: int) -> Iterator[Job]:
    functional, image = torch.nn.functional, (2 * scale, 67, 45, 47)
    largest = (lambda b, x: b.pool("maxpool", x, 3, stride=2, padding=1), lambda x: functional.max_pool2d(x, 3, 2, 1))
    yield job("max pool 3 × 3, NCHW", [image], *largest)
    yield job("max pool 3 × 3, NHWC", [image], *largest, LAST)
    yield job("max pool 3 × 3", [(1, 1, 1021, 1031)], *largest)
    for window in (2, 45):
        mean = functools.partial(functional.avg_pool2d, kernel_size=window)
        yield job(
            f"mean pool {window} × {window}",
            [image],
            lambda b, x, n=window: b.pool("avgpool_include_padding", x, n),
            mean,
        )


def contractions(torch: Any, scale: int) -> Iterator[Job]:
    functional, side = torch.nn.functional, 2053 if on_gpu() else 521
    for a, b in (
        ((7, 13), (13, 5)),
        ((1, side), (side, side)),
        ((side, side), (side, 1)),
        ((side, side), (side, side)),
        ((17, side * 97), (side * 97, 19)),
        ((side * 97, 17), (17, 19)),
        ((40 * scale, 31, 33), (40 * scale, 33, 29)),
    ):
        yield job(f"matmul by {list(b[-1:])}", [a, b], GraphBuilder.matmul, torch.matmul)
    for image, filters, order in (
        ((1, 3, 17, 19), (5, 3, 3, 3), None),
        ((1, 67, 45, 47), (71, 67, 3, 3), None),
        ((scale // 8 + 1, 67, 45, 47), (71, 67, 3, 3), LAST),
        ((scale // 8 + 1, 67, 45, 47), (67, 1, 5, 5), LAST),
    ):
        yield job(
            f"conv by {list(filters)}, {'NHWC' if order else 'NCHW'}",
            [image, filters],
            lambda b, x, w: b.conv(x, w, padding=1),
            lambda x, w: functional.conv2d(x, w, padding=1, groups=x.shape[1] // w.shape[1]),
            order,
            order,
        )
    for queries, keys, heads in ((13, 13, 1), (1, side, 12), (side // 2, side // 2, 12)):
        shapes = [(1, heads, queries, 72), (1, heads, keys, 72), (1, heads, keys, 72)]
        yield job(
            f"attention to {keys:,} keys", shapes, GraphBuilder.attention, functional.scaled_dot_product_attention
        )


def race(torch: Any, case: Job, dtype: str) -> tuple:
    ours, theirs, *_ = prepare(torch, case._replace(dtype=dtype))
    return ours, (lambda: (theirs(), torch.cuda.synchronize())) if on_gpu() else theirs


def run(_: Table) -> None:
    if torch := peer("torch"):
        for family in (pointwise, reductions, normalisations, pools, contractions):
            survey = Survey(*TYPES)
            for case in family(torch, 200 if on_gpu() else 16):
                survey.row(case.title, {dtype: functools.partial(race, torch, case, dtype) for dtype in TYPES})
            survey.finish()
