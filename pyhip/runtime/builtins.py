"""Loads pyhip's own kernels."""

import functools
import lzma
import threading

from pyhip.errors import FormatError, OutOfMemoryError
from pyhip.runtime.device import Device
from pyhip.runtime.image import Image
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.native import NATIVE, SOURCES, built
from pyhip.runtime.platforms.calls import OUT_OF_MEMORY

_SUFFIX = ".co.xz"
_images: dict[tuple[Device, str], Image] = {}
_loading = threading.Lock()


def built_files(platform: str) -> list[str]:
    return sorted(path.name.removesuffix(_SUFFIX) for path in (NATIVE / platform).glob(f"*{_SUFFIX}"))


def built_code(platform: str, file: str) -> bytes:
    """The code object that `make` built from hipkern/`file`.hip."""
    try:
        return lzma.decompress((NATIVE / platform / f"{file}{_SUFFIX}").read_bytes())
    except MemoryError:  # It has no message.
        raise OutOfMemoryError(
            f"the host is out of memory to unpack pyhip's {file} kernels. Free 16 MiB, or raise its limit.",
            OUT_OF_MEMORY,
        ) from None


def _load_image(device: Device, file: str) -> Image:
    try:
        return Image(device, built_code(device.platform, file))
    except (FileNotFoundError, lzma.LZMAError, FormatError):  # Also another target, or PTX newer than the driver.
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
