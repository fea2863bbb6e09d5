"""What is to be compiled, and the translation unit that pyhip makes of it."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from pyhip.errors import ArgumentTypeError, ArgumentValueError
from pyhip.units import format_bytes

PathLike = str | os.PathLike[str]
MAX_SOURCE_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**20
_LOOKS_LIKE_A_PATH = re.compile(r"[^\n;{}]+\.(hip|cu|cpp|cc|cxx|h|hpp|cuh)")
_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?")
_LOOKUP = "<kernel lookup>"


def read_file(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            too_large, data = os.fstat(file.fileno()).st_size > max_bytes, bytearray()
            # A pipe or a device has no size, so the read is bounded as well. One read would allocate the whole limit.
            while not too_large and (chunk := file.read(_CHUNK_BYTES)):
                data += chunk
                too_large = len(data) > max_bytes
    except OSError as error:
        raise ArgumentValueError(f"cannot read {path}: {error.strerror}") from error
    if too_large:
        raise ArgumentValueError(f"{path} is larger than the limit of {format_bytes(max_bytes)}. Is it the right file?")
    return bytes(data)


def _define(name: str, value: object) -> str:
    text = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    if not isinstance(name, str) or not _MACRO_NAME.fullmatch(name):
        raise ArgumentValueError(f"{name!r} in defines is not the name of a macro")
    if re.search(r"[\r\n\0]|\\\s*$|/\*", re.sub(r'"(?:[^"\\\r\n\0]|\\[^\r\n\0])*"', '""', text)):
        raise ArgumentValueError(f"the value of {name} in defines must be one line without comments, not {text!r}")
    return f"#define {name} {text}\n"


def _string_literal(text: str) -> str:
    return '"' + re.sub(r'["\\\0-\x1f]', lambda special: f"\\{ord(special[0]):03o}", text) + '"'


def string_list(values: Iterable[PathLike], name: str) -> list[str]:
    if isinstance(values, str | os.PathLike):
        raise ArgumentTypeError(f"{name} takes a list. Write {name}=[{values!r}].")
    try:
        return [os.fspath(value) for value in values]
    except TypeError:
        raise ArgumentTypeError(f"{name} takes a list of strings, not {values!r}") from None


def _split_options(options: list[str]) -> tuple[list[str], dict[str, object], list[str]]:
    """Takes out -I and -D, since the compiler runs in another folder, and nvcc would hand their values to a shell."""
    folders, others, remaining = [], [], iter(options)
    defines: dict[str, object] = {}
    for option in remaining:
        if option.startswith("-I"):
            folders.append(option[2:] or next(remaining, ""))
        elif option.startswith("-D"):
            name, equals, value = (option[2:] or next(remaining, "")).partition("=")
            defines[name] = value if equals else None
        else:
            others.append(option)
    return folders, defines, others


class Source(NamedTuple):
    text: str
    title: str
    """The file name that diagnostics show."""
    defines: str = ""
    include_dirs: tuple[Path, ...] = ()
    options: tuple[str, ...] = ()
    folder: Path | None = None
    """Where the file is, and so where `#include "..."` looks first."""

    @classmethod
    def of(
        cls,
        source: PathLike,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[PathLike] = (),
        options: Iterable[str] = (),
    ) -> "Source":
        """Checks what a user gave to `compile`."""
        more_dirs, more_defines, other_options = _split_options(string_list(options, "options"))
        folders = [Path(folder).absolute() for folder in (*string_list(include_dirs, "include_dirs"), *more_dirs)]
        own_folder = None
        if missing := [folder for folder in folders if not folder.is_dir()]:
            raise ArgumentValueError(f"{missing[0]} in include_dirs is not a folder")
        if isinstance(source, os.PathLike) or (isinstance(source, str) and _LOOKS_LIKE_A_PATH.fullmatch(source)):
            path = Path(source).absolute()
            text, title = read_file(path, MAX_SOURCE_BYTES).decode("utf-8-sig", "surrogateescape"), str(path)
            own_folder = path.parent
        elif isinstance(source, str):
            text, title = source.removeprefix("\ufeff"), "<source>"
        else:
            raise ArgumentTypeError(f"compile takes source text or a path, not {type(source).__name__}")
        if "\0" in text:
            raise ArgumentValueError(
                f"{title} is not UTF-8 text. Save it as UTF-8, or use pyhip.load for a code object."
            )
        if not isinstance(defines, Mapping | None):
            raise ArgumentTypeError(f"defines takes a dict, such as {{'TILE': 16}}, not {defines!r}")
        macros = "".join(_define(name, value) for name, value in (more_defines | dict(defines or {})).items())
        return cls(text, title, macros, tuple(folders), tuple(other_options), own_folder)

    def located_text(self) -> str:
        # The blank line ends a last line that is continued.
        return f"{self.defines}#line 1 {_string_literal(self.title)}\n{self.text}\n\n"

    def unit(self, pointers: Iterable[str]) -> str:
        """The user's source, and a description of each kernel in `pointers`, identified by its index."""
        descriptions = "".join(f"HIPKERN_DESCRIBE({n}, {pointer})\n" for n, pointer in enumerate(pointers))
        return f'#include <hipkern/prelude.h>\n{self.located_text()}#line 1 "{_LOOKUP}"\n{descriptions}'


def failed_descriptions(diagnostics: str) -> set[int]:
    """The indices of the descriptions in a unit that the compiler complained of."""
    return {int(line) - 1 for line in re.findall(rf"{_LOOKUP}[:(](\d+)", diagnostics)}
