"""Compiles for the CPU platform, with g++.

A user's source is built twice. The survey is a quick build that shows which kernels there are and what they use. That
decides the flags of the real one.
"""

import os
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from pyhip.errors import CompileError, PlatformError
from pyhip.runtime.code import elf
from pyhip.runtime.code.code_object import kernel_records
from pyhip.runtime.code.elf import Elf, Symbol
from pyhip.runtime.code.names import demangle, kernel_name
from pyhip.runtime.compilers.object_file import ObjectFile
from pyhip.runtime.compilers.rewriting import (
    Rewrite,
    drop_launch_brackets,
    drop_optimisation_pragmas,
    mark_endless_loops,
    mark_returns,
)
from pyhip.runtime.compilers.toolchain import LANGUAGE_STANDARD, LIST_DEPENDENCIES, PORTABLE_HEADERS, Toolchain
from pyhip.runtime.compilers.workspace import OUTPUT, UNIT, Workspace
from pyhip.runtime.native import CPU_RUNTIME, SOURCES, built

_SURVEY, _OBJECT, _PREPROCESSED, _SCRIPT = "pyhip_survey.o", "pyhip_unit.o", "pyhip_unit.ii", "pyhip_unit.ld"
# As in hipkern/cpu/abi.h.
_MAX_BLOCK_SIZE, _MAX_SHARED_BYTES = 1024, 64 * 1024
_RECORD_LIMITS, _RECORD_LIMITS_OFFSET = struct.Struct("II"), 8

_COMMON = (
    *(LANGUAGE_STANDARD, "-pipe", "-fPIC", "-fno-plt", "-fno-semantic-interposition", "-fno-math-errno"),
    *("-ffunction-sections", "-fdata-sections", "-fno-extern-tls-init"),
    "-fno-gnu-unique",  # Such symbols would be shared between modules, and would stop them from unloading.
    "-fno-strict-aliasing",  # Kernels pun types as a matter of course.
    "-fno-ipa-icf",  # Two kernels with the same code must keep their own addresses.
    "-fno-ipa-reference-addressable",  # The host may write a static variable that no kernel does.
)
# Warnings would only bury the errors, and g++ refuses by default some things that HIP's compilers let pass.
_LENIENT = ("-w", "-fpermissive", "-Wno-narrowing", "-U_FORTIFY_SOURCE")
# Makes the compiler call a hook at each access to memory. ThreadSanitizer's own runtime is not linked.
_SEE_ACCESSES = (
    "-fsanitize=thread",
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
)
# A jump table refers to its own function, which would look like a kernel that launches itself.
_SURVEYING = ("-DHIPKERN_SURVEY", "-O0", "-fno-jump-tables", *_SEE_ACCESSES)
# Keeps basic blocks in source order, and calls a hook in each. See hipkern/cpu/block.cpp.
_LOCKSTEP = (
    *("-DHIPKERN_LOCKSTEP", "-Og", "-fsanitize-coverage=trace-pc", "-fno-omit-frame-pointer"),
    *("-fno-reorder-blocks", "-fno-thread-jumps", "-fno-guess-branch-probability"),
    # -Og leaves these off, but a user's options may name them.
    *("-fno-unroll-loops", "-fno-unroll-all-loops", "-fno-peel-loops", "-fno-crossjumping", "-fno-gcse"),
    *("-fno-reorder-blocks-and-partition", "-fno-optimize-sibling-calls", "-fno-partial-inlining", "-fno-shrink-wrap"),
)
# Some versions of addr2line misread the file names of DWARF 5.
_SANITIZE = (
    *("-DHIPKERN_SANITIZE", "-gdwarf-4", "-g1", "-fsanitize=bounds"),
    *("-fno-builtin-memcpy", "-fno-builtin-memmove", "-fno-builtin-memset"),
)
_SANITIZE_GAP_BYTES = 1024
# Built-in kernels must give the same bits with every vector width, so nothing is fused behind their backs.
_BUILTIN = (
    *("-O3", "-ffp-contract=off", "-fno-trapping-math"),
    # Only what is inlined into an entry point is built for that one's vectors, and `flatten` misses clones.
    *("-fno-ipa-cp", "-fno-ipa-sra", "-fno-partial-inlining"),
    "-fno-tree-loop-distribute-patterns",  # It would turn the copy of a short run into a slow `rep movs`.
)

