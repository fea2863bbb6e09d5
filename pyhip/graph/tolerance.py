"""How far a correct result may lie from the exact one, given its type and its data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.graph.model import Graph
from pyhip.graph.tensor import ELEMENTS, DataType, Tensor
from pyhip.runtime.elements import ElementType


def tolerance(
    element: ElementType, magnitude: float, terms: int, accumulator: DataType, intermediate_epsilon: float = 0.0
) -> tuple[float, float]:
    """(rtol, atol) for a result that is stored as `element`, and summed from `terms` terms in `accumulator`.

    It may be one step of the coarsest type on its way off, plus the random walk of the sum's rounding errors.
    Terms cancel, so the same share of `magnitude` is allowed to each element, however small that element is.
    """
    if not element.mantissa_bits:  # Integers are exact, and one step of E8M0 would be a factor of two.
        return 0.0, 0.0
    share = max(element.epsilon, intermediate_epsilon) + (16 + 4 * math.sqrt(terms)) * ELEMENTS[accumulator].epsilon
    return share, share * magnitude + element.smallest


def magnitude_of(expected: NDArray[Any], terms: int) -> float:
    """The size of the numbers that cancel: about half the peak of a sum, and the median if nothing is summed."""
    sizes = np.abs(expected[np.isfinite(expected)])
    if not sizes.size:
        return 0.0
    if terms > 1:
        return magnitude_of_sums(sizes.max())
    return float(np.quantile(sizes, 0.5, method="lower", overwrite_input=True))


def magnitude_of_sums(peak: float) -> float:
    return abs(float(peak)) / 2


def tolerance_for_output(
    graph: Graph, output: Tensor, expected: NDArray[Any], accumulator: DataType
) -> tuple[float, float]:
    """The tolerance of one output, from the sums and the rounded intermediates on its way."""
    schedule = graph.schedule
    terms, coarsest, sources = 1, 0.0, {output.uid}
    for _, operation, _ in reversed(schedule.tasks):
        if sources.intersection(operation.outputs().values()):
            terms += operation.terms(schedule.tensors) - 1
            sources.update(operation.inputs().values())
    for uid in sources & schedule.writers.keys():
        # A step of an 8-bit type is so wide that allowing it would hide real faults.
        if (element := schedule.tensors[uid].element).is_float and element.itemsize > 1:
            coarsest = max(coarsest, element.epsilon)
    return tolerance(output.element, magnitude_of(expected, terms), terms, accumulator, coarsest)
