#!/usr/bin/env python3
"""The Makefile's way to the compilers, whose names and flags pyhip also needs at run time.

build_kernels.py platforms                  prints the platforms that have a compiler
build_kernels.py report PLATFORM...         says what is built and what is left out
build_kernels.py PLATFORM SOURCE OUT DEPS   compiles one file, and lists its headers for make
"""

import lzma
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from pyhip.errors import Error, PlatformError
from pyhip.runtime.compilers import clang
from pyhip.runtime.compilers.build import open_workspace
from pyhip.runtime.compilers.gcc import Gcc
from pyhip.runtime.compilers.nvcc import Nvcc
from pyhip.runtime.compilers.source import Source
from pyhip.runtime.compilers.toolchain import Toolchain
from pyhip.runtime.native import NATIVE

TOOLCHAINS = {"cpu": Gcc, "amd": clang.Clang, "nvidia": Nvcc}


def find(platform: str) -> Toolchain | PlatformError:
    try:
        return TOOLCHAINS[platform]()
    except PlatformError as error:
        return error


def report(built: list[str]) -> None:
    for platform in TOOLCHAINS:
        found = find(platform)
        if isinstance(found, PlatformError) or platform not in built:
            print(f"{platform:>6}: left out, because {found if isinstance(found, Error) else 'PLATFORMS omits it'}")
            continue
        print(f"{platform:>6}: built for {', '.join(found.targets)} with {found.compiler}")
        if platform == "amd" and (unknown := [name for name in clang.BUILTIN_TARGETS if name not in found.targets]):
            print(f"{'':>6}  left out {', '.join(unknown)}, which its device libraries do not know")


def build(platform: str, path: str, output: str, dependencies: str) -> None:
    toolchain, source = TOOLCHAINS[platform](), Source.of(Path(path))
    with open_workspace(toolchain, source) as workspace:
        workspace.write_unit(source.located_text())
        image = toolchain.build_builtin(workspace)
        included = [file for file in workspace.included_files() if file.is_relative_to(NATIVE)]
    headers = " ".join(str(file.relative_to(NATIVE.parent.parent)) for file in included)
    # The empty rule lets make go on after a header is deleted.
    Path(dependencies).write_text(f"{output}: {headers}\n{headers}:\n")
    # A file's targets have much code in common, which lies too far apart for a wheel's own compression to see.
    Path(output).write_bytes(lzma.compress(image))


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["platforms"]:
                print(*(name for name in TOOLCHAINS if name == "cpu" or isinstance(find(name), Toolchain)))
            case ["report", *built]:
                report(built)
            case [platform, path, output, dependencies]:
                build(platform, path, output, dependencies)
            case _:
                sys.exit(__doc__)
    except Error as error:
        sys.exit(str(error))
