"""Finds the variables that a kernel uses, which decides whether it can be compiled apart from its module."""

import re

from pyhip.runtime.code import elf
from pyhip.runtime.code.code_object import kernel_records
from pyhip.runtime.code.elf import Elf, Symbol
from pyhip.runtime.code.names import demangle
from pyhip.runtime.compilers.object_file import ObjectFile

# In relocatable CUDA objects, variables have a kind of their own, `other` tells their memory, and a static one has a
# prefix.
_CUDA_OBJECT, _CUDA_SHARED = 13, 0x40
_CUDA_STATIC = re.compile(r"^__nv_static_(\d+)_(.*)")
_NOT_THE_USERS = re.compile(r"hipkern_|_ZN7hipkern|_ZT|\.|DW\.ref\.|__const\.|__cudart_|__unnamed_|__hip_cuid|.*\$")


def _name_in_source(lowered: str) -> str:
    found = _CUDA_STATIC.match(lowered)
    return found[2][int(found[1]) + 1 :] if found else lowered


def _may_change(code: Elf, symbol: Symbol) -> bool:
    name = _name_in_source(symbol.name)
    if symbol.kind not in (elf.OBJECT, _CUDA_OBJECT) or not symbol.section or _NOT_THE_USERS.match(name):
        return False
    if code.platform == "nvidia" and symbol.other & _CUDA_SHARED:
        return False
    # On a GPU the host can write a `__constant__` variable in a read-only section, if `Module.symbol` can find it.
    host_can_write = code.platform != "cpu" and not name.startswith(("_ZZ", "__")) and not name.endswith(".kd")
    return host_can_write or bool(code.section_flags(symbol) & elf.SECTION_WRITABLE)


def variables_in_survey(data: bytes, shows_references: bool) -> list[str]:
    """The C++ names of those that the one described kernel can reach, but for some that are plainly constant."""
    code = Elf(data)
    reached = set(code.symbols.values())
    if shows_references:
        root = kernel_records(code)["0"]
        if code.platform != "cpu":  # There the record, or the descriptor that it points at, shares its section.
            root = code.symbols[code.pointed_at_by(root).removesuffix(".kd")]
        reached = ObjectFile(data).used_by([root])
    return sorted(demangle(_name_in_source(symbol.name)) for symbol in reached if _may_change(code, symbol))
