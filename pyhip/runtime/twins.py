"""An instance that is compiled after its module has its own copy of each variable. This keeps the two as one.

A copy has another address than its original, so that works only while no address passes through device memory.
"""

import contextlib
import threading
from collections.abc import Iterator, Mapping

from pyhip.errors import UnsupportedError
from pyhip.runtime.addresses import ADDRESS_BYTES, may_hold_addresses
from pyhip.runtime.array import DeviceArray
from pyhip.runtime.code.code_object import KernelCode
from pyhip.runtime.code.names import kernel_name
from pyhip.runtime.code.signature import Parameter
from pyhip.runtime.stream import on_stream


def variables_to_mirror(
    instance: KernelCode, variables: Mapping[str, DeviceArray], types: Mapping[str, Parameter]
) -> list[str]:
    """Refuses an instance that could read or store the address of a variable. `types` may lack some of them."""

    def has_room(name: str) -> bool:
        return may_hold_addresses(types[name]) if name in types else variables[name].nbytes % ADDRESS_BYTES == 0

    mutable = [name for name in variables if name not in types or types[name].passing != "const_pointer"]
    places = [f"the variable {name}" for name in mutable if has_room(name)]
    places += [f"its parameter of type {parameter}" for parameter in filter(may_hold_addresses, instance.parameters)]
    if mutable and places:
        declaration = "".join(kernel_name(instance.lowered_name))
        raise UnsupportedError(
            f"{declaration} is compiled after its module, so it has the module's variables at other addresses, and "
            f"{places[0]} could hold such an address. Add this line to the source: "
            f"template __global__ void {declaration};"
        )
    return [name for name in variables if not has_room(name)]


class Twins:
    def __init__(self, lock: threading.RLock, pairs: list[tuple[DeviceArray, DeviceArray]]) -> None:
        """Each pair is a variable of the module and the instance's copy. All of a module's twins share `lock`."""
        self._lock, self._pairs = lock, pairs

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Surrounds a launch of the instance."""
        # On the default stream, which every other stream takes turns with.
        with self._lock, on_stream(self._pairs[0][0].device, None):
            for original, twin in self._pairs:
                twin.copy_from(original)
            yield
            for original, twin in self._pairs:
                original.copy_from(twin)

    def redirect(self, address: int) -> int:
        """Moves a pointer argument from a variable to its twin, since writes to the original would be lost."""
        for original, twin in self._pairs:
            if 0 <= address - original.ptr < original.nbytes:
                return address - original.ptr + twin.ptr
        return address
