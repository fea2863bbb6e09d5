"""Compiles for AMD GPUs where only the HIP runtime is installed."""

import sys
from pathlib import Path

from pyhip.runtime.compilers.clang import LIST_DEPENDENCIES
from pyhip.runtime.compilers.toolchain import LANGUAGE_STANDARD, PORTABLE_HEADERS, Toolchain
from pyhip.runtime.compilers.workspace import OUTPUT, UNIT, Workspace
from pyhip.runtime.native import SOURCES


class Hiprtc(Toolchain):
    """It runs in a process of its own, because hiprtc crashes on a target that it does not know."""

    takes_host_code = False
    survey_shows_references = False  # It links, and passes no flags to the linker.

    def __init__(self, runtime: Path, target: str) -> None:
        # HIP 7 has hiprtc only in a library of its own, and HIP 5.2 only in the runtime.
        major_version = runtime.resolve().name.partition(".so.")[2].partition(".")[0]
        beside = sorted(runtime.parent.glob(f"libhiprtc.so.{major_version}*" if major_version else "libhiprtc.so*"))
        super().__init__(
            beside[0] if beside else runtime, (target,), (SOURCES / "hiprtc" / "include", PORTABLE_HEADERS)
        )

    def build(self, workspace: Workspace) -> bytes:
        return self._run(workspace, "-w")

    def survey(self, workspace: Workspace) -> bytes:
        return self._run(workspace, "-w", "-O0")

    def build_builtin(self, workspace: Workspace) -> bytes:
        return self._run(workspace, "-ffp-contract=off")

    def _run(self, workspace: Workspace, *flags: str) -> bytes:
        program = (sys.executable, "-I", "-S", Path(__file__).with_name("hiprtc_main.py"), self.compiler, UNIT, OUTPUT)
        language = (LANGUAGE_STANDARD, "-O3", f"--offload-arch={self.targets[0]}")
        search = (*workspace.quote_flags, *workspace.include_flags, *LIST_DEPENDENCIES)
        workspace.run(*program, *language, *flags, *search, *workspace.options)
        return workspace.read(OUTPUT)
