"""The hash against the bandwidth of a kernel that only reads, and on the host against a plain OpenMP loop."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import pyhip
from pyhip.runtime.compilers.build import compile_builtin, toolchain_for
from pyhip.runtime.compilers.source import Source
from pyhip.runtime.cuts import Memory
from pyhip.runtime.device import host_device
from pyhip.runtime.image import Image
from pyhip.runtime.native import SOURCES
from pyhip.runtime.streaming import StreamingKernel
from pyhip.runtime.walk import Space
from pyhip.timing.caching import pull_into_cache
from tools.benchmarks.harness import Table, on_gpu, peer, random_bits, wall_seconds

OPENMP_LOOP = """
#include <cstdint>
static uint64_t mix(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}
extern "C" void hash(const uint32_t* parts, int64_t n, uint64_t* sums) {
  uint64_t real = 0, imag = 0;
#pragma omp parallel for reduction(+ : real, imag)
  for (int64_t i = 0; i < n; ++i) {
    real += mix(parts[2 * i] ^ mix(i));
    imag += mix(parts[2 * i + 1] ^ mix(i));
  }
  sums[0] = real, sums[1] = imag;
}
"""


def on_device(table: Table) -> None:
    words = random_bits(2**30)
    cases = {"complex double": ("f8", 0.95), "complex single": ("f4", 0.7), "complex half": ("f2", 0.4)}
    jobs = {
        name: functools.partial(pyhip.hash_buffer, words.view(part).reshape(-1, 2), interleaved=True)
        for name, (part, _) in cases.items()
    }
    jobs["float32"] = functools.partial(pyhip.hash_buffer, words.view("f4"))
    jobs["float32, transposed"] = functools.partial(pyhip.hash_buffer, words.view("f4").reshape(2**14, -1).T)
    # The read waits for its end, as a hash must.
    seconds = wall_seconds(jobs | {"read": lambda: (pull_into_cache(words, None), pyhip.synchronize())}, calls=10)
    for name in jobs:
        rates = [words.nbytes / seconds[job] / 1e9 for job in (name, "read")]
        table.row(f"hash 1 GiB, {name}", "GB/s", rates[0], "reading it", rates[1], cases.get(name, (0, None))[1])

    small = words[:128].view("f4")
    jobs = {"ours": functools.partial(pyhip.hash_buffer, small)}
    if torch := peer("torch"):
        tensor = torch.ones(256, device="cuda")
        jobs["torch.hash_tensor"] = lambda: torch.hash_tensor(tensor).item()
    seconds = wall_seconds(jobs, calls=500)
    table.row("hash 1 KiB", "µs", seconds["ours"] * 1e6, "torch.hash_tensor", seconds.get("torch.hash_tensor", 0) * 1e6)


def hash_with_vectors_of(bits: int, values: np.ndarray) -> functools.partial:
    """The kernel that a processor with narrower vectors would run."""
    device = host_device()
    source = Source.of(SOURCES / "hash.hip", {"HIPKERN_MAX_VECTOR_BITS": bits})
    image = Image(device, compile_builtin(toolchain_for(device), source))
    kernel = StreamingKernel(pyhip.Kernel(image, image.code.kernels["hash_complex_4"]))
    ((blocks, walk),) = kernel.plan(Space.of(values.shape, (values.strides, (1,))), [Memory(8)], 8)
    return functools.partial(kernel.collect, blocks, 16, (values.ctypes.data, walk), None)


def on_host(table: Table) -> None:
    values = np.random.default_rng(0).random(2**26, np.float32).view(np.complex64)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loop.so")
        command = ["g++", "-O3", "-fopenmp", "-fPIC", "-shared", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=OPENMP_LOOP.encode(), check=True)
        sums = (ctypes.c_uint64 * 2)()
        arguments = ctypes.c_void_p(values.ctypes.data), ctypes.c_int64(values.size), sums
        loop = functools.partial(ctypes.CDLL(str(library)).hash, *arguments)
    loop()
    digest = pyhip.hash_buffer(values)
    assert (digest.real, digest.imag) == tuple(sums)

    has_avx512 = "avx512dq" in Path("/proc/cpuinfo").read_text()
    cases = {
        "AVX-512" if has_avx512 else "this processor": (lambda: pyhip.hash_buffer(values), 3 if has_avx512 else 1),
        "AVX2": (hash_with_vectors_of(256, values), 1),
        "any x86-64": (hash_with_vectors_of(128, values), 1),
    }
    # Not in turns: OpenMP's threads spin for a while after each loop, and would slow whatever came next.
    ours = {name: wall_seconds({"job": job}, calls=3)["job"] for name, (job, _) in cases.items()}
    theirs = wall_seconds({"job": loop}, calls=3)["job"]
    for name, (_, target) in cases.items():
        rates = values.nbytes / ours[name] / 1e9, values.nbytes / theirs / 1e9
        table.row(f"host hash 256 MiB complex64, {name}", "GB/s", rates[0], "OpenMP loop", rates[1], target)


def run(table: Table) -> None:
    if on_gpu():
        on_device(table)
    on_host(table)
