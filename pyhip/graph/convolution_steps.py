"""Writes convolution and its gradients as contractions. Nothing is unfolded or padded in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyhip.graph.contraction import Axis, Contraction, Image, contract
from pyhip.graph.mapping import map_into
from pyhip.graph.plan import Plan
from pyhip.graph.view import View
from pyhip.runtime.shapes import ceil_div


class Slide(NamedTuple):
    """Along one spatial axis, output o and tap r meet the input at o × stride + r × dilation − padding."""

    stride: int
    dilation: int
    padding: int


def forward(plan: Plan, x: View, w: View, y: View, slides: Sequence[Slide]) -> None:
    contract(plan, _forward(x, w, y, slides))


def weight_gradient(plan: Plan, x: View, dw: View, dy: View, slides: Sequence[Slide]) -> None:
    """It has the terms of the forward direction, but sums them for each weight."""
    terms = _forward(x, dw, dy, slides)
    axes = tuple(axis._replace(right=axis.out, out=axis.right) for axis in terms.axes)
    contract(plan, Contraction(dw, terms.left, dy, axes, terms.image, padded=x))


def data_gradient(plan: Plan, dx: View, w: View, dy: View, slides: Sequence[Slide]) -> None:
    """With a stride, an input meets only some taps. Inputs that meet the same ones are one contraction."""
    phases = [list(_phases(slide, dx.dims[axis], w.dims[axis])) for axis, slide in enumerate(slides, start=2)]
    reached = (sum(len(phase.first_taps) * len(phase.outputs) for phase in on_axis) for on_axis in phases)
    if tuple(reached) != dx.dims[2:]:
        map_into(plan, dx, "identity", plan.constant(0.0))
    for chosen in itertools.product(*phases):
        axes = [axis._replace(left=axis.out, out=axis.left) for axis in _channel_axes(dx, w, dy)]
        left, right, out, image = dy, w, dx, Image()
        for axis, (slide, phase) in enumerate(zip(slides, chosen, strict=True), start=2):
            output, tap = phase.outputs.start, phase.first_taps.start
            # From one of an input's taps to the next, the output goes back by `retreat`.
            tap_step, retreat = _coprime_steps(slide)
            met = range(output - (phase.taps - 1) * retreat, phase.outputs.stop)
            image, unit = image.with_axis(output, met, dy.dims[axis])
            in_dy, in_w, in_dx = dy.strides[axis], w.strides[axis], dx.strides[axis]
            axes += [
                Axis(len(phase.outputs), left=in_dy, out=slide.stride * in_dx, coordinates=unit),
                Axis(phase.taps, left=-retreat * in_dy, right=tap_step * in_w, coordinates=-retreat * unit),
                Axis(len(phase.first_taps), right=in_w, out=slide.dilation * in_dx),
            ]
            left, right = left.shifted(output * in_dy), right.shifted(tap * in_w)
            out = out.shifted((output * slide.stride + tap * slide.dilation - slide.padding) * in_dx)
        contract(plan, Contraction(out, left, right, tuple(axes), image, padded=dy))


def _channel_axes(x: View, w: View, y: View) -> list[Axis]:
    """Batch, group, filter and channel, as in the forward direction."""
    channels = w.dims[1]
    groups = x.dims[1] // channels
    filters = w.dims[0] // groups
    return [
        Axis(x.dims[0], left=x.strides[0], out=y.strides[0]),
        Axis(groups, left=channels * x.strides[1], right=filters * w.strides[0], out=filters * y.strides[1]),
        Axis(filters, right=w.strides[0], out=y.strides[1]),
        Axis(channels, left=x.strides[1], right=w.strides[1]),
    ]


def _forward(x: View, w: View, y: View, slides: Sequence[Slide]) -> Contraction:
    axes, corner, image = _channel_axes(x, w, y), x, Image()
    for axis, (stride, dilation, padding) in enumerate(slides, start=2):
        outputs, taps, in_x = y.dims[axis], w.dims[axis], x.strides[axis]
        met = range(-padding, (outputs - 1) * stride + (taps - 1) * dilation - padding + 1)
        image, unit = image.with_axis(-padding, met, x.dims[axis])
        axes += [
            Axis(outputs, left=stride * in_x, out=y.strides[axis], coordinates=stride * unit),
            Axis(taps, left=dilation * in_x, right=w.strides[axis], coordinates=dilation * unit),
        ]
        corner = corner.shifted(-padding * in_x)
    return Contraction(y, corner, w, tuple(axes), image, padded=x)


class _Phase(NamedTuple):
    """The inputs at which one of `first_taps` meets one of `outputs`. Each meets `taps` taps in all."""

    first_taps: range
    outputs: range
    taps: int


def _coprime_steps(slide: Slide) -> tuple[int, int]:
    common = math.gcd(slide.stride, slide.dilation)
    return slide.stride // common, slide.dilation // common


def _phases(slide: Slide, inputs: int, taps: int) -> Iterator[_Phase]:
    tap_step, _ = _coprime_steps(slide)

    def outputs_and_taps(first_tap: int) -> tuple[range, int]:
        start = slide.padding - first_tap * slide.dilation
        outputs = range(ceil_div(start, slide.stride), ceil_div(start + inputs, slide.stride))
        return outputs, ceil_div(taps - first_tap, tap_step)

    for (outputs, count), run in itertools.groupby(range(min(taps, tap_step)), outputs_and_taps):
        first_taps = list(run)
        if outputs:
            yield _Phase(range(first_taps[0], first_taps[-1] + 1), outputs, count)
