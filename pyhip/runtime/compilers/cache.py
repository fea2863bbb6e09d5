"""Compiled code on disk, shared by all processes.

An entry is a checksum, a line of JSON with the state of each included file, and the code object. It is replaced in one
rename, so readers need no lock. An entry that cannot be read or written only costs a compilation.
Each write evicts the entries that have gone unused for longest, once the folder is past its limits.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from pyhip.replacing import replace_file

MAX_CACHE_BYTES, MAX_CACHE_ENTRIES = 2**30, 10_000
_CHECKSUM_BYTES = 32
_SUFFIX = ".pyhip"
"""Nothing else is evicted, since the folder may hold other files too."""


def cache_folder() -> Path:
    if folder := os.environ.get("PYHIP_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "pyhip"  # noqa: PTH111


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:  # noqa: PTH123  # Paths cost more than the read.
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return None


def _stamp(path: str) -> list[int] | None:
    """It ends with the time of the last change, which no program can set back."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _is_unchanged(path: str, digest: str | None, stamp: list[int] | None) -> bool:
    # nvcc includes megabytes of its own headers, and the stamp spares reading them.
    return (stamp is not None and _stamp(path) == stamp) or _digest(path) == digest


def _evict_oldest(folder: Path) -> None:
    entries = []
    with os.scandir(folder) as listing:
        for file in listing:
            with contextlib.suppress(OSError):  # Another process may be evicting too.
                if file.name.endswith(_SUFFIX):
                    entries.append((file.stat().st_mtime_ns, file.stat().st_size, file.name))
    total_bytes = 0
    for rank, (_, nbytes, name) in enumerate(sorted(entries, reverse=True)):
        total_bytes += nbytes
        if total_bytes > MAX_CACHE_BYTES or rank >= MAX_CACHE_ENTRIES:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


class CacheEntry:
    def __init__(self, key: object) -> None:
        self.path = cache_folder() / (hashlib.sha256(ascii(key).encode()).hexdigest() + _SUFFIX)

    def _checksum(self, body: bytes) -> bytes:
        """It covers the name, so that a file which holds another entry's contents counts as damaged."""
        return hashlib.sha256(self.path.name.encode() + body).digest()

    def read(self) -> bytes | None:
        try:
            data = self.path.read_bytes()
        except OSError:
            return None
        checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if self._checksum(body) != checksum:
            return None
        states, _, image = body.partition(b"\n")
        if not all(_is_unchanged(*state) for state in json.loads(states)):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)  # Eviction goes by this time.
        return image

    def write(self, image: bytes, inputs: Iterable[Path], started_ns: int) -> None:
        """`inputs` may name files that are absent. The entry then holds only while they stay so."""
        with contextlib.suppress(OSError):
            states = []
            for path in map(str, inputs):
                digest, stamp = _digest(path), _stamp(path)
                if stamp and stamp[-1] > started_ns:  # It may not be what the compiler read.
                    return
                # Within the clock's tick, another change would leave the stamp as it is.
                states.append((path, digest, stamp if stamp and stamp[-1] < started_ns else None))
            body = json.dumps(states).encode() + b"\n" + image
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # With this suffix, what a killed process leaves behind is evicted in its turn.
            replace_file(self.path, self._checksum(body) + body, draft_suffix=_SUFFIX)
            _evict_oldest(self.path.parent)
