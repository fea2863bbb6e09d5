#!/usr/bin/env python3
"""Runs every built-in kernel under a sanitizer. The status is 0 if it finds nothing and no kernel was missed.

sanitize.py cpu         builds the CPU platform with g++'s address and undefined-behaviour sanitizers, in build/
sanitize.py memcheck    uses NVIDIA's compute-sanitizer, on what `make` built
sanitize.py racecheck   the same, for races in shared memory
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORKLOAD = (sys.executable, "-m", "tools.every_kernel")
# A module runs no constructors, so its variables could not be registered. Padded, they would only confuse the host.
SANITIZING = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all --param=asan-globals=0"
# The library abandons its own frames on a fiber's stack, whose guards would then stay. Kernels keep theirs.
LIBRARY_ONLY = "--param=asan-stack=0"


def build_sanitized_copy(compiler: str) -> Path:
    """In a copy of the tree, since the package finds its kernels beside itself."""
    tree = ROOT / "build" / "sanitized"
    shutil.rmtree(tree / "hipkern", ignore_errors=True)
    for folder in ("hipkern", "pyhip", "tools"):
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("_native"), dirs_exist_ok=True)
    shutil.copy2(ROOT / "Makefile", tree)
    wrapper = tree / "sanitizing-compiler"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(compiler)} "$@" {SANITIZING}\n')
    wrapper.chmod(0o755)
    settings = f"CXX={wrapper}", f"CXXFLAGS={LIBRARY_ONLY}", f"PYTHON={sys.executable}"
    subprocess.run(["make", "PLATFORMS=cpu", *settings], cwd=tree, check=True)
    return tree


def watch(sanitizer: list[str], tree: Path, settings: dict[str, str], report_of_overrun: str | None) -> int:
    """First makes sure that the sanitizer sees a write of one byte too many, if it looks for those."""
    place = {"cwd": tree, "env": os.environ | {"PYTHONPATH": str(tree)} | settings}
    if report_of_overrun:
        trial = subprocess.run([*sanitizer, *WORKLOAD, "--overrun"], capture_output=True, text=True, **place)
        if report_of_overrun not in trial.stdout + trial.stderr:
            sys.exit(f"the sanitizer missed an overrun that was made on purpose:\n{trial.stdout}{trial.stderr}")
    return subprocess.run([*sanitizer, *WORKLOAD], **place).returncode


def on_cpu() -> int:
    compiler = os.environ.get("CXX") or "g++"
    # Python is not built with the sanitizer, whose runtime must come first, and must find the C++ one at its start.
    libraries = [
        subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {"PYHIP_PLATFORM": "cpu", "LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    return watch([], build_sanitized_copy(compiler), settings, "heap-buffer-overflow")


def on_nvidia(tool: str) -> int:
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer was not found. Put the bin folder of the CUDA toolkit on PATH.")
    # pyhip handles the errors of its own calls. Without padding, an overrun could land in the next allocation.
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
    if tool == "racecheck":
        return watch(sanitizer, ROOT, {"PYHIP_PLATFORM": "nvidia"}, None)
    return watch([*sanitizer, "--padding=256"], ROOT, {"PYHIP_PLATFORM": "nvidia"}, "Invalid __global__ write")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["cpu"]:
            sys.exit(on_cpu())
        case ["memcheck" | "racecheck" as tool]:
            sys.exit(on_nvidia(tool))
        case _:
            sys.exit(__doc__)
