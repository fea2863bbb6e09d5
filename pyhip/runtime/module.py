"""Modules: the kernels and variables of one source file or code object."""

import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from pyhip.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    ClosedError,
    CompileError,
    DriverError,
    FormatError,
    UnknownNameError,
    UnsupportedError,
)
from pyhip.runtime.array import DeviceArray
from pyhip.runtime.code.code_object import KernelCode
from pyhip.runtime.code.names import demangle, kernel_name
from pyhip.runtime.compilers.build import changing_variables, compile_instance, compile_module, toolchain_for
from pyhip.runtime.compilers.pointers import pointers_to_named
from pyhip.runtime.compilers.source import PathLike, Source, read_file, string_list
from pyhip.runtime.compilers.toolchain import Toolchain
from pyhip.runtime.device import DeviceLike, device as find_device
from pyhip.runtime.image import Image
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.platforms.calls import NOT_FOUND
from pyhip.runtime.sanitizing import SanitizedKernel

MAX_CODE_OBJECT_BYTES = 2**31


def _squeezed(name: str) -> str:
    return "".join(name.split())


def _variables(image: Image) -> dict[str, DeviceArray]:
    """The bytes of each variable, by its C++ name. They keep the image loaded."""
    found = ((demangle(name), image.variable(name)) for name in image.code.variables)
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
        instances: Iterable[str] = (),
    ) -> None:
        self.device = image.device
        self._image: Image | None = image
        self._listed, self._origin, self._kernel_type = kernels, origin, kernel_type
        self._kernels: dict[str, Kernel] = {}
        self._instances, self._gave_symbol = list(instances), False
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
        with self._lock:
            variables, self._gave_symbol = _variables(self._open_image()), True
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
                return self._late_instance(name, pointer, *self._origin)
            except CompileError as error:
                if "<" in name:
                    raise CompileError(f"{unknown} Nor can it be instantiated: {error}") from None
            except (DriverError, FormatError) as error:  # On NVIDIA its address is not even in the image.
                if isinstance(error, DriverError) and error.status != NOT_FOUND:
                    raise
                raise UnknownNameError(f"{unknown} That is a function, but it is not __global__.") from None
        raise UnknownNameError(f"{unknown} A template needs its arguments, as in 'name<float>'.")

    def _late_instance(self, name: str, pointer: str, toolchain: Toolchain, source: Source) -> Kernel:
        """A code object of its own has its own copy of each variable, so it serves only a kernel that uses none.

        Copying the values to and fro would not do: an address can hide in any bytes, and would lead to the other copy.
        """
        image = Image(self.device, compile_instance(toolchain, source, pointer))
        code = image.code.kernels[image.code.described["0"]]
        full_name = "".join(kernel_name(code.lowered_name))
        if listed := self._find_listed(full_name):  # It is another spelling of one that the module has.
            return self._kernel_type(self._open_image(), listed)
        kernel = self._kernel_type(image, code)
        try:
            variables = changing_variables(toolchain, source, pointer)
        except CompileError:  # Some inline assembly compiles only when optimised.
            variables = ["the variables"]
        if not variables:
            return kernel
        if self._kernels or self._gave_symbol:
            spelling = name if "<" in name else full_name
            raise UnsupportedError(
                f"{name} may use {variables[0]} of a module that is in use, and a kernel compiled now would get "
                f"another copy of it. Name it when you compile: pyhip.compile(..., instances=[{spelling!r}])."
            )
        # Nobody has the address of a variable yet, so the module can still be replaced as a whole.
        self._image = Image(self.device, compile_module(toolchain, source, [*self._instances, pointer]))
        self._listed = self._image.code.kernels
        return self[full_name]


def _pointer_to_instance(name: str) -> str:
    if "<" not in name or not (pointers := pointers_to_named(name)):
        raise ArgumentValueError(
            f"{name!r} in instances is not a template with its arguments, as 'name<float>' or 'name<>'"
        )
    return pointers[0]


def compile(
    source: PathLike,
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[PathLike] = (),
    options: Iterable[str] = (),
    *,
    instances: Iterable[str] = (),
    sanitize: bool = False,
    device: DeviceLike = None,
) -> Module:
    """Compiles HIP source, given as text or as a path, for a device. Results are cached on disk.

    `instances` names template kernels to compile with it, which those that use its variables need.
    With `sanitize`, on the CPU platform, a launch raises at the first access outside its arrays.
    """
    checked, target = Source.of(source, defines, include_dirs, options), find_device(device)
    toolchain = toolchain_for(target, sanitize)
    pointers = [_pointer_to_instance(name) for name in string_list(instances, "instances")]
    image = Image(target, compile_module(toolchain, checked, pointers))
    return Module(image, image.code.kernels, (toolchain, checked), SanitizedKernel if sanitize else Kernel, pointers)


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
