"""What batchnorm, layernorm and RMSNorm share. They differ in the axes, and in whether a mean is taken off."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

from pyhip.flatbuffer import Enumeration
from pyhip.graph.layout import Dims
from pyhip.graph.mapping import map_into
from pyhip.graph.normalising import normalise_groups, suits_one_launch, sum_over_groups
from pyhip.graph.operation import Operation, Tensors, reads, require_dims, require_dims_but_for_ones
from pyhip.graph.plan import Plan
from pyhip.graph.reducing import Fold, reduce_into
from pyhip.graph.view import View

_ROLES_LIKE_X = ("x", "y", "dx", "dy")
_PARAMETER_ROLES = ("scale", "bias", "dscale", "dbias")
_SYNONYMS = {"inv_rms": "inv_variance"}
_EPSILON_WHERE_NO_FIELD_GIVES_IT = 1e-5


class NormFwdPhase(IntEnum):
    """It changes no result: statistics are written whenever the node has tensors for them."""

    NOT_SET = 0
    INFERENCE = 1
    TRAINING = 2


PHASE = Enumeration(NormFwdPhase)


def reads_epsilon(*, optional: bool = False) -> Any:
    return reads(optional=optional, scalar=True, between=(1e-5, 1e-3))


class Axes(NamedTuple):
    """The dims of x, with 1 on the axes that statistics are taken over, or that parameters repeat along."""

    statistic: Dims
    parameter: Dims


def trailing_axes(dims: Dims, count: int) -> Axes:
    return Axes(dims[:-count] + (1,) * count, (1,) * (len(dims) - count) + dims[-count:])


class Normalisation(Operation):
    """y = scale·(x − mean)·inv_variance + bias, where `inv_variance` is 1 / √(variance + ε); or its gradient.

    Which statistics are read, computed and written follows from the roles that a node has.
    """

    x: int
    is_centred: ClassVar[bool] = True

    def axes(self, tensors: Tensors) -> Axes:
        raise NotImplementedError

    def _dims_by_role(self, tensors: Tensors) -> dict[str, Dims]:
        axes = self.axes(tensors)
        special = {
            **dict.fromkeys(_ROLES_LIKE_X, tensors[self.x].dims),
            **dict.fromkeys(_PARAMETER_ROLES, axes.parameter),
            **dict.fromkeys(("epsilon", "momentum"), (1,)),
        }
        return {role: special.get(role, axes.statistic) for role in (*self.inputs(), *self.outputs())}

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        dims = self._dims_by_role(tensors)
        for role, uid in self.inputs().items():
            check = require_dims if role in _ROLES_LIKE_X else require_dims_but_for_ones
            check(role, tensors[uid], dims[role])
        return dims

    def terms(self, tensors: Tensors) -> int:
        axes = self.axes(tensors)
        results = min(map(math.prod, axes)) if "dscale" in self.outputs() else math.prod(axes.statistic)
        return tensors[self.x].size // results

    def plan(self, plan: Plan) -> None:
        dims = self._dims_by_role(plan.tensors)
        given, wanted = (
            {_SYNONYMS.get(role, role): plan.view(uid).with_ones(dims[role]) for role, uid in uids.items()}
            for uids in (self.inputs(), self.outputs())
        )
        axes, views = self.axes(plan.tensors), {"bias": plan.constant(0.0), **given, **wanted}
        if axes.statistic != axes.parameter and suits_one_launch(plan, views, axes.statistic):
            self._plan_by_groups(plan, views, has_statistics="inv_variance" in given)
        elif "y" in wanted:
            self._plan_forward(plan, {**given, **self._statistics(plan, given)}, wanted)
        else:
            self._plan_backward(plan, {**given, **self._statistics(plan, given)}, wanted)

    def _plan_by_groups(self, plan: Plan, views: dict[str, View], has_statistics: bool) -> None:
        dims, is_backward = self.axes(plan.tensors).statistic, "dx" in views
        if is_backward and not has_statistics:
            views |= {role: plan.scratch(dims, order=views["x"].order) for role in ("mean", "inv_variance")}
        normalise_groups(plan, views, dims, None if has_statistics else views["epsilon"], self.is_centred)
        if is_backward:
            sum_over_groups(plan, views, dims)

    def _statistics(self, plan: Plan, given: dict[str, View]) -> dict[str, View]:
        """The mean and the inverse deviation, and the variance if they need it. What is not given is computed."""
        x, dims = given["x"], self.axes(plan.tensors).statistic
        mean = given.get("mean") if self.is_centred else plan.constant(0.0)
        if mean is None:
            mean = plan.scratch(dims, order=x.order)
            reduce_into(plan, mean, Fold.ADD, "identity", x, mean=True)
        if inverse := given.get("inv_variance"):
            return {"mean": mean, "inv_variance": inverse}
        variance = given.get("variance")
        if variance is None:
            # A second pass over x. The shortcut mean(x²) − mean² cancels when the mean is large.
            variance = plan.scratch(dims, order=x.order)
            term, operands = ("squared_difference", (x, mean)) if self.is_centred else ("square", (x,))
            reduce_into(plan, variance, Fold.ADD, term, *operands, mean=True)
        inverse = plan.scratch(dims, order=x.order)
        epsilon = given.get("epsilon") or plan.constant(_EPSILON_WHERE_NO_FIELD_GIVES_IT)
        map_into(plan, inverse, "inverse_deviation", variance, epsilon)
        return {"mean": mean, "variance": variance, "inv_variance": inverse}

    def _plan_forward(self, plan: Plan, known: dict[str, View], wanted: dict[str, View]) -> None:
        mean, inverse = known["mean"], known["inv_variance"]
        bias = known.get("bias") or plan.constant(0.0)
        map_into(plan, wanted["y"], "normalise", known["x"], mean, inverse, known["scale"], bias)
        for role, statistic in (("mean", mean), ("inv_variance", inverse)):
            if role in wanted:
                map_into(plan, wanted[role], "identity", statistic)

    def _plan_backward(self, plan: Plan, known: dict[str, View], wanted: dict[str, View]) -> None:
        """With g = dy·scale and x̂ = (x − mean)·inv_variance: dx = inv_variance·(g − mean(g) − x̂·mean(g·x̂))."""
        dy, scale, x, axes = known["dy"], known["scale"], known["x"], self.axes(plan.tensors)
        x_hat = (x, known["mean"], known["inv_variance"])
        has_constant_scale = self.is_centred and axes.statistic == axes.parameter
        sums = wanted
        if has_constant_scale:  # The sums are then needed again, before they are rounded.
            sums = {role: plan.scratch(axes.parameter, order=x.order) for role in ("dscale", "dbias")}
        reduce_into(plan, sums["dscale"], Fold.ADD, "times_standardised", dy, plan.constant(1.0), *x_hat)
        if "dbias" in sums:
            reduce_into(plan, sums["dbias"], Fold.ADD, "identity", dy)

        mean_g = plan.scratch(axes.statistic, order=x.order) if self.is_centred else plan.constant(0.0)
        mean_g_x_hat = plan.scratch(axes.statistic, order=x.order)
        if has_constant_scale:
            # The scale is constant over each mean, so the sums above spare two more passes over x.
            for mean, role in ((mean_g, "dbias"), (mean_g_x_hat, "dscale")):
                map_into(plan, wanted[role], "identity", sums[role])
                map_into(plan, mean, "scaled_product", sums[role], scale, settings=[mean.size / x.size])
        else:
            reduce_into(plan, mean_g_x_hat, Fold.ADD, "times_standardised", dy, scale, *x_hat, mean=True)
            if self.is_centred:
                reduce_into(plan, mean_g, Fold.ADD, "mul", dy, scale, mean=True)
        map_into(plan, wanted["dx"], "normalise_bwd", dy, scale, *x_hat, mean_g, mean_g_x_hat)
