"""Packs the structs of hipkern/contraction.h."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from pyhip.graph.contraction.problem import Axis, Contraction, Image, count
from pyhip.graph.operands import Parts, operand

MAX_INDEX_AXES = 6


def place(problem: Contraction, step: Axis) -> bytes:
    left, right, out = problem.left.itemsize, problem.right.itemsize, problem.out.itemsize
    return struct.pack("4q", step.left * left, step.right * right, step.out * out, step.coordinates)


def index(problem: Contraction, axes: Sequence[Axis]) -> bytes:
    """`axes` start with the innermost."""
    padded = [*axes, *[Axis(1)] * (MAX_INDEX_AXES - len(axes))]
    packed = (struct.pack("Qd", axis.extent, 1 / axis.extent) + place(problem, axis) for axis in padded)
    return struct.pack("2Q", count(axes), len(axes)) + b"".join(packed)


def image(fields: Image) -> bytes:
    return struct.pack("3q", *fields)


def sums(problem: Contraction, depth: Sequence[Axis], split_depth: int = 0, split_stride: int = 0) -> Parts:
    """By default there is one split. `split_stride` counts elements."""
    splitting = split_depth or count(depth), split_stride * problem.out.itemsize, problem.skips_zeros
    rest = image(problem.image) + index(problem, depth) + struct.pack("QqQ", *splitting)
    return *operand(problem.left), *operand(problem.right), *operand(problem.out), rest