# With nothing exported and no initialisers, the linker drops all host code, and needs nothing that it calls.
_LINKER_SCRIPT = """
VERSION {{ {{ local: *; }}; }}
SECTIONS {{ /DISCARD/ : {{ *(.init_array* .fini_array*) }} {spaced} }} INSERT AFTER .tdata;
"""


def _shared_bytes(symbols: set[Symbol]) -> int:
    return sum(symbol.size for symbol in symbols if symbol.kind == elf.THREAD_LOCAL)


def _is_dynamic_shared(symbol: Symbol) -> bool:
    return symbol.kind == elf.THREAD_LOCAL and not symbol.section and not symbol.name.startswith("hipkern_")


class Gcc(Toolchain):
    def __init__(self, wave_size: int | None = None, sanitize: bool = False) -> None:
        name = os.environ.get("CXX") or "g++"
        if not (compiler := shutil.which(name)):
            raise PlatformError(
                f"{name} was not found. The CPU platform needs g++ 12 or later, on PATH or named by CXX."
            )
        super().__init__(Path(compiler).absolute(), ("x86-64",), (SOURCES / "cpu" / "include", PORTABLE_HEADERS))
        self.wave_size, self.sanitize = wave_size, sanitize

    def list_kernels(self, workspace: Workspace) -> list[str]:
        return [kernel.name for kernel in ObjectFile(self.survey(workspace)).retained_functions()]

    def build(self, workspace: Workspace) -> bytes:
        survey = ObjectFile(self.survey(workspace))
        kernels = survey.retained_functions()
        used = survey.used_by(kernels)
        needs = {symbol.name for symbol in used}
        if launched := used.intersection(kernels):
            name = kernel_name(launched.pop().name).name
            raise CompileError(
                f"cannot compile {workspace.title}: device code uses the kernel {name}. Only the host can."
            )

        # The host can read a function's address from a variable, and hand it to a kernel.
        may_need = needs | {symbol.name for symbol in survey.used_by(survey.named_variables())}
        flags, rewrites = self._plan(workspace.options, may_need)
        self._compile_user_source(workspace, _OBJECT, flags, rewrites)
        code = ObjectFile(workspace.read(_OBJECT))
        if unset := sorted(needs & {symbol.name for symbol in code.set_up_at_start()}):
            raise CompileError(
                f"cannot compile {workspace.title}: a kernel uses {demangle(unset[0])}, whose initialiser is not a "
                "constant. Make it constexpr, or fill it through module.symbol."
            )
        return self._with_limits(workspace, self._link(workspace, code), survey)

    def build_builtin(self, workspace: Workspace) -> bytes:
        self._run(workspace, *_BUILTIN, *workspace.options, "-c", "-x", "c++", UNIT, "-o", _OBJECT)
        return self._link(workspace, ObjectFile(workspace.read(_OBJECT)))

    def _plan(self, options: list[str], needs: set[str]) -> tuple[list[str], list[Rewrite]]:
        """The flags and rewrites for kernels that refer to the symbols in `needs`."""
        sees_accesses = self.sanitize or any(name.startswith("__tsan_volatile_") for name in needs)
        # Lockstep costs several times the time, so only source that could tell the difference gets it.
        if sees_accesses or any(name.startswith(("hipkern_wave_exchange", "__tsan_atomic")) for name in needs):
            flags, rewrites = [*options, *_LOCKSTEP], [mark_endless_loops, drop_optimisation_pragmas]
        else:
            flags, rewrites = ["-O2", *options], []
        if sees_accesses:
            flags += _SEE_ACCESSES
        if self.sanitize:
            flags += _SANITIZE
        if "hipkern_barrier" in needs:
            flags.append("-DHIPKERN_MARKED_RETURNS")
            rewrites.append(mark_returns)
        return [*flags, "-fsplit-stack"], list(rewrites)

    def survey(self, workspace: Workspace) -> bytes:
        if not (workspace.folder / _SURVEY).exists():
            self._compile_user_source(workspace, _SURVEY, [*workspace.options, *_SURVEYING])
        return workspace.read(_SURVEY)

    def _compile_user_source(
        self, workspace: Workspace, output: str, flags: Sequence[str], rewrites: Sequence[Rewrite] = ()
    ) -> None:
        flags = (*_LENIENT, "-DHIPKERN_USER_SOURCE", *flags)
        self._run(workspace, *flags, "-E", "-x", "c++", UNIT, "-o", _PREPROCESSED)
        text = rewritten = workspace.read_text(_PREPROCESSED)
        for rewrite in (drop_launch_brackets, *rewrites):
            rewritten = rewrite(rewritten)
        workspace.write_text(_PREPROCESSED, rewritten)
        # Diagnostics are more exact for the source as it was written.
        unit = ("-x", "c++", UNIT) if rewritten == text else (_PREPROCESSED,)
        self._run(workspace, *flags, "-c", *unit, "-o", output)

    def _run(self, workspace: Workspace, *arguments: str) -> None:
        wave_size = [f"-DHIPKERN_WAVE_SIZE={self.wave_size}"] if self.wave_size else []
        search = (*workspace.quote_flags, *workspace.include_flags, *workspace.path_map_flags(), *LIST_DEPENDENCIES)
        workspace.run(self.compiler, *_COMMON, *wave_size, *search, *arguments)

    def _link(self, workspace: Workspace, code: ObjectFile) -> bytes:
        symbols = code.symbols.values()
        aliases = [
            f"-Wl,--defsym={symbol.name}=hipkern_dynamic_shared" for symbol in filter(_is_dynamic_shared, symbols)
        ]
        workspace.write_text(_SCRIPT, _LINKER_SCRIPT.format(spaced=self._spaced_out(code) if self.sanitize else ""))
        linking = (
            "-shared",
            "-T",
            _SCRIPT,
            "-Wl,-Bsymbolic,--no-undefined,--as-needed,--gc-sections,-z,noseparate-code",
        )
        runtime = workspace.link_to(built(CPU_RUNTIME))
        workspace.run(self.compiler, *linking, *aliases, _OBJECT, runtime, "-o", OUTPUT)
        return workspace.read(OUTPUT)

    @staticmethod
    def _spaced_out(code: ObjectFile) -> str:
        """Linker script that leaves a gap around each shared array, so that an overrun does not land in the next."""
        names = [symbol.name for symbol in code.symbols.values() if symbol.kind == elf.THREAD_LOCAL and symbol.section]
        gap = f". += {_SANITIZE_GAP_BYTES};"
        return ".tbss : { " + "".join(f'{gap} *(".tbss.{name}") ' for name in names) + gap + " }"

    @staticmethod
    def _with_limits(workspace: Workspace, image: bytes, survey: ObjectFile) -> bytes:
        """Fills in what the survey knows of each kernel, and no C++ expression can tell."""
        code, filled = Elf(image), bytearray(image)
        kernels = {kernel.name: kernel for kernel in survey.retained_functions()}
        for record in kernel_records(code).values():
            max_block_size = shared_bytes = 0
            if kernel := kernels.get(code.pointed_at_by(record)):
                max_block_size = min(kernel.value or _MAX_BLOCK_SIZE, _MAX_BLOCK_SIZE)
                shared_bytes = _shared_bytes(survey.used_by([kernel]))
                if shared_bytes > _MAX_SHARED_BYTES:
                    raise CompileError(
                        f"cannot compile {workspace.title}: {kernel_name(kernel.name).name} has {shared_bytes:,} bytes "
                        f"of shared memory, past the limit of {_MAX_SHARED_BYTES:,}. Shrink its arrays."
                    )
            _RECORD_LIMITS.pack_into(
                filled, code.file_offset(record) + _RECORD_LIMITS_OFFSET, max_block_size, shared_bytes
            )
        return bytes(filled)
