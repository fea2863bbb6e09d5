"""The C++ names behind lowered ones."""

import ctypes
import functools
import re
from typing import Any, NamedTuple

# nvcc puts a file's own variables into a namespace whose name can differ between two compilations.
_FILE_SCOPE = re.compile(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::")


class KernelName(NamedTuple):
    name: str
    """Such as `ns::reduce<float, 256>`."""
    parameters: str
    """Such as `(float const*, int)`. It is empty for an `extern "C"` kernel."""


@functools.cache
def _cxx_runtime() -> tuple[Any, Any]:
    library = ctypes.CDLL("libstdc++.so.6")
    demangler, free = library["__cxa_demangle"], ctypes.CDLL(None)["free"]
    demangler.restype = ctypes.c_void_p
    return demangler, free


def demangle(lowered: str) -> str:
    if not lowered.startswith("_Z"):
        return lowered
    demangler, free = _cxx_runtime()
    address = demangler(lowered.encode(), None, None, None)
    if not address:
        return lowered
    text = ctypes.string_at(address).decode()
    free(ctypes.c_void_p(address))
    return _FILE_SCOPE.sub("", text)


def kernel_name(lowered: str) -> KernelName:
    return split_parameters(demangle(lowered).removeprefix("void "))


def split_parameters(text: str) -> KernelName:
    depth = 0
    for at in reversed(range(len(text) if text.endswith(")") else 0)):
        depth += {")": 1, "(": -1}.get(text[at], 0)
        if depth == 0:
            return KernelName(text[:at], text[at:])
    return KernelName(text, "")
