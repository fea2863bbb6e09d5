"""The element-wise formulas of hipkern/formulas.h, which is the one place that lists them."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from pyhip.graph.operands import Parts, operand
from pyhip.graph.view import View
from pyhip.runtime.native import SOURCES, built

_ENTRY = re.compile(r"^  (EXACT|REAL)\((\w+), (\d+), (\d+),", re.MULTILINE)
_MAX_SETTINGS = 3
_EXPRESSION_END = struct.Struct(f"{_MAX_SETTINGS}dI4x")


class Formula(NamedTuple):
    number: int
    mode: int
    """hipDNN's number for it as a pointwise mode, or 0."""
    operands: int
    is_exact: bool

    def applied_to(self, inputs: Sequence[View], settings: Sequence[float] = ()) -> Parts:
        """A `hipkern::Expression`."""
        assert len(inputs) == self.operands
        end = _EXPRESSION_END.pack(*settings, *[0.0] * (_MAX_SETTINGS - len(settings)), self.number)
        return (*(part for view in inputs for part in operand(view)), end)


FORMULAS = {
    name: Formula(number, int(mode), int(operands), kind == "EXACT")
    for number, (kind, name, mode, operands) in enumerate(
        _ENTRY.findall(built(SOURCES / "include" / "hipkern" / "formulas.h").read_text("utf-8"))
    )
}
