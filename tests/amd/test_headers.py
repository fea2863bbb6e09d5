"""The compiler compares each call, struct and constant that pyhip repeats with the header that defines it."""

import ctypes
import importlib.util
import re
import struct
import subprocess
from pathlib import Path

import pytest

from pyhip.errors import PlatformError
from pyhip.runtime.compilers.nvcc import Nvcc
from pyhip.runtime.interop import dlpack
from pyhip.runtime.native import SOURCES
from pyhip.runtime.packing import Packing
from pyhip.runtime.platforms import calls, cuda, hip

# Our name: (HIP's, CUDA's).
SHARED_CONSTANTS = {
    "OUT_OF_MEMORY": ("hipErrorOutOfMemory", "CUDA_ERROR_OUT_OF_MEMORY"),
    "NO_DEVICE": ("hipErrorNoDevice", "CUDA_ERROR_NO_DEVICE"),
    "NO_BINARY_FOR_DEVICE": ("hipErrorNoBinaryForGpu", "CUDA_ERROR_NO_BINARY_FOR_GPU"),
    "NOT_FOUND": ("hipErrorNotFound", "CUDA_ERROR_NOT_FOUND"),
    "NOT_READY": ("hipErrorNotReady", "CUDA_ERROR_NOT_READY"),
    "EVENT_WITHOUT_TIME": ("hipEventDisableTiming", "CU_EVENT_DISABLE_TIMING"),
    "PINNED_PORTABLE_AND_MAPPED": (
        "hipHostMallocPortable | hipHostMallocMapped",
        "CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP",
    ),
    "FUNCTION_MAX_BLOCK_SIZE": ("HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK", "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK"),
    "FUNCTION_SHARED_BYTES": ("HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES", "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES"),
    "FUNCTION_LOCAL_BYTES": ("HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES", "CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES"),
    "FUNCTION_REGISTERS": ("HIP_FUNC_ATTRIBUTE_NUM_REGS", "CU_FUNC_ATTRIBUTE_NUM_REGS"),
}

# `passes<Ours, Theirs>` says whether a value that ctypes passes as the one arrives intact as the other.
PRELUDE = """
    #include <cstddef>
    #include <type_traits>
    using namespace std;
    template <class Ours, class Theirs> constexpr bool passes() {
      using Pointee = remove_cv_t<remove_pointer_t<Theirs>>;
      if constexpr (is_same_v<Ours, void*>) return is_pointer_v<Theirs> || is_same_v<Theirs, unsigned long long>;
      else if constexpr (is_same_v<Ours, char*>) return is_pointer_v<Theirs>;
      else if constexpr (is_pointer_v<Ours>) return is_pointer_v<Theirs> && passes<remove_pointer_t<Ours>, Pointee>();
      else if constexpr (is_enum_v<Theirs>) return is_same_v<Ours, int> && sizeof(Theirs) == sizeof(int);
      else return sizeof(Ours) == sizeof(Theirs) && is_integral_v<Ours> == is_integral_v<Theirs> &&
                  is_signed_v<Ours> == is_signed_v<Theirs>;
    }
    template <class... Ours, class Result, class... Theirs> constexpr bool takes(Result (*)(Theirs...)) {
      return (passes<Ours, Theirs>() && ...);
    }
    template <class Result, class... Theirs> constexpr bool gives_status(Result (*)(Theirs...)) {
      return passes<int, Result>();
    }
"""
C_TYPES = {"P": "void*", "z": "char*", "i": "int", "I": "unsigned", "L": "size_t", "Q": "size_t", "f": "float"}


def c_type(ctype):
    return C_TYPES[ctype._type_] if isinstance(ctype._type_, str) else c_type(ctype._type_) + "*"


def call_claims(table):
    return [f"takes<{', '.join(map(c_type, argtypes))}>({symbol})" for symbol, argtypes in table.items()]


