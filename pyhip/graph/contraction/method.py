"""What the planner needs to know of a contraction kernel."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod

from pyhip.graph.contraction.problem import Axis, Contraction
from pyhip.graph.operands import Parts
from pyhip.runtime.builtins import builtin_kernel
from pyhip.runtime.device import Device
from pyhip.runtime.kernel import Kernel


@functools.cache
def _resident_blocks(kernel: Kernel) -> int:
    return kernel.resident_blocks(kernel.max_block_size)


class Method(ABC):
    """One kernel's way to compute one contraction, with `blocks` blocks for each split of the depth."""

    def __init__(self, device: Device, problem: Contraction, file: str, name: str, blocks: int) -> None:
        self.problem, self.kernel, self.blocks = problem, builtin_kernel(device, file, name), blocks
        self.resident_blocks = _resident_blocks(self.kernel)
        self.processors = device.hardware.multi_processor_count

    @abstractmethod
    def nanoseconds(self, blocks: int, terms: int) -> float:
        """An estimate, fitted to an H100, for that many blocks that each go through that many terms."""

    @abstractmethod
    def job(self, problem: Contraction, split_depth: int, split_stride: int) -> Parts:
        """The kernel's argument. `problem` may have another output than the one that the method was made for."""

    def too_wide(self) -> Axis | None:
        """An axis that has to be cut before the kernel can address the operands."""
        return None

    def better_parts(self) -> list[Contraction]:
        """Parts that the kernel does faster than the whole, if there are any."""
        return []
