"""A connection to the store's SQLite file, with its log and its locks.

At rest the store is one plain file, fit for version control and read-only folders. From the first write until the last
user closes it, it has a write-ahead log beside it, so that a commit is safe without waiting for the disk.
"""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

_BUSY_TIMEOUT_S = 60.0
_TIDYING_ATTEMPTS = 8
# Up to SQLite 3.51.2, a checkpoint that runs beside a write can corrupt the file. The automatic ones can run so, and
# this kind holds the writers back.
_CHECKPOINT, _COMMITS_PER_CHECKPOINT = "PRAGMA wal_checkpoint(RESTART)", 256
_T = TypeVar("_T")

in_use = threading.RLock()
"""Held around each use of a connection, and across a fork."""
_open: set["Connection"] = set()


class Connection:
    """It opens the file at its first use, and again at the first after `release`."""

    def __init__(self, path: Path, writable: bool) -> None:
        self._path = Path(os.path.realpath(path))  # SQLite puts the log beside what a link leads to.
        # Even a reader may have to roll back what a killed writer left, so neither asks for mode=ro.
        self._mode = "rwc" if writable else "rw"
        self._raw: sqlite3.Connection | None = None
        self._has_log, self._commits = False, 0
        self.tidies_up = False
        """Whether releasing it may change the file, to remove the log."""

    def execute(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        return self._opened().execute(statement, values).fetchall()

    def transact(self, work: Callable[[], _T]) -> _T:
        """It takes `work`, since a generator's `with` block could leave the transaction open after Ctrl-C."""
        with self._opened():
            self.execute("BEGIN IMMEDIATE")
            result = work()
        self._commits += 1
        if self._commits % _COMMITS_PER_CHECKPOINT == 0:
            with contextlib.suppress(sqlite3.Error):  # The commit stands without it.
                self.execute(_CHECKPOINT)
        return result

    def start_log(self) -> None:
        deadline = time.monotonic() + _BUSY_TIMEOUT_S
        while not self._has_log:
            try:
                if self.execute("PRAGMA journal_mode = WAL") == [(b"wal",)]:
                    self.execute("PRAGMA synchronous = NORMAL")
                    self.execute("PRAGMA wal_autocheckpoint = 0")
                self._has_log = True
            except sqlite3.OperationalError as error:  # SQLite does not wait for this lock by itself.
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.002)

    def release(self) -> None:
        with in_use:
            if self._raw and self.tidies_up:
                self._remove_log()
            self._disconnect()

    def _remove_log(self) -> None:
        """This fails while others have the file open. Then the last of them does it."""
        for _ in range(_TIDYING_ATTEMPTS):
            with contextlib.suppress(sqlite3.Error):
                self.execute(_CHECKPOINT)
                self.execute("PRAGMA busy_timeout = 0")
                self.execute("PRAGMA journal_mode = DELETE")
                return
            self._disconnect()
            # If those others have gone meanwhile, so has the log, but the file is still marked as needing one.
            if Path(f"{self._path}-wal").exists():
                return

    def _opened(self) -> sqlite3.Connection:
        if not self._raw:
            uri = f"{self._path.as_uri()}?mode={self._mode}"
            self._raw = sqlite3.connect(
                uri, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True
            )
            self._raw.text_factory = bytes
            self._mode = "rw"  # A file that has gone since is not made anew.
            _open.add(self)
        return self._raw

    def _disconnect(self) -> None:
        if self._raw:
            self._raw.close()
        self._raw, self._has_log = None, False
        _open.discard(self)


def _release_all() -> None:
    """A child inherits SQLite's notes of the locks that it holds, but not the locks. Even a new connection would trust
    those notes, and write to a log that the parent is free to delete.
    """
    in_use.acquire()
    for connection in list(_open):
        connection.release()


os.register_at_fork(before=_release_all, after_in_parent=in_use.release, after_in_child=in_use.release)
