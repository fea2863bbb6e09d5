import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pyhip
from pyhip import hashing
from pyhip.runtime.builtins import built_code
from pyhip.runtime.compilers.build import compile_builtin, toolchain_for
from pyhip.runtime.compilers.source import Source
from pyhip.runtime.device import host_device
from pyhip.runtime.elements import COMPLEX_HALF
from pyhip.runtime.image import Image
from pyhip.runtime.native import SOURCES
from pyhip.runtime.span import Span
from pyhip.runtime.streaming import StreamingKernel
from tests.views import random_bits

WIDEST = "with_avx512"


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
@pytest.mark.parametrize(
    "name", ["attention", "compare", "contract_integers", "copy", "hash", "map", "normalise", "reduce", "window"]
)
def test_the_build_for_wide_vectors_calls_no_code_that_was_built_without_them(name, tmp_path):
    (path := tmp_path / name).write_bytes(built_code("cpu", name))
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", path], text=True)
    functions = [text for text in listing.split("\n\n") if WIDEST in text.partition("\n")[0]]
    callees = {callee for text in functions for callee in re.findall(r"(?:call|jmp) +\w+ <(_Z[^>+]+)", text)}
    assert any(re.search("vpmullq.*zmm" if name == "hash" else "zmm", text) for text in functions)
    assert [
        callee for callee in callees if not re.search("with_(avx512|avx2|sse2)|(Avx512|Avx2|Sse2)3run", callee)
    ] == []


def kernels_for_vectors_of(bits, path):
    source = Source.of(path, {"HIPKERN_MAX_VECTOR_BITS": bits})
    image = Image(host_device(), compile_builtin(toolchain_for(host_device()), source))
    return {name: pyhip.Kernel(image, code) for name, code in image.code.kernels.items()}


@pytest.mark.parametrize("bits", [128, 256])
def test_narrower_vectors_give_the_same_hash(monkeypatch, bits):
    rng, kernels = np.random.default_rng(0), kernels_for_vectors_of(bits, SOURCES / "hash.hip")
    types = ["u1", "u2", "u4", "u8", COMPLEX_HALF, "c8", "c16"]
    arrays = [random_bits(rng, (size,), dtype)[::step] for dtype in types for size in (4, 5, 4099) for step in (1, -3)]
    digests = list(map(pyhip.hash_buffer, arrays))
    monkeypatch.setattr(hashing, "_plan", hashing._plan.__wrapped__)
    monkeypatch.setattr(hashing, "streaming_kernel", lambda device, file, name: StreamingKernel(kernels[name]))
    assert list(map(pyhip.hash_buffer, arrays)) == digests


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_vectors_of_each_width_convert_16_bit_floats_as_single_numbers_are(bits):
    kernel = kernels_for_vectors_of(bits, Path(__file__).with_name("host_conversions.hip"))["convert"]
    # Each sign, exponent and first 11 bits of a mantissa near the types' ranges, which holds every tie, and the numbers
    # beside those: one step away in float64, and one that float32 would round onto the tie.
    exponents = np.uint64([0, 1, *range(1023 - 152, 1023 - 120), *range(1023 - 28, 1023 + 18), 1150, 1151, 2046, 2047])
    leads = ((exponents[:, None] << np.uint64(11)) + np.arange(2**11, dtype=np.uint64)).ravel() << np.uint64(41)
    offsets = np.int64([0, 1, -1, 2**27, -(2**27), 2**37, -(2**37)]).view(np.uint64)
    values = (np.concatenate([leads, leads | np.uint64(2**63)])[:, None] + offsets).ravel().view(np.float64)
    for is_half in (0, 1):
        codes, widened = np.zeros((2, values.size), np.uint16), np.zeros((2, values.size), np.uint64)
        kernel.launch(1, 1, *(Span.of_host(array).pointer for array in (values, codes, widened)), values.size, is_half)
        assert np.unique(codes[1]).size > 10_000
        assert np.array_equal(*codes)
        assert np.array_equal(*widened)
