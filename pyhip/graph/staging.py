"""Tensors as memory images on the host, the form that golden files have, and executing a graph on such images."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyhip.graph.executor import Executor, create_executor
from pyhip.graph.layout import dense_strides
from pyhip.graph.model import Graph, Node
from pyhip.graph.ops.pointwise import PointwiseAttributes, PointwiseMode
from pyhip.graph.tensor import INTEGER_TYPES, Tensor, data_type_of
from pyhip.runtime.array import to_device

Image = NDArray[np.uint8]
_converter = functools.cache(functools.partial(create_executor, "cpu"))


class Results(NamedTuple):
    images: dict[int, Image]
    seconds: float


def nbytes_of(tensor: Tensor) -> int:
    return len(tensor.extent) * tensor.element.itemsize


def _elements(tensor: Tensor, image: Image) -> NDArray[Any]:
    return np.ndarray(tensor.dims, tensor.element.dtype, image.data, tensor.origin, tensor.byte_strides)


def _convert(source: NDArray[Any], target: NDArray[Any]) -> None:
    """By the executors' own loads and stores. NumPy lacks some types, and ml_dtypes rounds twice."""
    tensors = tuple(
        Tensor(uid, "", data_type_of(array.dtype), tuple(step // array.itemsize for step in array.strides), array.shape)
        for uid, array in enumerate((source, target))
    )
    node = Node(attributes=PointwiseAttributes(PointwiseMode["IDENTITY"], in_0=0, out_0=1))
    _converter().execute(Graph(tensors=tensors, nodes=(node,)), {0: source, 1: target})


def image_of(tensor: Tensor, values: ArrayLike) -> Image:
    """`values`, which have the tensor's dims, rounded to its type and laid out by its strides. Gaps hold zeros."""
    values = np.asarray(values)
    rounded = np.empty(tensor.dims, tensor.element.dtype)
    _convert(values.astype(np.int64 if values.dtype.kind in "biu" else np.float64, copy=False), rounded)
    if tensor.strides == dense_strides(tensor.dims):
        return rounded.reshape(-1).view(np.uint8)
    image = np.zeros(nbytes_of(tensor), np.uint8)
    _elements(tensor, image)[...] = rounded
    return image


def values_of(tensor: Tensor, image: Image) -> NDArray[Any]:
    """The elements in logical order, as float64, or as int64 if they are integers."""
    values = np.empty(tensor.dims, np.int64 if tensor.data_type in INTEGER_TYPES else np.float64)
    _convert(_elements(tensor, image), values)
    return values


def execute(executor: Executor, graph: Graph, inputs: Mapping[int, Image]) -> Results:
    """The images of the outputs, and the time of the execution without the copies."""
    # The two executors start from different bytes, so an element that neither writes cannot pass for agreement.
    filler = 0xFF if executor.requires_device_memory else 0
    outputs = {tensor.uid: np.full(nbytes_of(tensor), filler, np.uint8) for tensor in graph.outputs}
    buffers: dict[int, Any] = {}
    uploaded = {}
    for uid, image in {**inputs, **outputs}.items():
        tensor = graph.schedule.tensors[uid]
        if executor.requires_device_memory and not tensor.is_host_scalar:
            uploaded[uid] = to_device(image, device=executor.device)
            buffers[uid] = uploaded[uid].restrided(
                tensor.origin, tensor.dims, tensor.byte_strides, tensor.element.dtype
            )
        else:
            buffers[uid] = _elements(tensor, image)
    start = time.perf_counter()
    executor.execute(graph, buffers)
    seconds = time.perf_counter() - start
    if executor.requires_device_memory:
        outputs = {uid: uploaded[uid].to_numpy() for uid in outputs}
    return Results(outputs, seconds)
