"""Float64 results of common operations on plain arrays, to check a kernel against.

    expected = pyhip.reference.conv(x, w, padding=1)
    pyhip.assert_close(y, expected)

Host arrays are computed on the host. If any array is on a device, so are the work and the result.
"""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyhip.comparison import Expected
from pyhip.errors import ArgumentValueError
from pyhip.graph import DataType, Executor, Graph, GraphBuilder, Tensor
from pyhip.graph.buffers import device_of
from pyhip.graph.limits import MAX_RANK
from pyhip.graph.plan import Plan
from pyhip.graph.record import require
from pyhip.graph.tensor import INTEGER_TYPES
from pyhip.graph.tolerance import magnitude_of, magnitude_of_sums, tolerance
from pyhip.runtime.array import DeviceArray, to_device
from pyhip.runtime.device import Device, host_device
from pyhip.runtime.elements import DType, ElementType
from pyhip.runtime.interop.borrowing import as_span
from pyhip.runtime.records import idle_buffers
from pyhip.runtime.shapes import Shape
from pyhip.runtime.span import host_address

__all__ = ["Reference", "attention", "conv", "layernorm", "matmul", "rmsnorm"]

_executor = functools.cache(Executor)
_form_of = operator.attrgetter("shape", "strides", "dtype")
_PEAK = struct.Struct("d")
_PLAIN_SETTINGS = frozenset((int, float, bool, str, type(None), FunctionType))


@dataclass(frozen=True, eq=False)
class Reference(Expected):
    """An exact result. `compare` and `assert_close` take its tolerance, which follows the type of their `actual`."""

    values: NDArray[Any] | DeviceArray
    magnitude: float
    terms: int
    intermediate_epsilon: float

    def tolerance(self, element: ElementType) -> tuple[float, float]:
        """(rtol, atol) for a kernel that stores `element`, and accumulates in float32 or better."""
        accumulator = DataType.DOUBLE if element.name == "float64" else DataType.FLOAT
        return tolerance(element, self.magnitude, self.terms, accumulator, self.intermediate_epsilon)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def to_numpy(self) -> NDArray[Any]:
        return _on_host(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.to_numpy().astype(dtype or self.values.dtype, copy=bool(copy))


def conv(
    x: Any,
    w: Any,
    *,
    padding: int | Sequence[int] = 0,
    post_padding: int | Sequence[int] | None = None,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    conv_mode: str = "cross_correlation",
) -> Reference:
    """x is [N, C, …] and w is [K, C / groups, …], with 1 to 3 more axes. The shapes give the number of groups."""
    settings = {"padding": padding, "post_padding": post_padding, "stride": stride, "dilation": dilation}
    return _compute(_conv, (x, w), conv_mode=conv_mode, **settings)


def _conv(builder: GraphBuilder, x: _Form, w: _Form, **settings: Any) -> _Recipe:
    return _recipe(builder, builder.conv(_input(builder, x), _input(builder, w), **settings), may_be_integer=True)


def matmul(a: Any, b: Any) -> Reference:
    """[…, M, K] times […, K, N], with the batch axes broadcast."""
    return _compute(_matmul, (a, b))


def _matmul(builder: GraphBuilder, a: _Form, b: _Form) -> _Recipe:
    least, rank = sorted((len(a.shape), len(b.shape)))
    require(least >= 2, "matmul takes matrices; give a vector an axis of size 1")
    return _recipe(builder, builder.matmul(_input(builder, a, rank), _input(builder, b, rank)), may_be_integer=True)


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    scale: float | None = None,
    mask: Any = None,
    causal: bool | Literal["bottom_right"] = False,
    left_bound: int | None = None,
    right_bound: int | None = None,
) -> Reference:
    """The arrays are [B, H, S, D], and k and v may have fewer heads. `mask` is added, and `scale` defaults to 1/√D."""
    require(causal in (False, True, "bottom_right"), f'causal is False, True or "bottom_right", not {causal!r}')
    return _compute(
        _attention,
        (q, k, v) if mask is None else (q, k, v, mask),
        scale=scale,
        causal_mask=bool(causal),
        diagonal_alignment="bottom_right" if causal == "bottom_right" else "top_left",
        left_bound=left_bound,
        right_bound=right_bound,
    )


def _attention(builder: GraphBuilder, *forms: _Form, **settings: Any) -> _Recipe:
    q, k, v, *mask = (_input(builder, form) for form in forms)
    output = builder.attention(q, k, v, attn_mask=mask[0] if mask else None, **settings)
    # Kernels round the weights to v's type, to multiply them on the matrix units.
    return _recipe(builder, output, intermediate_epsilon=v.element.epsilon if v.element.is_float else 0.0)


def layernorm(x: Any, scale: Any = None, bias: Any = None, *, epsilon: float = 1e-5) -> Reference:
    """Normalises over the axes that `scale` has, or over the last if there is none."""
    return _normalise(GraphBuilder.layernorm, x, scale, bias, epsilon)


def rmsnorm(x: Any, scale: Any = None, bias: Any = None, *, epsilon: float = 1e-5) -> Reference:
    """Normalises over the axes that `scale` has, or over the last if there is none."""
    return _normalise(GraphBuilder.rmsnorm, x, scale, bias, epsilon)


def _normalise(operation: Callable[..., Tensor], x: Any, scale: Any, bias: Any, epsilon: float) -> Reference:
    scale = np.ones(as_span(x).shape[-1:] if bias is None else as_span(bias).shape) if scale is None else scale
    bias = np.zeros(as_span(scale).shape) if bias is None else bias
    return _compute(_normalisation, (x, scale, bias), operation=operation, epsilon=epsilon)


