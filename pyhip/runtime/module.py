"""Modules: the kernels and variables of one source file or code object."""

import os
import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from pyhip.errors import ArgumentTypeError, ClosedError, CompileError, DriverError, FormatError, UnknownNameError
from pyhip.runtime.array import DeviceArray
from pyhip.runtime.code.code_object import KernelCode, read_code_object
from pyhip.runtime.code.names import demangle, kernel_name
from pyhip.runtime.code.signature import Parameter
from pyhip.runtime.compilers.build import compile_instance, compile_module, compile_variable_types, toolchain_for
from pyhip.runtime.compilers.pointers import pointers_to_named
from pyhip.runtime.compilers.source import PathLike, Source, read_file
from pyhip.runtime.compilers.toolchain import Toolchain
from pyhip.runtime.device import DeviceLike, device as find_device
from pyhip.runtime.image import Image
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.platforms.calls import NOT_FOUND
from pyhip.runtime.sanitizing import SanitizedKernel
from pyhip.runtime.twins import Twins, variables_to_mirror

MAX_CODE_OBJECT_BYTES = 2**31
# nvcc puts the variables of an unnamed namespace into one whose name can differ between two compilations.
_NVCC_FILE_SCOPE = re.compile(r"\b_INTERNAL_\w+::")
_NAME_OF_VARIABLE = re.compile(r"[\w:]+(<[^()]*>)?")


def _squeezed(name: str) -> str:
    return "".join(name.split())


def _variables(image: Image) -> dict[str, DeviceArray]:
    """The bytes of each variable, by its C++ name. They keep the image loaded."""
    found = ((_NVCC_FILE_SCOPE.sub("", demangle(name)), image.variable(name)) for name in image.code.variables)
    return {
        name: DeviceArray(image.device, image, place[0], (place[1],), (1,), np.dtype(np.uint8))
        for name, place in found
        if place
    }


