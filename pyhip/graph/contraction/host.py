"""Contraction on the host: plans launches of hipkern/contract_host.hip."""

from __future__ import annotations

import struct

from pyhip.graph.contraction import host_cuts, host_forms, structs
from pyhip.graph.contraction.partial_sums import through_partial_sums
from pyhip.graph.contraction.problem import Axis, Contraction, Role, inner_first
from pyhip.graph.layout import extent
from pyhip.graph.plan import Plan
from pyhip.runtime.builtins import builtin_kernel

MAX_VECTOR_BITS = 512  # Tests and benchmarks lower this, to run the code that older processors get.


def contract(plan: Plan, problem: Contraction) -> None:
    kernel = builtin_kernel(plan.device, "contract_host", "contract_host")
    chosen = min(host_forms.arrangements(problem), key=lambda arrangement: arrangement.cycles)
    cuts = host_cuts.cut(chosen, plan.device.hardware.multi_processor_count)
    readings = b"".join(_reading(problem, *fields) for fields in zip(chosen.roles, chosen.along_depth, strict=True))
    sizes = _adjacent_batches(problem, chosen.batch), cuts.lanes, cuts.columns, cuts.step_terms
    end = struct.pack("Q6I", *sizes, chosen.form, cuts.is_thin, MAX_VECTOR_BITS)
    groups = chosen.lanes, chosen.columns, chosen.batch
    kept = [axis for axes in groups for axis in axes]
    with through_partial_sums(plan, problem, cuts.splits, kept) as (partial, stride):
        # Partial sums give the same axes other strides, which grow in the order of `kept`.
        moved = iter(inner_first(partial.kept, "out") if cuts.splits > 1 else kept)
        indices = b"".join(structs.index(partial, [next(moved) for _ in axes]) for axes in groups)
        job = *structs.sums(partial, chosen.depth, cuts.split_depth, stride), indices + readings + end
        for tasks in cuts.launches:
            plan.launch(kernel, cuts.blocks, job, tasks.start, tasks.stop)


def _reading(problem: Contraction, role: Role, along_depth: bool) -> bytes:
    """A `hipkern::host::Reading`."""
    origin, tensor = problem.origin(role), problem.reached(role)
    elements, shift = extent(tensor.dims, tensor.strides), tensor.offset - origin.offset
    first, end = ((bound + shift) * origin.itemsize for bound in (elements.start, elements.stop))
    return struct.pack("2q2I", first, end, role == "left", along_depth)


def _adjacent_batches(problem: Contraction, batch: list[Axis]) -> int:
    """The groups of a convolution share cache lines if its channels come last."""
    inner = batch[0] if batch else Axis(1)
    is_interleaved = any(abs(axis.left) > abs(inner.left) for axis in problem.axes if axis not in batch)
    is_near = abs(inner.left) * problem.left.itemsize <= host_forms.CACHE_LINE_BYTES
    return inner.extent if is_interleaved and is_near else 1
