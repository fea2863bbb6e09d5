"""Reading and writing the files that describe graphs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from pyhip.errors import ArgumentTypeError, ArgumentValueError, FormatError
from pyhip.graph.limits import MAX_FILE_BYTES
from pyhip.replacing import replace_file


def check_size(nbytes: int) -> None:
    if nbytes > MAX_FILE_BYTES:
        raise FormatError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for a graph or a sweep")


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ArgumentValueError(f"cannot read it: {error.strerror}") from None
    check_size(len(data))
    return data


def write_file(path: Path, data: bytes | memoryview) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, data)
    except OSError as error:
        raise ArgumentValueError(f"cannot write {path}: {error.strerror}") from None


def parse_json(text: str | bytes) -> Any:
    if not isinstance(text, (str, bytes, bytearray)):
        raise ArgumentTypeError(f"JSON must be text or bytes, not {type(text).__name__}")
    check_size(len(text))
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, object_pairs_hook=_object)
    except RecursionError:
        raise FormatError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"not valid JSON: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value and not key.startswith("_"):
            raise ValueError(f"the key {key!r:.60} appears twice in one object, with different values")
    return found


def expect(value: Any, kind: type, where: str) -> Any:
    """Return a parsed JSON value if it is of the wanted kind."""
    if not isinstance(value, kind):
        names = {dict: "an object", list: "an array", str: "a string", int: "an integer", bool: "true or false"}
        raise FormatError(f"{where} must be {names[kind]}, not {'missing' if value is None else repr(value)[:40]}")
    return value
