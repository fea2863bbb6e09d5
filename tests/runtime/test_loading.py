import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pyhip
from pyhip.runtime.builtins import built_code, built_files
from pyhip.runtime.code import msgpack
from pyhip.runtime.code.code_object import read_code_object
from pyhip.runtime.compilers.build import compile_module, open_workspace, toolchain_for
from pyhip.runtime.compilers.gcc import Gcc
from pyhip.runtime.compilers.nvcc import Nvcc
from pyhip.runtime.compilers.object_file import ObjectFile
from pyhip.runtime.compilers.source import Source

SOURCE = Source.of('extern "C" __global__ void scale(float* x, float a, long long n) { x[n] *= a; }')


@pytest.fixture(scope="module")
def image(device):
    return compile_module(toolchain_for(device), SOURCE)


def test_a_code_object_loads_from_bytes_or_a_path(image, tmp_path):
    (tmp_path / "scale.co").write_bytes(image)
    array = pyhip.full(2, 3, "f4")
    for given in (image, tmp_path / "scale.co", str(tmp_path / "scale.co")):
        pyhip.load(given)["scale"].launch(1, 1, array, 2.0, 1)
    assert array.to_numpy().tolist() == [3, 24]


def test_an_object_without_signatures_is_checked_by_sizes(gpu):
    toolchain = toolchain_for(gpu)
    with open_workspace(toolchain, SOURCE) as workspace:
        workspace.write_unit("#include <hip/hip_runtime.h>\n" + SOURCE.text)
        scale = pyhip.load(toolchain.build(workspace))["scale"]
    array = pyhip.full(2, 3, "f4")
    scale.launch(1, 1, array, np.float32(2), np.int64(1))
    assert array.to_numpy().tolist() == [3, 6]
    for arguments, message in [
        ((array, 2.0, np.int64(1)), "Say which type is meant"),
        ((array, np.float32(2), 1), "Say which type is meant"),
        ((array, np.float64(2), np.int64(1)), "has 8 bytes, but the parameter has 4"),
        ((array, array, np.int64(1)), "value of 4 bytes"),
        ((np.zeros(2, "f4"), np.float32(2), np.int64(1)), "host array"),
        ((array, np.float32(2)), "takes 3 arguments"),
    ]:
        with pytest.raises(TypeError, match=message):
            scale.launch(1, 1, *arguments)


def test_a_truncated_code_object_raises(image):
    for length in (0, 3, 20, 64, len(image) // 2, len(image) - 1):
        with pytest.raises(pyhip.FormatError):
            pyhip.load(image[:length])


@pytest.mark.parametrize(("platform", "architecture"), [("cpu", "cpu"), ("amd", "gfx942"), ("nvidia", "sm_90")])
def test_reading_a_damaged_code_object_raises_nothing_foreign(platform, architecture):
    if not built_files(platform):
        pytest.skip(f"make built nothing for {platform}")
    data, rng = built_code(platform, "timer"), np.random.default_rng(0)
    assert "wait_at_gate" in read_code_object(data, platform, architecture).kernels
    for length in range(0, len(data) - 1, 997):
        with pytest.raises(pyhip.FormatError):
            read_code_object(data[:length], platform, architecture)
    refused = 0
    for _ in range(150):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(0, len(data), 40)] = rng.integers(0, 256, 40)
        try:
            read_code_object(damaged.tobytes(), platform, architecture)
        except pyhip.FormatError:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    "data", [b"__global__ void k() {}", b"CCOB" + bytes(99), Path(sys.executable).read_bytes()], ids=len
)
def test_a_foreign_file_raises(data):
    with pytest.raises(pyhip.FormatError):
        pyhip.load(data)


def test_a_code_object_of_another_platform_raises(device):
    others = [other for other in ("cpu", "amd", "nvidia") if other != device.platform and built_files(other)]
    if not others:
        pytest.skip("make built one platform only")
    for other in others:
        with pytest.raises(pyhip.WrongTargetError, match=f"device is {device.hardware.architecture.partition(':')[0]}"):
            pyhip.load(built_code(other, "timer"))


def test_a_cubin_of_another_architecture_raises(device):
    if device.platform != "nvidia":
        pytest.skip("needs an NVIDIA GPU")
    other = "sm_80" if device.hardware.architecture[3] != "8" else "sm_90"
    with pytest.raises(pyhip.WrongTargetError):
        pyhip.load(compile_module(Nvcc((other,)), SOURCE))


@pytest.mark.parametrize(
    ("encoded", "value"),
    [
        ("93 c0 c2 c3", [None, False, True]),
        ("94 7f ff d0 80 cd 0100", [127, -1, -128, 256]),
        ("cf ffffffffffffffff", 2**64 - 1),
        ("dc 0002 ca 3fc00000 cb c004000000000000", [1.5, -2.5]),
        ("de 0001 a1 6b d9 02 c3a9", {"k": "é"}),
        ("81 01 c5 0002 00ff", {1: b"\0\xff"}),
    ],
)
def test_metadata_may_use_each_form_of_messagepack_and_is_refused_when_cut_short(encoded, value):
    data = bytes.fromhex(encoded)
    assert msgpack.decode(io.BytesIO(data)) == value
    for length in range(len(data)):
        with pytest.raises(ValueError, match="cut short"):
            msgpack.decode(io.BytesIO(data[:length]))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(pyhip.Error, match="absent.co: No such file"):
        pyhip.load(tmp_path / "absent.co")


def test_built_in_kernels_are_compiled_where_make_built_none(run_python, tmp_path):
    script = f"""
        import pathlib, numpy, pyhip, pyhip.runtime.builtins
        pyhip.runtime.builtins.NATIVE = pathlib.Path({str(tmp_path)!r})
        print(pyhip.full(3, 7, "i2").to_numpy())
    """
    assert run_python(script).stdout == "[7 7 7]\n"


def test_an_object_file_with_more_sections_than_16_bits_count_is_read(tmp_path):
    """Each function of a source takes up to three."""
    text = "".join(f'.section .data.v{n},"aw"\n.globl v{n}\nv{n}: .quad v{n + 1}\n' for n in range(33_000))
    subprocess.run(
        [Gcc().compiler, "-c", "-x", "assembler", "-", "-o", tmp_path / "o"], input=text.encode(), check=True
    )
    code = ObjectFile((tmp_path / "o").read_bytes())
    assert {symbol.name for symbol in code.used_by([code.symbols["v32000"]])} == {f"v{n + 32_001}" for n in range(1000)}