def shared_claims(column):
    table = {row[column]: row[2] for row in calls.CALLS.values()}
    constants = {name: value for name, value in vars(calls).items() if name.isupper() and isinstance(value, int)}
    claims = [f"({SHARED_CONSTANTS[name][column]}) == {value}" for name, value in constants.items()]
    return claims + call_claims(table) + [f"gives_status({symbol})" for symbol in table]


def layout_claims(name, size, offsets):
    return [f"sizeof({name}) == {size}", *(f"offsetof({name}, {field}) == {at}" for field, at in offsets.items())]


def prove(claims, header, folder, *defines):
    text = f"#include <{header}>\n{PRELUDE}" + "".join(f"static_assert({claim});\n" for claim in claims)
    command = ["g++", "-std=c++17", "-w", f"-I{folder}", *(f"-D{name}" for name in defines), "-fsyntax-only"]
    finished = subprocess.run([*command, "-x", "c++", "-"], input=text, capture_output=True, text=True)
    lines = text.splitlines()
    refuted = [lines[int(number) - 1] for number in re.findall(r"^<stdin>:(\d+):\d+: error", finished.stderr, re.M)]
    assert finished.returncode == 0, refuted or finished.stderr


def prove_of_hip(claims, folder):
    prove(claims, "hip/hip_runtime_api.h", folder, "__HIP_PLATFORM_AMD__", "__HIP_DISABLE_CPP_FUNCTIONS__")


@pytest.mark.parametrize(("module", "table"), [(hip, calls.HIP_CALLS), (cuda, calls.CUDA_CALLS)], ids=["hip", "cuda"])
def test_the_tables_hold_every_call_that_a_driver_makes(module, table):
    assert set(re.findall(r'"((?:hip|cu)[A-Z]\w+)"', Path(module.__file__).read_text())) == set(table)


@pytest.mark.parametrize(
    ("headers", "symbol"), [("hip5_headers", "hipGetDeviceProperties"), ("hip7_headers", "hipGetDevicePropertiesR0600")]
)
def test_calls_layouts_and_constants_agree_with_hip_s_headers(request, headers, symbol):
    offsets = hip.PROPERTIES_LAYOUTS[symbol]._asdict()
    own = {name: row for name, row in calls.HIP_CALLS.items() if name == symbol or name not in hip.PROPERTIES_LAYOUTS}
    claims = shared_claims(0) + call_claims(own) + layout_claims("hipDeviceProp_t", offsets.pop("sizeof"), offsets)
    prove_of_hip(claims, request.getfixturevalue(headers))


def test_the_cpu_library_s_statuses_and_flags_are_hip_s(hip7_headers):
    text = "".join(path.read_text() for path in (SOURCES / "cpu").glob("api*"))
    statuses, flags = re.findall(r"X\((hip\w+), (\d+),", text), re.findall(r"\b(hip[A-Z]\w+) = (0x\w+)", text)
    assert statuses
    assert flags
    known = [*statuses, *flags, ("hipEventDisableSystemFence", hip.EVENT_WITHOUT_FENCE)]
    prove_of_hip([f"{name} == {value}" for name, value in known], hip7_headers)


def test_a_wrong_claim_is_named(hip5_headers):
    with pytest.raises(AssertionError, match=r"takes<void\*\*, unsigned>\(hipMalloc\)"):
        prove_of_hip(call_claims({"hipMalloc": (ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint)}), hip5_headers)


@pytest.fixture
def cuda_headers():
    try:
        beside_nvcc = Nvcc().compiler.resolve().parent.parent / "include"
    except PlatformError:
        pytest.skip("needs the CUDA toolkit")
    for folder in (beside_nvcc, Path("/usr/local/cuda/include")):
        if (folder / "cuda.h").exists():
            return folder
    pytest.skip("needs cuda.h")


