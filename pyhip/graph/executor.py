"""Executes graphs. The "cpu" and "gpu" executors are this one class, on the host and on a device."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Mapping
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from pyhip.errors import ArgumentTypeError, ArgumentValueError
from pyhip.graph.buffers import checked_spans, fingerprint
from pyhip.graph.mapping import map_into
from pyhip.graph.model import Graph
from pyhip.graph.plan import Plan
from pyhip.graph.record import naming
from pyhip.graph.tensor import Float8Value, Float32Value, Tensor
from pyhip.graph.validation import Schedule
from pyhip.runtime.array import to_device
from pyhip.runtime.device import Device, DeviceLike, device as find_device, host_device
from pyhip.runtime.stream import Stream, on_stream, resolve_stream

_CACHED_PLANS = 128
_parsed = functools.lru_cache(maxsize=_CACHED_PLANS)(Graph.from_bytes)


class _Call(NamedTuple):
    graph: Graph
    fingerprint: object
    plan: Plan
    addresses: dict[int, int]


class Executor:
    """Arithmetic is float64, rounded once to each tensor's type. Any thread may use it."""

    def __init__(self, device: Device, requires_device_memory: bool) -> None:
        self.device, self.requires_device_memory = device, requires_device_memory
        self._plans: OrderedDict[bytes, Plan] = OrderedDict()
        self._planning = Lock()
        self._last_calls: dict[int, _Call] = {}  # By the graph's id, which the entry keeps from being reused.

    def execute(self, graph: Graph | bytes, buffers: Mapping[int, Any], *, stream: Stream | None = None) -> None:
        """Write the graph's outputs into their buffers, and return when they are complete.

        `buffers` maps uids to arrays or addresses. An array has its tensor's type, and either its dims and strides or
        the shape of its memory: flat, or with the axes in memory order. Nothing is written unless all checks pass.
        """
        if isinstance(graph, (bytes, bytearray, memoryview)):
            graph = _parsed(bytes(graph))
        if not isinstance(graph, Graph):
            raise ArgumentTypeError(f"execute takes a Graph or its bytes, not {type(graph).__name__}; see Graph.load")
        # A repeated call needs no new checks. They would take longer than a small graph does.
        last, (identity, _held) = self._last_calls.get(id(graph)), fingerprint(buffers)
        if last and identity == last.fingerprint and stream is None:
            last.plan.run(last.addresses)
            return
        spans = checked_spans(graph.schedule, buffers, self.device, self.requires_device_memory)

        def run() -> None:
            for uid, span in spans.items():
                if graph.schedule.tensors[uid].is_host_scalar:
                    spans[uid] = to_device(span, device=self.device)
            plan, addresses = self.plan(graph), {uid: span.ptr for uid, span in spans.items()}
            # An array may export a new copy each time. Then `addresses` end with this call, and `identity` changes.
            is_steady = identity and identity == fingerprint(buffers)[0]
            if is_steady and not any(tensor.is_host_scalar for tensor in graph.inputs):
                if len(self._last_calls) >= _CACHED_PLANS:
                    self._last_calls.clear()
                self._last_calls[id(graph)] = _Call(graph, identity, plan, addresses)
            plan.run(addresses)

        on_stream(self.device, resolve_stream(self.device, stream), run)

    def plan(self, graph: Graph) -> Plan:
        """The graph's plan, from the cache if it is there. Its `arena_bytes` is the memory that an execution adds."""
        key = graph.to_bytes()
        with self._planning:
            if key not in self._plans:
                self._plans[key] = _make_plan(graph.schedule, self.device, on_host=not self.requires_device_memory)
                if len(self._plans) > _CACHED_PLANS:
                    self._plans.popitem(last=False)
            self._plans.move_to_end(key)
            return self._plans[key]

    def __repr__(self) -> str:
        return f"<Executor of {'device' if self.requires_device_memory else 'host'} memory on {self.device}>"


def create_executor(kind: str, *, device: DeviceLike = None) -> Executor:
    """The "cpu" executor takes host memory. The "gpu" executor takes memory of `device`, by default the current one."""
    if kind == "gpu":
        return Executor(find_device(device), requires_device_memory=True)
    if kind != "cpu":
        raise ArgumentValueError(f'an executor is "cpu" or "gpu", not {kind!r}')
    if device is not None:
        raise ArgumentValueError('the "cpu" executor runs on the host, and takes no device')
    return Executor(host_device(), requires_device_memory=False)


def _make_plan(schedule: Schedule, device: Device, on_host: bool) -> Plan:
    plan = Plan(device, schedule.tensors, on_host)
    live: set[int] = set()
    for position, task in enumerate(schedule.tasks):
        plan.task = task
        used = [*task.operation.inputs().values(), *task.operation.outputs().values()]
        for uid in used:
            if uid not in live:
                live.add(uid)
                _declare(plan, schedule.tensors[uid])
        with naming(task.label):
            task.operation.plan(plan)
        plan.written.update(task.operation.outputs().values())
        live.difference_update(uid for uid in used if schedule.last_uses[uid] == position)
        plan.release_all_but(live)
    plan.finish()
    return plan


def _declare(plan: Plan, tensor: Tensor) -> None:
    if tensor.value is None:
        plan.declare(tensor.uid)
        return
    dtype, number = tensor.element.dtype, tensor.value.value
    if isinstance(tensor.value, Float8Value):
        view = plan.constant(np.array([number], np.uint8).view(dtype))
    elif isinstance(tensor.value, Float32Value) and dtype.itemsize < 4:
        # A 16-bit value is stored as a float32, and the kernels know how to round it.
        view = plan.constant(np.zeros(1, dtype))
        map_into(plan, view, "identity", plan.constant(number))
    else:
        view = plan.constant(np.array([number], dtype))
    plan.declare(tensor.uid, view.with_ones(tensor.dims))
