"""Convolution, matmul and attention, against PyTorch in float64 with its conversions included.

Each call is timed alone, until the GPU is idle. `host_contraction` measures the host executor.
"""

import ctypes
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import pyhip
from pyhip.graph import GraphBuilder, create_executor, ops
from pyhip.runtime.shapes import ceil_div
from tools.benchmarks.harness import Table, on_gpu, once_seconds, peer, wall_seconds


class Layer(NamedTuple):
    channels: int
    size: int
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1
    axes: int = 2


# fmt: off
RESNET_50 = [Layer(*sizes) for sizes in (
    (3, 224, 64, 7, 2), (64, 56, 64, 1), (64, 56, 64, 3), (64, 56, 256, 1), (256, 56, 64, 1), (256, 56, 128, 1),
    (128, 56, 128, 3, 2), (128, 28, 512, 1), (256, 56, 512, 1, 2), (512, 28, 128, 1), (128, 28, 128, 3),
    (512, 28, 256, 1), (256, 28, 256, 3, 2), (256, 14, 1024, 1), (512, 28, 1024, 1, 2), (1024, 14, 256, 1),
    (256, 14, 256, 3), (1024, 14, 512, 1), (512, 14, 512, 3, 2), (512, 7, 2048, 1), (1024, 14, 2048, 1, 2),
    (2048, 7, 512, 1), (512, 7, 512, 3),
)]
# fmt: on
OTHER_LAYERS = {
    "depthwise 144×56²": Layer(144, 56, 144, 3, groups=144),
    "depthwise 576×14²": Layer(576, 14, 576, 3, groups=576),
    "32 groups of 4": Layer(128, 56, 128, 3, groups=32),
    "32 groups of 16": Layer(512, 14, 512, 3, groups=32),
    "3-D 32×32³": Layer(32, 32, 32, 3, axes=3),
    "one channel 512²": Layer(1, 512, 1, 5),
}
DIRECTIONS = ("forward", "data gradient", "weight gradient")
Job = Callable[[], object]

ONE_THREAD_PER_OUTPUT = """
#include <hip/hip_runtime.h>
__global__ void convolve(float* y, const float* x, const float* w, long outputs, long channels, long size, long filters,
                         long taps, long stride, long out_size) {
  const long i = blockIdx.x * long(blockDim.x) + threadIdx.x;
  if (i >= outputs) return;
  const long left = i % out_size * stride - taps / 2, top = i / out_size % out_size * stride - taps / 2;
  const long plane = i / (out_size * out_size), filter = plane % filters, image = plane / filters;
  double sum = 0;
  for (long channel = 0; channel < channels; ++channel) {
    for (long down = 0; down < taps; ++down) {
      for (long across = 0; across < taps; ++across) {
        const long row = top + down, column = left + across;
        if (row < 0 || row >= size || column < 0 || column >= size) continue;
        const double weight = w[((filter * channels + channel) * taps + down) * taps + across];
        sum += x[((image * channels + channel) * size + row) * size + column] * weight;
      }
    }
  }
  y[i] = sum;
}
"""


class Result(NamedTuple):
    seconds: dict[str, float]
    operations: float
    first_s: float
    scratch_bytes: int

    def rate(self, name: str) -> float:
        """In GFLOP/s."""
        return self.operations / self.seconds[name] / 1e9


class Trial:
    """A graph in the making, on PyTorch's arrays."""

    executor_kind, torch_device = "gpu", "cuda"

    def __init__(self, torch: Any, dtype: str = "float32", channels_last: bool = False) -> None:
        self.torch, self.builder, self.channels_last = torch, GraphBuilder(dtype=dtype), channels_last
        self.arrays: dict[int, Any] = {}

    def input(self, *dims: int) -> Any:
        return self.builder.input(dims, channels_last=self.channels_last)

    def array(self, tensor: Any) -> Any:
        if tensor.uid not in self.arrays:
            place = {"dtype": getattr(self.torch, tensor.element.name), "device": self.torch_device}
            self.arrays[tensor.uid] = self.torch.empty_strided(tensor.dims, tensor.strides, **place).normal_()
        return self.arrays[tensor.uid]

    def race(self, operations: float, in_torch: Callable[..., Any], **peers: Job) -> Result:
        """`in_torch` takes the inputs as float64, and returns the first outputs, with which ours must agree."""
        graph, executor = self.builder.build(), create_executor(self.executor_kind)
        inputs = [self.array(tensor) for tensor in sorted(graph.inputs, key=lambda tensor: tensor.uid)]
        outputs = [self.array(tensor) for tensor in graph.outputs]
        buffers = {uid: array.data_ptr() for uid, array in self.arrays.items()}

        def theirs() -> list[Any]:
            return [result.to(inputs[0].dtype) for result in in_torch(*(array.double() for array in inputs))]

        first_s = once_seconds(lambda: executor.execute(graph, buffers))
        self.torch.testing.assert_close(outputs, theirs())
        seconds = self.seconds({"ours": lambda: executor.execute(graph, buffers), "torch": theirs}, peers)
        return Result(seconds, operations, first_s, executor.plan(graph).arena_bytes)

    def seconds(self, rivals: dict[str, Job], peers: dict[str, Job]) -> dict[str, float]:
        return wall_seconds(rivals) | wall_seconds(peers, rounds=1)


