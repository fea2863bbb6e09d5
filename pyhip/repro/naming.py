"""Gives a name to each of the arrays that a user passes as one value. Stores hold these names."""

from collections.abc import Mapping

import numpy as np

from pyhip.errors import ArgumentTypeError
from pyhip.hashing import Digest
from pyhip.runtime.interop.borrowing import as_span
from pyhip.runtime.span import Span


def named_arrays(role: str, value: object) -> dict[str, Span | Digest]:
    """An array is called `role`. Those in dicts, tuples and lists have their keys after that, as in output["y"]."""
    if isinstance(value, Mapping):
        if strays := [key for key in value if type(key) is not int and not isinstance(key, str)]:
            raise ArgumentTypeError(f"the arrays in {role} need strings or integers as names, not {strays[0]!r}")
        parts = [(f"{role}[{_literal(key)}]", item) for key, item in value.items()]
    elif isinstance(value, tuple | list) and not _is_list_of_numbers(value):
        parts = [(f"{role}[{n}]", item) for n, item in enumerate(value)]
    elif value is None:
        parts = []
    else:
        try:
            return {role: value if isinstance(value, Digest) else as_span(value)}
        except ArgumentTypeError as error:
            raise ArgumentTypeError(f"{role} is a {type(value).__name__}, which has no bits to hash: {error}") from None
    return {name: array for title, item in parts for name, array in named_arrays(title, item).items()}


def _is_list_of_numbers(value: tuple[object, ...] | list[object]) -> bool:
    types = {type(item) for item in value} if isinstance(value, list) else None
    # Integers that fit no one type of NumPy's would be rounded to floats.
    return types == {float} or (types == {int} and np.asarray(value).dtype.kind in "iu")


def _literal(key: str | int) -> str:
    """Unlike repr(), it is the same in every version of Python."""
    if isinstance(key, int):
        return str(key)
    escaped = key.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