def test_calls_layouts_and_constants_agree_with_cuda_s_header(cuda_headers):
    constants = {f"CU_DEVICE_ATTRIBUTE_{attribute.name}": attribute for attribute in cuda.Attribute}
    for what in ("BLOCK", "GRID"):
        first = cuda.Attribute[f"MAX_{what}_DIM_X"]
        constants |= {f"CU_DEVICE_ATTRIBUTE_MAX_{what}_DIM_{axis}": first + n for n, axis in enumerate("XYZ")}
    for name in ("INVALID_VALUE", "INVALID_CONTEXT", "INVALID_HANDLE"):
        constants[f"CUDA_ERROR_{name}"] = getattr(cuda, f"_{name}")
    constants["CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"] = cuda._FUNCTION_MAX_DYNAMIC_SHARED_BYTES

    fields = ["gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ", "sharedMemBytes", "hStream"]
    configuration = Packing(()).struct.pack(*range(1, len(fields) + 1))
    offsets = {field: configuration.index(n) for n, field in enumerate(fields, 1)}
    claims = [f"{name} == {int(value)}" for name, value in constants.items()]
    claims += layout_claims("CUlaunchConfig", len(configuration), offsets)
    claims += layout_claims("CUDA_KERNEL_NODE_PARAMS_v1", struct.calcsize(cuda._KERNEL_NODE), {"func": 0})
    claims += ["takes<void**, void*, void**, size_t, CUDA_KERNEL_NODE_PARAMS_v1*>(cuGraphAddKernelNode)"]
    # With this macro the header declares each symbol as it is exported, and renames none to its newest version.
    prove(
        claims + shared_claims(1) + call_claims(calls.CUDA_CALLS), "cuda.h", cuda_headers, "__CUDA_API_VERSION_INTERNAL"
    )


def test_layouts_and_codes_agree_with_dlpack_s_header():
    spec = importlib.util.find_spec("torch")
    header = Path(spec.origin).parent / "include/ATen/dlpack.h" if spec else None
    if not header or not header.exists() or "kDLFloat8" not in header.read_text():
        pytest.skip("needs a PyTorch that carries DLPack 1.1's header")
    their_names = {"device_type": "device.device_type", "device_id": "device.device_id", "tensor": "dl_tensor"}
    their_names |= {"major": "version.major", "minor": "version.minor", "manager": "manager_ctx"}
    their_names |= {f"type_{part}": f"dtype.{part}" for part in ("code", "bits", "lanes")}
    claims = ["offsetof(DLManagedTensor, dl_tensor) == 0"]
    for name, ours in {"DLTensor": dlpack.Tensor, "DLManagedTensorVersioned": dlpack._Versioned}.items():
        offsets = {their_names.get(field, field): getattr(ours, field).offset for field, _ in ours._fields_}
        claims += layout_claims(name, ctypes.sizeof(ours), offsets)

    constants = {
        "DLPACK_MAJOR_VERSION": dlpack.VERSION[0],
        "DLPACK_FLAG_BITMASK_READ_ONLY": dlpack.READ_ONLY_FLAG,
        "DLPACK_FLAG_BITMASK_IS_COPIED": dlpack.COPIED_FLAG,
        "kDLCPU": hip.CpuDriver.dlpack_device_type,
        "kDLCUDA": cuda.CudaDriver.dlpack_device_type,
        "kDLROCM": hip.HipDriver.dlpack_device_type,
        "kDLCUDAHost": dlpack.CUDA_HOST,
        "kDLROCMHost": dlpack.ROCM_HOST,
        "kDLCUDAManaged": dlpack.CUDA_MANAGED,
    }
    claims += [f"{name} == {value}" for name, value in constants.items()]
    for (code, _), name in dlpack._TYPE_NAMES.items():
        family = name if "_" in name else name.rstrip("0123456789")
        claims.append(f"kDL{'UInt' if family == 'uint' else family.capitalize()} == {code}")
    prove(claims, header.name, header.parent)
