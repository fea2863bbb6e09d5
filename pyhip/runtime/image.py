"""A code object that is loaded on a device."""

import ctypes

from pyhip.errors import DriverError, FormatError, WrongTargetError
from pyhip.runtime.api import query_handle
from pyhip.runtime.code.code_object import KernelCode, read_code_object
from pyhip.runtime.code.signature import sized_parameter
from pyhip.runtime.device import Device
from pyhip.runtime.handles import Handle, Resource, when_idle
from pyhip.runtime.platforms.calls import NO_BINARY_FOR_DEVICE, NOT_FOUND

# Invalid value, invalid image, invalid PTX, PTX from a newer toolkit, and invalid source.
_BAD_IMAGE_STATUSES = (1, 200, 218, 222, 300)


class Image(Handle):
    def __init__(self, device: Device, data: bytes) -> None:
        self.device = device
        # The code object stays referenced, since not every runtime promises to copy it.
        self.code = read_code_object(data, device.platform, device.hardware.architecture)
        api = device.api
        try:
            module = Resource(api.driver, when_idle(api, api.module_unload), api.module_load, self.code.image)
        except DriverError as error:
            remedy = "Build it for that device, or use pyhip.compile on its source."
            if error.status == NO_BINARY_FOR_DEVICE:
                raise WrongTargetError(f"the code object has no code for {device}: {error}. {remedy}") from None
            if error.status in _BAD_IMAGE_STATUSES:
                raise FormatError(f"the code object does not load on {device}: {error}. {remedy}") from None
            raise
        super().__init__(module)

    def undescribed_kernels(self) -> dict[str, KernelCode]:
        listed = self.device.api.run(lambda: self.device.driver.list_functions(self.handle))
        return {
            name: KernelCode(name, name, tuple(map(sized_parameter, sizes)))
            for name, sizes in listed.items()
            if name not in self.code.kernels
        }

    def function(self, entry: str) -> int:
        return query_handle(self.device.api.module_function, self.handle, entry.encode())

    def variable(self, lowered_name: str) -> tuple[int, int] | None:
        """The address and size of a variable, unless the runtime does not export it."""
        address, nbytes = ctypes.c_void_p(), ctypes.c_size_t()
        try:
            self.device.api.module_variable(address, nbytes, self.handle, lowered_name.encode())
        except DriverError as error:
            if error.status != NOT_FOUND:
                raise
            return None
        return address.value or 0, nbytes.value
