"""Tells by its type whether memory may hold an address."""

from pyhip.runtime.arguments import number_type
from pyhip.runtime.code.signature import Parameter

ADDRESS_BYTES = 8


def may_hold_addresses(parameter: Parameter) -> bool:
    """Whether a struct may, or the memory that a pointer leads to."""
    if (element := number_type(parameter)) is None:
        return not parameter.size or parameter.alignment >= ADDRESS_BYTES
    return parameter.is_pointer and element in ("int64", "uint64")
