"""What every compiler offers."""

from abc import ABC, abstractmethod
from pathlib import Path

from pyhip.runtime.code.code_object import gpu_kernel_names
from pyhip.runtime.code.elf import Elf
from pyhip.runtime.compilers.workspace import DEPENDENCIES, Workspace
from pyhip.runtime.native import SOURCES

# What the platforms without HIP's own headers share.
PORTABLE_HEADERS = SOURCES / "portable" / "include"
LANGUAGE_STANDARD = "-std=c++17"
LIST_DEPENDENCIES = ("-MMD", "-MF", DEPENDENCIES)


class Toolchain(ABC):
    """A compiler, and the targets that it builds for."""

    takes_host_code = True
    survey_shows_references = True

    def __init__(self, compiler: Path, targets: tuple[str, ...], header_dirs: tuple[Path, ...] = ()) -> None:
        self.compiler, self.targets, self.header_dirs = compiler, targets, header_dirs

    @abstractmethod
    def build(self, workspace: Workspace) -> bytes:
        """Compiles a user's source, for one target."""

    @abstractmethod
    def build_builtin(self, workspace: Workspace) -> bytes:
        """Compiles one of pyhip's own sources, for all the targets."""

    @abstractmethod
    def survey(self, workspace: Workspace) -> bytes:
        """Compiles a user's source to be read and not run: unoptimised, with a section for each function."""

    def list_kernels(self, workspace: Workspace) -> list[str]:
        """The lowered names of the kernels that a user's source defines."""
        return gpu_kernel_names(Elf(self.build(workspace)))

    def identity(self) -> str:
        """Changes whenever the same source might compile differently."""
        # These files hold the flags.
        files = [self.compiler.resolve(), *sorted(Path(__file__).parent.glob("*.py"))]
        stamps = [(str(file), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]]
        return repr((type(self).__name__, vars(self), stamps))
