"""Compiles for AMD GPUs, with ROCm's compiler or with plain clang and ROCm's device libraries."""

import os
import shutil
from pathlib import Path

from pyhip.errors import PlatformError
from pyhip.runtime.compilers.toolchain import LANGUAGE_STANDARD, Toolchain
from pyhip.runtime.compilers.workspace import DEPENDENCIES, OUTPUT, UNIT, Workspace
from pyhip.runtime.platforms.rocm import rocm_roots

BUILTIN_TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")
# The driver drops -MMD when it compiles for the device alone.
LIST_DEPENDENCIES = ("-Xclang", "-dependency-file", "-Xclang", DEPENDENCIES, "-Xclang", "-MT", "-Xclang", OUTPUT)
# Upstream clang knows all the targets above from version 20 on.
_CLANG_NAMES = [f"clang-{version}" for version in range(30, 19, -1)]


def _find_compiler() -> Path:
    in_rocm = [f"{root}/{name}" for root in rocm_roots() for name in ("llvm/bin/clang++", "lib/llvm/bin/clang++")]
    for candidate in (*in_rocm, "amdclang++", *_CLANG_NAMES):
        if found := shutil.which(candidate):
            return Path(found).absolute()
    raise PlatformError("neither ROCm's compiler nor clang-20 or later was found. Install one, or set ROCM_PATH.")


def _find_device_libraries() -> Path:
    named = [Path(folder).absolute() for folder in [os.environ.get("HIP_DEVICE_LIB_PATH")] if folder]
    for folder in (
        *named,
        *(root / name for root in rocm_roots() for name in ("amdgcn/bitcode", "lib/amdgcn/bitcode")),
    ):
        if (folder / "ocml.bc").exists():
            return folder
    raise PlatformError("ROCm's device libraries were not found. Set HIP_DEVICE_LIB_PATH to the folder with ocml.bc.")


class Clang(Toolchain):
    """Builds for those of `targets` that the device libraries know, and for HIP from that version on."""

    def __init__(self, targets: tuple[str, ...] = BUILTIN_TARGETS, hip_major_version: int = 5) -> None:
        # HIP 5.2 refuses version 5. Version 6, the default of newer compilers, needs HIP 6.3.
        self.code_object_version = 4 if hip_major_version < 6 else 5
        compiler, self.device_libraries = _find_compiler(), _find_device_libraries()
        known = tuple(name for name in targets if (self.device_libraries / f"oclc_isa_version_{name[3:]}.bc").exists())
        if not known:
            raise PlatformError(
                f"the device libraries in {self.device_libraries} do not know {targets[0]}. Update ROCm."
            )
        super().__init__(compiler, known)
        # Users' source needs HIP's own headers. The built-in kernels do without.
        self.hip_root = next((root for root in rocm_roots() if (root / "include/hip/hip_runtime.h").exists()), None)

    def build(self, workspace: Workspace, *flags: str) -> bytes:
        headers = (f"--rocm-path={self.hip_root}", f"-isystem{self.hip_root}/include")
        return self._run(workspace, "--no-gpu-bundle-output", "-w", *headers, *flags)

    def survey(self, workspace: Workspace) -> bytes:
        linking = ("-Xoffload-linker", "--emit-relocs", "-Xoffload-linker", "--unique")
        return self.build(workspace, "-O0", "-ffunction-sections", "-fdata-sections", *linking)

    def build_builtin(self, workspace: Workspace) -> bytes:
        # Runs are already moved in wide accesses, so further vectors only cost registers. Emulated, they also go wrong.
        return self._run(workspace, "--gpu-bundle-output", "-nogpuinc", "-ffp-contract=off", "-fno-slp-vectorize")

    def _run(self, workspace: Workspace, *flags: str) -> bytes:
        # Without the last of these, the bytes would vary with the names of files.
        language = (
            "-x",
            "hip",
            LANGUAGE_STANDARD,
            "--cuda-device-only",
            "-O3",
            f"-mcode-object-version={self.code_object_version}",
            "-fuse-cuid=none",
        )
        targets = [f"--offload-arch={target}" for target in self.targets]
        search = (
            f"--hip-device-lib-path={self.device_libraries}",
            *workspace.quote_flags,
            *workspace.include_flags,
            *LIST_DEPENDENCIES,
        )
        workspace.run(self.compiler, *language, *targets, *flags, *search, *workspace.options, UNIT, "-o", OUTPUT)
        return workspace.read(OUTPUT)
