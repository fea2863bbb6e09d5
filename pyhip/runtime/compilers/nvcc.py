"""Compiles for NVIDIA GPUs."""

import os
import shutil
from pathlib import Path

from pyhip.errors import PlatformError
from pyhip.runtime.compilers.toolchain import LANGUAGE_STANDARD, LIST_DEPENDENCIES, PORTABLE_HEADERS, Toolchain
from pyhip.runtime.compilers.workspace import OUTPUT, UNIT, Workspace
from pyhip.runtime.native import SOURCES

BUILTIN_TARGETS = ("sm_80", "sm_90")


class Nvcc(Toolchain):
    def __init__(self, targets: tuple[str, ...] = BUILTIN_TARGETS) -> None:
        roots = [root for root in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")) if root]
        folders = [*(f"{root}/bin" for root in roots), os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
        if not (compiler := shutil.which("nvcc", path=os.pathsep.join(folders))):
            raise PlatformError("nvcc was not found. Install the CUDA toolkit, and put nvcc on PATH or set CUDA_HOME.")
        super().__init__(Path(compiler).absolute(), targets, (SOURCES / "nvidia" / "include", PORTABLE_HEADERS))

    def build(self, workspace: Workspace, *flags: str) -> bytes:
        return self._run(workspace, "-cubin", "-w", "--extended-lambda", f"-arch={self.targets[0]}", *flags)

    def survey(self, workspace: Workspace) -> bytes:
        return self.build(workspace, "-rdc=true", "-G")

    def build_builtin(self, workspace: Workspace) -> bytes:
        numbers = [target.removeprefix("sm_") for target in self.targets]
        machine_code = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
        # The driver compiles the PTX for newer GPUs. Uncompressed, the cubins show their signatures.
        ptx = f"-gencode=arch=compute_{numbers[-1]},code=compute_{numbers[-1]}"
        return self._run(workspace, "-fatbin", "--no-compress", "-fmad=false", *machine_code, ptx)

    def _run(self, workspace: Workspace, *flags: str) -> bytes:
        # HIP lets device code call any constexpr function, such as those of std::numeric_limits.
        language = ("-x", "cu", LANGUAGE_STANDARD, "--expt-relaxed-constexpr")
        search = (
            *(f"-Xcompiler={flag}" for flag in workspace.quote_flags),
            *workspace.include_flags,
            *LIST_DEPENDENCIES,
        )
        workspace.run(self.compiler, *language, *flags, *search, *workspace.options, UNIT, "-o", OUTPUT)
        return workspace.read(OUTPUT)