def _normalisation(builder: GraphBuilder, *forms: _Form, operation: Callable[..., Tensor], epsilon: float) -> _Recipe:
    spare = len(forms[0].shape) < MAX_RANK  # RMSNorm never normalises over axis 0, so there is one to spare.
    x, scale, bias = (_input(builder, form, len(forms[0].shape) + spare) for form in forms)
    return _recipe(builder, operation(builder, x, scale=scale, bias=bias, epsilon=epsilon), has_spare_axis=spare)


class _Form(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType


class _Recipe(NamedTuple):
    """A graph of one operation, which also finds the largest magnitude in its result."""

    graph: Graph
    inputs: list[Tensor]
    result: Tensor
    peak: Tensor
    has_spare_axis: bool
    terms: int
    intermediate_epsilon: float


def _input(builder: GraphBuilder, form: _Form, rank: int = 0) -> Tensor:
    """Leading axes of size 1 bring it up to `rank`."""
    missing, steps = max(rank - len(form.shape), 0), [stride // form.dtype.itemsize for stride in form.strides]
    return builder.input((1,) * missing + form.shape, form.dtype, strides=[0] * missing + steps)


def _recipe(
    builder: GraphBuilder,
    result: Tensor,
    *,
    has_spare_axis: bool = False,
    may_be_integer: bool = False,
    intermediate_epsilon: float = 0.0,
) -> _Recipe:
    inputs = sorted(builder.build().inputs, key=lambda tensor: tensor.uid)
    is_integer = may_be_integer and all(tensor.data_type in INTEGER_TYPES for tensor in inputs)
    result = builder.output(result, "int64" if is_integer else "float64")
    # The peak is found where the result lies, which spares a download.
    if result.size > 1:
        peak = builder.reduce("amax", result, range(result.rank), dtype="float64")
    else:
        peak = builder.pointwise("abs", result, dtype="float64")
    graph = builder.build()
    terms = graph.schedule.tasks[0].operation.terms(graph.schedule.tensors)
    return _Recipe(graph, inputs, result, peak, has_spare_axis, terms, intermediate_epsilon)


class _Prepared(NamedTuple):
    recipe: _Recipe
    plan: Plan
    uids: list[int]
    """Those of the inputs, the result and the peak."""
    result: _Form


@functools.lru_cache(maxsize=128, typed=True)
def _prepare(write: Callable[..., _Recipe], gpu: Device | None, *forms: tuple[Any, ...], **settings: Any) -> _Prepared:
    """Building, validating and planning a graph takes far longer than a small one runs."""
    recipe = write(GraphBuilder(), *map(_Form._make, forms), **settings)
    result, first = recipe.result, recipe.has_spare_axis
    return _Prepared(
        recipe,
        _executor(gpu or host_device(), gpu is not None).plan(recipe.graph),
        [tensor.uid for tensor in (*recipe.inputs, result, recipe.peak)],
        _Form(result.dims[first:], result.byte_strides[first:], result.element.dtype),
    )


def _hashable(setting: Any) -> Any:
    setting = setting.tolist() if hasattr(setting, "tolist") else setting
    return tuple(map(_hashable, setting)) if hasattr(setting, "__iter__") and not isinstance(setting, str) else setting


def _is_key(setting: Any) -> bool:
    """The cache tells 1 from 1.0 and True, but not within a tuple."""
    return all(type(item) is int for item in setting) if type(setting) is tuple else isinstance(setting, Hashable)


def _compute(write: Callable[..., _Recipe], arrays: Sequence[Any], **settings: Any) -> Reference:
    spans = list(map(as_span, arrays))
    places = list(map(device_of, arrays, spans))
    if (gpu := next(filter(None, places), None)) and places.count(gpu) < len(places):
        spans = [span if at is gpu else to_device(span, device=gpu) for span, at in zip(spans, places, strict=True)]
    prepare: Callable[..., _Prepared] = _prepare
    if not _PLAIN_SETTINGS.issuperset(map(type, settings.values())):
        settings = {name: _hashable(setting) for name, setting in settings.items()}
        prepare = _prepare if all(map(_is_key, settings.values())) else _prepare.__wrapped__
    recipe, plan, uids, result = prepare(write, gpu, *map(_form_of, spans), **settings)
    for span in spans:
        if (span.ptr if span.launch_tag else span.alignment) % span.dtype.itemsize:
            raise ArgumentValueError(
                f"{span!r} has elements at addresses that their size does not divide. Pass its copy."
            )

    values, address = _new_result(gpu, *result)
    idle = idle_buffers(plan.device)
    buffer = idle.take()
    # The graph was made for these very arrays, so the executor's checks would find nothing.
    plan.run(dict(zip(uids, (*[span.ptr for span in spans], address, buffer.address), strict=True)))
    (largest,), terms = _PEAK.unpack(buffer.take(_PEAK.size)), recipe.terms
    idle.append(buffer)

    is_plain_sum = terms > 1 and math.isfinite(largest)
    magnitude = magnitude_of_sums(largest) if is_plain_sum else magnitude_of(_on_host(values), terms)
    return Reference(values, magnitude, terms, recipe.intermediate_epsilon)


def _new_result(gpu: Device | None, shape: Shape, strides: Shape, dtype: DType) -> tuple[Any, int]:
    """An array whose elements lie densely, in some order, and its address."""
    if gpu is None:
        host = np.ndarray(shape, dtype, strides=strides)
        return host, host_address(host)
    allocation = gpu.pool.allocate(math.prod(shape) * dtype.itemsize)
    return DeviceArray(gpu, allocation, allocation.ptr, shape, strides, dtype), allocation.ptr


def _on_host(array: NDArray[Any] | DeviceArray) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.to_numpy()
