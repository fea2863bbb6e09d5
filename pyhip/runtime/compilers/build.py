"""Chooses a compiler and runs it, through the cache."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pyhip.errors import CompileError, PlatformError, UnsupportedError
from pyhip.runtime.code.code_object import described_parameters
from pyhip.runtime.code.elf import Elf
from pyhip.runtime.code.names import kernel_name
from pyhip.runtime.compilers.cache import CacheEntry
from pyhip.runtime.compilers.clang import Clang
from pyhip.runtime.compilers.gcc import Gcc
from pyhip.runtime.compilers.hints import hint
from pyhip.runtime.compilers.hiprtc import Hiprtc
from pyhip.runtime.compilers.nvcc import Nvcc
from pyhip.runtime.compilers.pointers import pointer_to_listed
from pyhip.runtime.compilers.source import Source, failed_descriptions
from pyhip.runtime.compilers.toolchain import Toolchain
from pyhip.runtime.compilers.variables import variables_in_survey
from pyhip.runtime.compilers.workspace import UNIT, Workspace, temporary_folder
from pyhip.runtime.device import Device
from pyhip.runtime.native import get_include

_VARIABLES_THAT_COMPILERS_READ = (
    *("CPATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    *("CCC_OVERRIDE_OPTIONS", "HIPRTC_COMPILE_OPTIONS_APPEND"),
)
_NAME_OF_VARIABLE = re.compile(r"[\w:]+(<[^()]*>)?")
# Its `Type` is const if nothing can change a variable of that type. A struct may have a `mutable` member.
_CONSTANCY = """
template <class hipkern_T, bool = __is_class(hipkern_T) || __is_union(hipkern_T)>
struct hipkern_constancy { using Type = char; };
template <class hipkern_T> struct hipkern_constancy<const hipkern_T, false> { using Type = const char; };
template <class hipkern_T> struct hipkern_constancy<const volatile hipkern_T, false> { using Type = char; };
template <class hipkern_T> struct hipkern_element : hipkern_constancy<hipkern_T> {};
template <class hipkern_T, unsigned long hipkern_N>
struct hipkern_element<hipkern_T[hipkern_N]> : hipkern_element<hipkern_T> {};
"""


def toolchain_for(device: Device, sanitize: bool = False) -> Toolchain:
    target = device.hardware.architecture.partition(":")[0]
    if device.platform == "cpu":
        return Gcc(device.wave_size, sanitize)
    if sanitize:
        raise UnsupportedError(f"sanitize=True needs the CPU platform, not {device}. Set PYHIP_PLATFORM=cpu.")
    if device.platform == "nvidia":
        return Nvcc((target,))
    try:
        clang = Clang((target,), int(device.driver.version.partition(".")[0]))
    except PlatformError:
        return Hiprtc(Path(device.driver.path), target)
    return clang if clang.hip_root else Hiprtc(Path(device.driver.path), target)


def compile_module(toolchain: Toolchain, source: Source, instances: Sequence[str] = ()) -> bytes:
    """Compiles twice: once to list the kernels, and once with a description of each.

    `instances` point to more kernels than the source instantiates.
    """

    def build(workspace: Workspace) -> bytes:
        workspace.write_unit(source.unit(instances))
        listed = toolchain.list_kernels(workspace)
        pointers = {lowered: pointer for lowered in listed if (pointer := pointer_to_listed(lowered))}
        second_tries = None
        while True:
            workspace.write_unit(source.unit([*pointers.values(), *instances]))
            try:
                return toolchain.build(workspace)
            except CompileError as error:
                failed = [lowered for n, lowered in enumerate(pointers) if n in failed_descriptions(str(error))]
                if not failed:
                    raise
            # One kernel that cannot be named from outside must not cost the others.
            if second_tries is None:
                second_tries = _pointers_into_namespaces(toolchain, source)
            for lowered in failed:
                del pointers[lowered]
                if lowered in second_tries:
                    pointers[lowered] = second_tries.pop(lowered)

    return _cached(toolchain, source, f"module with {list(instances)}", build)


def _pointers_into_namespaces(toolchain: Toolchain, source: Source) -> dict[str, str]:
    """The lowered name of an `extern "C"` kernel omits its namespace. With C++ linkage the compiler tells it."""
    with open_workspace(toolchain, source) as workspace:
        workspace.write_unit(re.sub(r'extern\s*"C"', 'extern "C++"', source.unit([])))
        try:
            listed = toolchain.list_kernels(workspace)
        except CompileError:
            return {}
    named = ((kernel_name(lowered).name, pointer_to_listed(lowered)) for lowered in listed)
    return {name.rpartition("::")[2]: pointer for name, pointer in named if pointer}


def compile_instance(toolchain: Toolchain, source: Source, pointer: str) -> bytes:
    """Compiles the source with one more kernel, which is the only one described."""

    def build(workspace: Workspace) -> bytes:
        workspace.write_unit(source.unit([pointer]))
        return toolchain.build(workspace)

    return _cached(toolchain, source, pointer, build)


def changing_variables(toolchain: Toolchain, source: Source, pointer: str) -> list[str]:
    """The variables that a kernel may use, unless they are known to be constant."""

    def survey(workspace: Workspace) -> bytes:
        workspace.write_unit(source.unit([pointer]))
        return "\n".join(variables_in_survey(toolchain.survey(workspace), toolchain.survey_shows_references)).encode()

    used = _cached(toolchain, source, f"variables of {pointer}", survey).decode().splitlines()
    constants = _constants_among(toolchain, source, list(filter(_NAME_OF_VARIABLE.fullmatch, used)))
    return [name for name in used if name not in constants]


def _constants_among(toolchain: Toolchain, source: Source, names: list[str]) -> set[str]:
    """Reads them off the signature of a kernel that has a pointer parameter for each variable."""
    if not names:
        return set()
    parameters = ", ".join(f"hipkern_element<decltype(::{name})>::Type*" for name in names)
    text = f"{source.text}\n\n{_CONSTANCY}__global__ void hipkern_variable_types({parameters}) {{}}"
    try:
        code = Elf(compile_instance(toolchain, source._replace(text=text), "&hipkern_variable_types"))
    except CompileError:  # The source hides one, as a class does a private member.
        return set()
    types = described_parameters(code, "0")
    return {name for name, parameter in zip(names, types, strict=True) if parameter.passing == "const_pointer"}


def compile_builtin(toolchain: Toolchain, source: Source) -> bytes:
    def build(workspace: Workspace) -> bytes:
        workspace.write_unit(source.located_text())
        return toolchain.build_builtin(workspace)

    return _cached(toolchain, source, "builtin", build)


def _include_dirs(toolchain: Toolchain, source: Source) -> list[Path]:
    # Ours come first, so that a folder with AMD's own <hip/hip_runtime.h> cannot displace the platform's.
    return [*toolchain.header_dirs, Path(get_include()), *source.include_dirs]


@contextmanager
def open_workspace(toolchain: Toolchain, source: Source) -> Iterator[Workspace]:
    try:
        with temporary_folder() as folder:
            yield Workspace(folder, source, _include_dirs(toolchain, source))
    except OSError as error:
        raise PlatformError(f"cannot compile {source.title}: {error}. Point TMPDIR at a folder with room.") from error


def _cached(toolchain: Toolchain, source: Source, purpose: str, build: Callable[[Workspace], bytes]) -> bytes:
    environment = [os.environ.get(name) for name in _VARIABLES_THAT_COMPILERS_READ]
    entry = CacheEntry((toolchain.identity(), source, purpose, environment))
    if (image := entry.read()) is not None:
        return image
    with open_workspace(toolchain, source) as workspace:
        # By the file system's clock, which lags the system's.
        workspace.write_unit("")
        started_ns = (workspace.folder / UNIT).stat().st_ctime_ns
        try:
            image = build(workspace)
        except CompileError as error:
            raise CompileError(f"{error}\n{hint(str(error), toolchain.takes_host_code)}".strip()) from None
        included = workspace.included_files()
    searched = (*filter(None, [source.folder]), *source.include_dirs)
    entry.write(image, [*included, *_shadows(included, searched)], started_ns)
    return image


def _shadows(included: list[Path], folders: tuple[Path, ...]) -> Iterator[Path]:
    """Where a new file would be found instead of one that a user's folder supplied."""
    for path in included:
        for at, folder in enumerate(folders):
            if path.is_relative_to(folder):
                yield from (earlier / path.relative_to(folder) for earlier in folders[:at])
