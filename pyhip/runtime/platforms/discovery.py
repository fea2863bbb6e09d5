"""Finds each platform's library, and chooses the platform."""

import ctypes
import importlib.util
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyhip.errors import DriverError, Error, PlatformError
from pyhip.runtime.native import CPU_RUNTIME, built
from pyhip.runtime.platforms.caches import KFD_NODES, read_kfd_properties
from pyhip.runtime.platforms.cuda import CudaDriver
from pyhip.runtime.platforms.driver import Driver
from pyhip.runtime.platforms.hip import CpuDriver, HipDriver
from pyhip.runtime.platforms.rocm import rocm_roots

_DRIVERS: dict[str, type[Driver]] = {"amd": HipDriver, "nvidia": CudaDriver, "cpu": CpuDriver}
_HIP_SONAMES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so")
_VISIBILITY_VARIABLES = {
    "amd": ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
}
_HIDES_ALL = ("", "-1", "NoDevFiles")  # The last is Slurm's, for a job without GPUs.


class Probe(NamedTuple):
    """What trying a platform gave. `problem` is empty if it has a device."""

    driver: Driver | None
    problem: str


_probes: dict[str, Probe] = {}
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _mapped(prefix: str) -> list[str]:
    """The paths of the libraries in this process whose file names start with `prefix`."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return list(dict.fromkeys(line.split(maxsplit=5)[5] for line in lines if f"/{prefix}" in line))


def _hip_candidates() -> Iterator[str]:
    # Two copies in one process are two runtimes that cannot share a stream. So take the one that is loaded, or else
    # the one that PyTorch would load later.
    yield from _mapped("libamdhip64.so")
    specs = filter(None, map(importlib.util.find_spec, ("torch", "_rocm_sdk_core")))
    packages = [Path(folder) for spec in specs for folder in spec.submodule_search_locations or ()]
    for root in (*packages, *rocm_roots()):
        yield from (str(root / "lib" / soname) for soname in _HIP_SONAMES if (root / "lib" / soname).exists())
    yield from _HIP_SONAMES


def _explicit_library() -> tuple[str, str] | None:
    """The platform and path of the library that PYHIP_LIBRARY names."""
    if not (path := os.environ.get("PYHIP_LIBRARY")):
        return None
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise PlatformError(f"PYHIP_LIBRARY cannot be loaded: {error}. Correct it or unset it.") from None
    for platform, symbol in (("cpu", "hipkern_barrier"), ("amd", "hipInit"), ("nvidia", "cuInit")):
        if hasattr(library, symbol):
            return platform, path
    raise PlatformError(
        f"PYHIP_LIBRARY names {path}, which is neither libamdhip64 nor libcuda. Correct it or unset it."
    )


def _load(platform: str) -> Driver:
    explicit = _explicit_library()
    if explicit and explicit[0] == platform:
        candidates = [explicit[1]]
    elif platform == "cpu":
        candidates = [str(built(CPU_RUNTIME))]
    else:
        candidates = list(_hip_candidates()) if platform == "amd" else ["libcuda.so.1"]
    failures = []
    for candidate in candidates:
        try:
            library = ctypes.CDLL(candidate)
        except OSError as error:
            failures.append(str(error))
            continue
        paths = [candidate] if "/" in candidate else _mapped(candidate.partition(".so")[0] + ".so")
        return _DRIVERS[platform](library, paths[0] if paths else candidate)
    # A library that exists and fails to load says more than the ones that are absent.
    telling = [
        text for name, text in zip(candidates, failures, strict=True) if not text.startswith(f"{name}: cannot open")
    ]
    raise PlatformError(telling[0] if telling else f"{candidates[-1]} was not found")


def probe(platform: str) -> Probe:
    """Loads and starts a platform's runtime. Once it has started, or is found missing, that is remembered."""
    with _lock:
        if platform not in _probes:
            try:
                driver = _load(platform)
                _probes[platform] = Probe(driver, "" if driver.device_count else f"{driver.path} finds no device")
            except DriverError as error:  # A call failed, and the next attempt may work.
                return Probe(None, str(error))
            except Error as error:
                _probes[platform] = Probe(None, str(error))
        return _probes[platform]


def working_driver(platform: str) -> Driver:
    driver, problem = probe(platform)
    if driver is None or problem:
        raise PlatformError(f"the {platform} platform cannot be used: {problem}")
    return driver


def machine_has_gpu(platform: str) -> bool:
    """Whether the operating system offers this process a GPU of that vendor, whatever the state of its runtime."""
    if platform == "nvidia":
        return any(Path("/dev").glob("nvidia[0-9]*"))
    gpus = (node for node in KFD_NODES.glob("*") if int(read_kfd_properties(node).get("simd_count", 0)))
    return Path("/dev/kfd").exists() and any(gpus)


def _refuse_broken_gpu(platform: str) -> None:
    driver, problem = probe(platform)
    settings = [os.environ.get(name) for name in _VISIBILITY_VARIABLES[platform]]
    hidden_on_purpose = driver is not None and any(setting in _HIDES_ALL for setting in settings)
    if machine_has_gpu(platform) and not hidden_on_purpose:
        raise PlatformError(
            f"this machine has an {platform.upper()} GPU, but its runtime cannot be used: {problem}. Install or repair "
            "the runtime, name its library in PYHIP_LIBRARY, or set PYHIP_PLATFORM=cpu to run on the CPU."
        )


def choose_driver() -> tuple[Driver, dict[str, str]]:
    """The driver to use, and why each other platform was passed over."""
    explicit = _explicit_library()
    if requested := os.environ.get("PYHIP_PLATFORM"):
        if requested not in _DRIVERS:
            raise PlatformError(f"PYHIP_PLATFORM is {requested!r}. Set it to amd, nvidia or cpu, or unset it.")
        return working_driver(requested), {
            name: f"PYHIP_PLATFORM is {requested}" for name in _DRIVERS if name != requested
        }

    order = list(dict.fromkeys([explicit[0], *_DRIVERS] if explicit else _DRIVERS))
    passed_over: dict[str, str] = {}
    for platform in order:
        if platform == "cpu" or not probe(platform).problem:
            break
        passed_over[platform] = probe(platform).problem
    if platform == "cpu":
        for gpu_platform in passed_over:
            _refuse_broken_gpu(gpu_platform)
    later = dict.fromkeys(order[len(passed_over) + 1 :], f"{platform} comes first and has a device")
    return working_driver(platform), passed_over | later
