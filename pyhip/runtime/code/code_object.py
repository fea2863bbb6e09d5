"""What a code object holds for one device. A runtime takes no length with an image, so this looks first."""

import io
import struct
from typing import Any, NamedTuple

from pyhip.errors import Error, FormatError, WrongTargetError
from pyhip.runtime.code import containers, elf, msgpack
from pyhip.runtime.code.elf import Elf
from pyhip.runtime.code.signature import Parameter, parse_signature, sized_parameter
from pyhip.runtime.code.targets import suits

_KERNEL_PREFIX, _SIGNATURE_PREFIX = "hipkern_kernel_", "hipkern_signature_"
_CPU_MODULE_MARK = "hipkern_module_v3"
_AMD_METADATA_NOTE = (b"AMDGPU", 32)
_CUDA_ENTRY_FLAG = 0x10


class KernelCode(NamedTuple):
    lowered_name: str
    entry: str
    """The name that the runtime finds it by."""
    parameters: tuple[Parameter, ...]


class CodeObject(NamedTuple):
    image: bytes
    """The bytes to hand to the runtime."""
    kernels: dict[str, KernelCode]
    """By lowered name. On NVIDIA only the described ones are here, and the driver lists the rest."""
    described: dict[str, str]
    """The lowered name behind each identifier of HIPKERN_DESCRIBE."""
    variables: list[str]


def read_code_object(data: bytes, platform: str, architecture: str) -> CodeObject:
    try:
        image, code = _choose_image(data, platform, architecture)
        return _read_elf(image, code, platform, architecture) if code else CodeObject(image, {}, {}, [])
    except Error:
        raise
    except (struct.error, LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(f"the code object is damaged ({error!r}). Copy or build it again.") from error


def amd_metadata(code: Elf) -> Any:
    """A code object that was linked from several objects has a note from each."""
    found = (contents for owner, kind, contents in code.notes() if (owner, kind) == _AMD_METADATA_NOTE)
    notes = [msgpack.decode(io.BytesIO(contents)) for contents in found]
    if not notes or "amdhsa.target" not in notes[0]:
        raise FormatError("the code object names no target. Build it again, as code object version 4 or later.")
    return notes[0] | {"amdhsa.kernels": [kernel for note in notes for kernel in note.get("amdhsa.kernels", ())]}


def kernel_records(code: Elf) -> dict[str, elf.Symbol]:
    """The variables that HIPKERN_DESCRIBE defined to point at kernels, by their identifiers."""
    return {
        name.removeprefix(_KERNEL_PREFIX): symbol
        for name, symbol in code.symbols.items()
        if name.startswith(_KERNEL_PREFIX)
    }


def described_parameters(code: Elf, identifier: str) -> tuple[Parameter, ...]:
    return parse_signature(code.value_of(code.symbols[_SIGNATURE_PREFIX + identifier]))


def gpu_kernel_names(code: Elf) -> list[str]:
    if code.platform == "amd":
        return [kernel[".name"] for kernel in amd_metadata(code)["amdhsa.kernels"]]
    return [
        name for name, symbol in code.symbols.items() if symbol.kind == elf.FUNCTION and symbol.other & _CUDA_ENTRY_FLAG
    ]


def _wrong_target(built_for: str, architecture: str) -> WrongTargetError:
    return WrongTargetError(
        f"the code object was built for {built_for}, but the device is {architecture}. "
        "Build it for that device, or use pyhip.compile on its source."
    )


def _choose_image(data: bytes, platform: str, architecture: str) -> tuple[bytes, Elf | None]:
    """The bytes to load, and the ELF file that says what is in them, if there is one to read."""
    if data.startswith(elf.MAGIC):
        code = Elf(data)
        if code.platform != platform:
            raise _wrong_target(f"the {code.platform} platform", architecture)
        return data, code
    if data.startswith(containers.BUNDLE_MAGIC):
        entries = containers.bundle_entries(data)
        suitable = [target for target in entries if suits(target, architecture)]
        if not suitable:
            raise _wrong_target(", ".join(entries) or "no GPU", architecture)
        # An exact target beats a generic one.
        return _choose_image(entries[min(suitable, key=lambda target: target.count("generic"))], platform, architecture)
    if data.startswith(b"CCOB"):
        raise FormatError("a compressed offload bundle cannot be checked. Build it again without --offload-compress.")

    is_fatbin, is_ptx = data.startswith(containers.FATBIN_MAGIC), b".version" in data and b".entry" in data
    if not is_fatbin and not is_ptx:
        raise FormatError(
            "this is not a code object: not ELF, an offload bundle, a fatbin or PTX. For source, use pyhip.compile."
        )
    if platform != "nvidia":
        raise _wrong_target("the nvidia platform", architecture)
    cubins = (
        [Elf(entry) for entry in containers.fatbin_entries(data) if entry.startswith(elf.MAGIC)] if is_fatbin else []
    )
    return data, cubins[0] if cubins else None


def _read_elf(image: bytes, code: Elf, platform: str, architecture: str) -> CodeObject:
    kernels = {}
    if platform == "cpu" and _CPU_MODULE_MARK not in code.symbols:
        raise FormatError(
            "this shared object is not a module of this version of pyhip. Use pyhip.compile on its source."
        )
    if platform == "amd":
        metadata = amd_metadata(code)
        if not suits(target := containers.amd_target(metadata["amdhsa.target"]), architecture):
            raise _wrong_target(target, architecture)
        for kernel in metadata["amdhsa.kernels"]:
            kernels[kernel[".name"]] = KernelCode(kernel[".name"], kernel[".name"], amd_parameters(kernel))

    described = {}
    for identifier, record in kernel_records(code).items():
        # On AMD the address of a kernel is that of its descriptor.
        lowered = described[identifier] = code.pointed_at_by(record).removesuffix(".kd")
        parameters = described_parameters(code, identifier)
        kernels[lowered] = KernelCode(lowered, record.name if platform == "cpu" else lowered, parameters)
    return CodeObject(image, kernels, described, _variables(code))


def amd_parameters(kernel: Any) -> tuple[Parameter, ...]:
    return tuple(
        sized_parameter(argument[".size"], "pointer" if argument[".value_kind"] == "global_buffer" else "value")
        for argument in kernel.get(".args", ())
        if not argument[".value_kind"].startswith("hidden_")
    )


def _variables(code: Elf) -> list[str]:
    """The symbols that may be users' variables. The runtime has the last word, since it may not export them all."""
    return [
        name
        for name, symbol in code.symbols.items()
        if symbol.kind == elf.OBJECT
        and symbol.section
        and symbol.size
        and not name.startswith(("hipkern_", "_ZN7hipkern", "__", "$", "."))
        and not name.endswith(".kd")
        and not name.startswith(("completed.", "DW.ref."))  # The C++ runtime's own.
        and (code.platform != "cpu" or code.section_flags(symbol) & elf.SECTION_WRITABLE)
    ]
