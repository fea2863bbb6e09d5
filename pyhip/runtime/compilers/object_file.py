"""What the functions of an object file use. It must have a section for each function and each variable."""

from collections import defaultdict
from collections.abc import Iterable

from pyhip.runtime.code import elf
from pyhip.runtime.code.elf import Elf, Symbol

_INITIALISERS = ("_GLOBAL__sub_I_", "_Z41__static_initialization_and_destruction")
_TABLES = ("_ZT", "DW.ref.", "hipkern_")


class ObjectFile:
    def __init__(self, data: bytes) -> None:
        self._code = Elf(data)
        self.symbols = self._code.symbols
        residents = defaultdict(list)
        for symbol in self.symbols.values():
            residents[symbol.section].append(symbol)
        self._uses: dict[int, set[Symbol]] = defaultdict(set)
        for section, symbol in self._code.references():
            # A reference to something static names only its section.
            self._uses[section].update([symbol] if symbol.name else residents[symbol.section] or [symbol])

    def retained_functions(self) -> list[Symbol]:
        return [
            symbol
            for symbol in self.symbols.values()
            if symbol.kind == elf.FUNCTION
            and self._code.section_flags(symbol) & elf.SECTION_RETAINED
            and "." not in symbol.name  # An alias that the compiler made.
        ]

    def named_variables(self) -> list[Symbol]:
        """Those of the source itself, and not the compiler's tables."""
        return [
            symbol
            for symbol in self.symbols.values()
            if symbol.kind == elf.OBJECT and not symbol.name.startswith(_TABLES)
        ]

    def used_by(self, roots: Iterable[Symbol]) -> set[Symbol]:
        """All that they refer to, directly or through others."""
        used: set[Symbol] = set()
        pending = list(roots)
        while pending:
            found = self._uses[pending.pop().section] - used
            used |= found
            pending += found
        return used

    def set_up_at_start(self) -> set[Symbol]:
        """The variables that have no value until the program's initialisers have run."""
        initialisers = [symbol for name, symbol in self.symbols.items() if name.startswith(_INITIALISERS)]
        touched = {symbol for function in initialisers for symbol in self._uses[function.section]}
        return {symbol for symbol in touched if symbol.kind == elf.OBJECT and not self._code.value_of(symbol)}
