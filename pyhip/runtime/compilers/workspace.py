"""The temporary folder in which one compilation runs."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pyhip.errors import CompileError, PlatformError
from pyhip.runtime.compilers.source import Source

UNIT = "pyhip_unit.hip"
OUTPUT = "pyhip_unit.out"
DEPENDENCIES = "pyhip_unit.d"
COMPILE_TIMEOUT_S = 1800
_STOPPING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGXCPU, signal.SIGXFSZ)
# How the drivers of g++, clang and nvcc say that one of their programs was stopped, whatever the source.
_STOPPED = re.compile(
    r"(?:^|error: |command: )(?:Killed|Terminated)\b|died due to signal (?:9|15)\b|File size limit exceeded"
    r"|virtual memory exhausted|out of memory allocating|LLVM ERROR: out of memory|Cannot allocate memory"
    r"|No space left on device|Disk quota exceeded|File too large",
    re.MULTILINE,
)


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder that is locked while in use. A lock ends with its process, so any folder without one is removed."""
    # Other machines may share TMPDIR, but not its locks.
    prefix = f"pyhip-compile-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(folder)
    while True:
        with tempfile.TemporaryDirectory(prefix=prefix) as name, contextlib.ExitStack() as lock:
            with contextlib.suppress(OSError):  # Where locks do not work, nobody removes it either.
                lock.enter_context(_locked(Path(name), fcntl.LOCK_EX))
            if Path(name).exists():  # Or another process came by before it was locked.
                yield Path(name)
                return


@contextlib.contextmanager
def _locked(folder: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


class Workspace:
    """Compilers run in `folder`, read UNIT, and write OUTPUT and DEPENDENCIES."""

    def __init__(self, folder: Path, source: Source, include_dirs: Sequence[Path]) -> None:
        self.folder, self.title, self.options = folder, source.title, list(source.options)
        # nvcc hands its paths to a shell, and a list of dependencies cannot spell every name. Through links, neither
        # sees a folder name of the user's.
        self._links: dict[str, Path] = {}
        self.include_flags = [f"-I{self.link_to(target)}" for target in include_dirs]
        # With -I, a program called `random` beside the source would pass for the standard header.
        self.quote_flags = [f"-iquote{self.link_to(source.folder)}"] if source.folder else []

    def link_to(self, target: Path) -> str:
        """A short, plain name for a file or folder."""
        link = f"pyhip_link_{len(self._links)}"
        (self.folder / link).symlink_to(target)
        self._links[link] = target
        return link

    def path_map_flags(self) -> list[str]:
        """Make `__FILE__` and debugging information name the real folders. Not for nvcc."""
        # The compiler splits such a flag at its last "=", and lets the last one that matches win.
        links = [
            f"-ffile-prefix-map={link}/={target}/" for link, target in self._links.items() if "=" not in str(target)
        ]
        return [f"-ffile-prefix-map={self.folder.resolve()}=.", *links]

    def write_unit(self, text: str) -> None:
        self.write_text(UNIT, text)

    def write_text(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text, encoding="utf-8", errors="surrogateescape")

    def read_text(self, name: str) -> str:
        return self.read(name).decode("utf-8", "surrogateescape")

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def run(self, *command: str | Path) -> None:
        """A CompileError is a verdict on the source, from which callers draw conclusions. No other failure is one."""
        try:
            # In a group of its own, so that an interrupt ends the compiler's own children too.
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | {"TMPDIR": ".", "LANGUAGE": "en"},  # pyhip reads its messages.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise PlatformError(f"the compiler cannot be started: {error}") from None
        with process:
            try:
                output = process.communicate(timeout=COMPILE_TIMEOUT_S)[0]
            except subprocess.TimeoutExpired:
                raise PlatformError(
                    f"compiling {self.title} took over {COMPILE_TIMEOUT_S} s. Split the source."
                ) from None
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if not process.returncode:
            return
        killed = f"The compiler was ended by signal {-process.returncode}." if process.returncode < 0 else ""
        diagnostics = (self._real_paths(output.decode(errors="replace")) + killed).strip()
        if -process.returncode in _STOPPING_SIGNALS or _STOPPED.search(diagnostics):
            raise PlatformError(
                f"cannot compile {self.title}: the compiler was stopped. Try again, with enough free memory and with "
                f"room in TMPDIR.\n{diagnostics}"
            )
        raise CompileError(f"cannot compile {self.title}:\n{diagnostics}")

    def _real_paths(self, text: str) -> str:
        return re.sub(r"pyhip_link_\d+", lambda link: str(self._links.get(link[0], link[0])), text)

    def included_files(self) -> list[Path]:
        """The files that the last compilation read, but for the compiler's own headers."""
        rule = os.fsdecode(self.read(DEPENDENCIES)).replace("\\\n", " ").partition(": ")[2]
        names = (re.sub(r"\\([ #])", r"\1", name).replace("$$", "$") for name in re.findall(r"(?:\\ |\S)+", rule))
        paths = (Path(self._real_paths(name.removeprefix("./"))) for name in names)
        return [path for path in paths if path.is_absolute() and path.is_file()]
