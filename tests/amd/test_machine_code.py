"""What the built-in kernels' speed on AMD rests on, read from their machine code, since no AMD GPU times them."""

import re
import subprocess

import pytest

from pyhip.runtime.code.code_object import amd_metadata
from pyhip.runtime.code.containers import bundle_entries
from pyhip.runtime.code.elf import Elf

# The files whose kernels all stream through memory.
STREAMING_FILES = ("copy", "hash", "compare", "map", "reduce", "normalise")
WIDE_LOAD, WIDE_STORE = (rf"global_{access}_(dwordx4|b128)" for access in ("load", "store"))


def kernels_of(image):
    return amd_metadata(Elf(image))["amdhsa.kernels"]


@pytest.fixture
def disassemble(bundles, llvm_tool):
    """The instructions of each kernel of a file, for one target."""

    def listings(file, target):
        image = bundle_entries(bundles[file])[target]
        command = [llvm_tool("llvm-objdump"), "--disassemble", "-"]
        text = subprocess.run(command, input=image, capture_output=True, check=True).stdout.decode()
        parts = re.split(r"\n\w+ <(.+)>:\n", text)
        by_symbol = dict(zip(parts[1::2], parts[2::2], strict=True))
        kernels = kernels_of(image)
        assert kernels
        return {kernel[".name"]: by_symbol[kernel[".name"]] for kernel in kernels}

    return listings


def test_no_kernel_spills_vector_registers_or_uses_scratch_memory(bundles):
    costs = {
        (file, kernel[".name"], target, cost): kernel[cost]
        for file, bundle in bundles.items()
        for target, image in bundle_entries(bundle).items()
        for kernel in kernels_of(image)
        for cost in (".private_segment_fixed_size", ".vgpr_spill_count")
    }
    assert costs
    assert {where: amount for where, amount in costs.items() if amount} == {}


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])  # One of each family, since disassembling is slow.
@pytest.mark.parametrize("file", STREAMING_FILES)
def test_a_streaming_kernel_moves_128_bits_at_once(disassemble, file, target):
    def is_wide(name, text):
        return re.search(WIDE_STORE if name.startswith("fill") else WIDE_LOAD, text)

    assert [name for name, text in disassemble(file, target).items() if not is_wide(name, text)] == []


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950"])
def test_the_tiled_contraction_uses_the_matrix_unit_of_cdna(disassemble, target):
    assert [name for name, text in disassemble("contract_tiled", target).items() if "v_mfma_f64" not in text] == []