class Module:
    """`module["name"]` is a kernel, and `module.symbol("name")` a variable."""

    def __init__(
        self,
        image: Image,
        kernels: dict[str, KernelCode],
        origin: tuple[Toolchain, Source] | None,
        kernel_type: type[Kernel] = Kernel,
    ) -> None:
        self.device = image.device
        self._image: Image | None = image
        self._listed, self._origin, self._kernel_type = kernels, origin, kernel_type
        self._kernels: dict[str, Kernel] = {}
        self._lock = threading.RLock()

    @property
    def kernel_names(self) -> list[str]:
        """The kernels that the source defines or instantiates. An overloaded one has its parameters too."""
        names = [kernel_name(lowered) for lowered in self._listed]
        bare = [name.name for name in names]
        return sorted("".join(name) if bare.count(name.name) > 1 else name.name for name in names)

    def __getitem__(self, name: str) -> Kernel:
        """Finds a kernel by its C++ name. A template instance, such as "reduce<float, 256>", is compiled if need be."""
        if not isinstance(name, str):
            raise ArgumentTypeError(
                f"a module's kernels go by name, such as those in its kernel_names, not by {name!r}"
            )
        self.device.driver.refuse_if_forked()
        with self._lock:
            image = self._open_image()
            if name not in self._kernels:
                code = self._find_listed(name)
                self._kernels[name] = self._kernel_type(image, code) if code else self._instance(name)
            return self._kernels[name]

    def symbol(self, name: str, dtype: DTypeLike = np.uint8) -> DeviceArray:
        """A `__device__` or `__constant__` variable, as a flat array of `dtype`."""
        variables = _variables(self._open_image())
        if name not in variables:
            raise UnknownNameError(f"there is no variable {name!r}. The module has: {', '.join(variables) or 'none'}.")
        return variables[name].view(dtype)

    def close(self) -> None:
        """Ends the use of the module and its kernels. Its code is unloaded once no `symbol` array needs it."""
        with self._lock:
            for kernel in self._kernels.values():
                kernel.close()
            self._kernels.clear()
            self._image = None

    def __enter__(self) -> "Module":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Module of {', '.join(self.kernel_names) or 'templates'} on {self.device}>"

    def _open_image(self) -> Image:
        if self._image is None:
            raise ClosedError("this module is closed. Use it before close(), or compile it again.")
        return self._image

    def _find_listed(self, name: str) -> KernelCode | None:
        def spellings(lowered: str) -> tuple[str, ...]:
            bare, parameters = kernel_name(lowered)
            return lowered, _squeezed(bare), _squeezed(bare + parameters)

        matches = [code for lowered, code in self._listed.items() if _squeezed(name) in spellings(lowered)]
        if len(matches) > 1:
            choices = " or ".join(sorted(repr("".join(kernel_name(code.lowered_name))) for code in matches))
            raise UnknownNameError(f"{name!r} is overloaded. Ask for {choices}.")
        return matches[0] if matches else None

    def _instance(self, name: str) -> Kernel:
        unknown = f"there is no kernel {name!r}. The module has: {', '.join(self.kernel_names) or 'none'}."
        if not self._origin:
            raise UnknownNameError(unknown)
        for pointer in pointers_to_named(name):
            try:
                return self._kernel_of(Image(self.device, compile_instance(*self._origin, pointer)))
            except CompileError as error:
                if "<" in name:
                    raise CompileError(f"{unknown} Nor can it be instantiated: {error}") from None
            except (DriverError, FormatError) as error:  # On NVIDIA its address is not even in the image.
                if isinstance(error, DriverError) and error.status != NOT_FOUND:
                    raise
                raise UnknownNameError(f"{unknown} That is a function, but it is not __global__.") from None
        raise UnknownNameError(f"{unknown} A template needs its arguments, as in 'name<float>'.")

    def _kernel_of(self, image: Image) -> Kernel:
        """The one kernel that an image describes, if it was compiled later than the module."""
        code = image.code.kernels[image.code.described["0"]]
        if code.lowered_name in self._listed:  # It is another spelling of one that the source instantiates itself.
            return self._kernel_type(self._open_image(), self._listed[code.lowered_name])
        originals = _variables(self._open_image())
        twins = {name: twin for name, twin in _variables(image).items() if name in originals}
        mirrored = variables_to_mirror(code, twins, self._types_of(originals))
        pairs = [(originals[name], twins[name]) for name in mirrored]
        return self._kernel_type(image, code, Twins(self._lock, pairs) if pairs else None)

    def _types_of(self, variables: Iterable[str]) -> dict[str, Parameter]:
        """Each as a pointer to its elements. One that the source hides, as it does a function's own, is left out."""
        assert self._origin
        if not (names := sorted(name for name in variables if _NAME_OF_VARIABLE.fullmatch(name))):
            return {}
        try:
            data = compile_variable_types(*self._origin, names)
        except CompileError:
            return {}
        code = read_code_object(data, self.device.platform, self.device.hardware.architecture)
        return dict(zip(names, code.kernels[code.described["0"]].parameters, strict=True))


def compile(
    source: PathLike,
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathLike] = (),
    options: Iterable[str] = (),
    *,
    sanitize: bool = False,
    device: DeviceLike = None,
) -> Module:
    """Compiles HIP source, given as text or as a path, for a device. Results are cached on disk.

    With `sanitize`, on the CPU platform, a launch raises at the first access outside its arrays.
    """
    checked, target = Source.of(source, defines, include_dirs, options), find_device(device)
    toolchain = toolchain_for(target, sanitize)
    image = Image(target, compile_module(toolchain, checked))
    return Module(image, image.code.kernels, (toolchain, checked), SanitizedKernel if sanitize else Kernel)


def load(code_object: PathLike | bytes, *, device: DeviceLike = None) -> Module:
    """Loads a code object that was built elsewhere: an offload bundle or ELF file for AMD, a cubin, fatbin or PTX."""
    if isinstance(code_object, str | os.PathLike):
        data = read_file(Path(code_object), MAX_CODE_OBJECT_BYTES)
    elif isinstance(code_object, bytes | bytearray | memoryview):
        data = bytes(code_object)
    else:
        raise ArgumentTypeError(f"load takes a path or bytes, not {type(code_object).__name__}")
    image = Image(find_device(device), data)
    return Module(image, image.undescribed_kernels() | image.code.kernels, None)