def convolution(trial: Trial, layer: Layer, batch: int, direction: str, naive: Any = None) -> Result:
    channels, size, filters, taps, stride, groups, axes = layer
    out_size, builder, settings = (size - 1) // stride + 1, trial.builder, {"padding": taps // 2, "stride": stride}
    dims = (batch, channels, *[size] * axes), (filters, channels // groups, *[taps] * axes)
    x_dims, w_dims, y_dims = *dims, (batch, filters, *[out_size] * axes)
    operations = 2 * batch * filters * channels // groups * (out_size * taps) ** axes
    aten, geometry = trial.torch.ops.aten, ([stride] * axes, [taps // 2] * axes, [1] * axes, False, [0] * axes, groups)

    def backward(dy: Any, x: Any, w: Any, wanted: int) -> list[Any]:
        return [aten.convolution_backward(dy, x, w, None, *geometry, [n == wanted for n in range(3)])[wanted]]

    # PyTorch wants an array like the gradient. Its conversion is not timed.
    if direction == "data gradient":
        dx = builder.conv_backward_data(trial.input(*y_dims), trial.input(*w_dims), x_dims, **settings)
        like = trial.array(dx).double()
        return trial.race(operations, lambda dy, w: backward(dy, like, w, 0))
    if direction == "weight gradient":
        dw = builder.conv_backward_weights(trial.input(*x_dims), trial.input(*y_dims), w_dims, **settings)
        like = trial.array(dw).double()
        return trial.race(operations, lambda x, dy: backward(dy, x, like, 1))
    x, w = trial.input(*x_dims), trial.input(*w_dims)
    y, peers = builder.conv(x, w, **settings), {}
    if naive:
        pointers = (ctypes.c_void_p(trial.array(tensor).data_ptr()) for tensor in (y, x, w))
        peers["naive"] = naive.bind(ceil_div(y.size, 256), 256, *pointers, y.size, *layer[:5], out_size)
    return trial.race(operations, lambda x, w: [aten.convolution(x, w, None, *geometry)], **peers)


def report(table: Table, title: str, results: list[Result], target: float | None, name: str = "torch") -> None:
    """Several results give their geometric mean."""
    ours, theirs = (statistics.geometric_mean(result.rate(who) for result in results) for who in ("ours", name))
    table.row(title, "GFLOP/s", ours, name, theirs, target)
    worst = min(result.seconds[name] / result.seconds["ours"] for result in results)
    first_ms = statistics.median(result.first_s for result in results) * 1e3
    scratch = max(result.scratch_bytes for result in results) / 2**20
    print(f"    worst ratio {worst:.2f}×, median first call {first_ms:.1f} ms, most scratch {scratch:.0f} MiB")


class Targets(NamedTuple):
    over_torch: float
    over_naive: float
    in_float16: float | None


def resnet_rows(
    table: Table, torch: Any, kind: type[Trial], batch: int, direction: str, naive: pyhip.Kernel, targets: Targets
) -> None:
    results = [convolution(kind(torch), layer, batch, direction, naive) for layer in RESNET_50]
    report(table, f"ResNet-50 {direction}, batch {batch}", results, targets.over_torch)
    if direction == "forward":
        report(table, "  beside one thread per output", results, targets.over_naive, "naive")
    results = [convolution(kind(torch, "float16", True), layer, batch, direction) for layer in RESNET_50]
    report(table, "  in float16, channels last", results, targets.in_float16)


def convolutions(table: Table, torch: Any) -> None:
    torch.backends.cudnn.benchmark = True
    batch, naive = 32, pyhip.compile(ONE_THREAD_PER_OUTPUT)["convolve"]
    for direction in DIRECTIONS:
        resnet_rows(table, torch, Trial, batch, direction, naive, Targets(2.4, 30, None))
    for title, layer in OTHER_LAYERS.items():
        for direction in DIRECTIONS:
            result = convolution(Trial(torch), layer, batch if layer.axes == 2 else batch // 8, direction)
            report(table, f"{title} {direction}", [result], 1.5)


def matmuls(table: Table, torch: Any) -> None:
    size = 4096
    for dtype in ("float32", "float16", "float64"):
        trial = Trial(torch, dtype)
        a, b = trial.input(size, size), trial.input(size, size)
        trial.builder.matmul(a, b)
        wide = [trial.array(tensor).double() for tensor in (a, b)]
        result = trial.race(2 * size**3, lambda a, b: [a @ b], DGEMM=lambda wide=wide: torch.matmul(*wide))
        report(table, f"matmul {size}³, {dtype}", [result], 0.75, "DGEMM")


def attention(table: Table, torch: Any, kind: type[Trial] = Trial, dims: tuple[int, ...] = (4, 16, 2048, 128)) -> None:
    attend = torch.nn.functional.scaled_dot_product_attention
    operations = 4 * dims[0] * dims[1] * dims[2] ** 2 * dims[3]
    for causal in (False, True):
        trial = kind(torch, "float16")
        trial.builder.attention(*(trial.input(*dims) for _ in "qkv"), causal_mask=causal)
        result = trial.race(operations, lambda *qkv, causal=causal: [attend(*qkv, is_causal=causal)])
        report(table, f"{'causal ' * causal}attention {list(dims)}", [result], 1)

    def gradients(q: Any, k: Any, v: Any, do: Any) -> Any:
        leaves = [array.requires_grad_() for array in (q, k, v)]
        return torch.autograd.grad(attend(*leaves), leaves, do)

    trial = kind(torch)
    inputs, do = {role: trial.input(*dims) for role in "qkv"}, trial.input(*dims)
    results = trial.builder.add(ops.SdpaAttributes, also=["stats"], **inputs)
    trial.builder.add(ops.SdpaBackwardAttributes, do=do, **inputs, **results)
    report(table, "attention and its gradient", [trial.race(3.5 * operations, gradients)], None)


def run(table: Table) -> None:
    if not on_gpu():
        print("(there is no GPU)")
    elif torch := peer("torch"):
        for benchmark in (matmuls, attention, convolutions):
            benchmark(table, torch)
