"""Loads pyhip's own kernels."""

import functools
import threading

from pyhip.errors import FormatError
from pyhip.runtime.device import Device
from pyhip.runtime.image import Image
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.native import NATIVE, SOURCES, built

_images: dict[tuple[Device, str], Image] = {}
_loading = threading.Lock()


def _load_image(device: Device, file: str) -> Image:
    try:
        return Image(device, (NATIVE / device.platform / f"{file}.co").read_bytes())
    except (FileNotFoundError, FormatError):  # Also another target, or PTX that is newer than the driver.
        # Imported here, since a program that compiles nothing should not pay for loading the compilers' code.
        from pyhip.runtime.compilers.build import compile_builtin, toolchain_for
        from pyhip.runtime.compilers.source import Source

        return Image(device, compile_builtin(toolchain_for(device), Source.of(built(SOURCES / f"{file}.hip"))))


def _image(device: Device, file: str) -> Image:
    device.driver.refuse_if_forked()
    with _loading:
        if (device, file) not in _images:
            _images[device, file] = _load_image(device, file)
    return _images[device, file]


@functools.cache
def builtin_kernel(device: Device, file: str, name: str) -> Kernel:
    """The kernel `name` of hipkern/`file`.hip, from what `make` built, or else compiled now."""
    image = _image(device, file)
    return Kernel(image, image.code.kernels[name])
