"""The store's SQLite file. docs/reproducing.md describes its format, which every later version must still read."""

import contextlib
import json
import sqlite3
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pyhip.errors import ClosedError, FormatError, StoreError
from pyhip.repro.connection import Connection, in_use
from pyhip.repro.fingerprint import Fingerprint

_APPLICATION_ID = int.from_bytes(b"pHIP", "big")
_FORMAT_VERSION = 1
_HASH_ALGORITHM = "splitmix64-position-sum"
_SIGNS_OF_DAMAGE = ("malformed", "no such table", "no such column", "unsupported file format")
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_FORMAT_VERSION}",
    "CREATE TABLE about (hash_algorithm TEXT NOT NULL)",
    f"INSERT INTO about VALUES ('{_HASH_ALGORITHM}')",
    "CREATE TABLE records (id INTEGER PRIMARY KEY, key TEXT NOT NULL, model TEXT NOT NULL, record TEXT NOT NULL, "
    "checksum INTEGER NOT NULL)",
    "CREATE INDEX records_by_key ON records (key, model)",
)
# Text goes in and out as bytes, because the sqlite3 module refuses the lone surrogates that file names can hold.
_SELECT = "SELECT record, checksum FROM records WHERE key = CAST(? AS TEXT) AND model = CAST(? AS TEXT) ORDER BY id"
_INSERT = "INSERT INTO records VALUES (NULL, CAST(? AS TEXT), CAST(? AS TEXT), CAST(? AS TEXT), ?)"


@dataclass(frozen=True)
class Record:
    """The bits of one key on one model of device, at one time."""

    recorded_at: str
    environment: dict[str, str]
    inputs: dict[str, Fingerprint]
    outputs: dict[str, Fingerprint]

    def to_json(self) -> bytes:
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        arrays = {side: {name: array._asdict() for name, array in named.items()} for side, named in sides.items()}
        fields = {"recorded_at": self.recorded_at, "environment": self.environment, **arrays}
        return json.dumps(fields, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Record":
        fields = json.loads(text)
        inputs, outputs = (
            {
                name: Fingerprint(array["dtype"], tuple(array["shape"]), array["digest"], tuple(array["slabs"]))
                for name, array in fields[side].items()
            }
            for side in ("inputs", "outputs")
        )
        return cls(fields["recorded_at"], fields["environment"], inputs, outputs)


def _encoded(*texts: str) -> list[bytes]:
    return [text.encode("utf-8", "surrogatepass") for text in texts]


def _checksum(*columns: bytes) -> int:
    return zlib.crc32(b"\0".join(columns))


class Database:
    def __init__(self, path: Path, writable: bool) -> None:
        self._path, self._connection = path, Connection(path, writable)
        self._close = weakref.finalize(self, self._connection.release)
        try:
            with in_use, self._while_open():
                if writable:
                    path.parent.mkdir(parents=True, exist_ok=True)
                if writable and self._is_blank():
                    self._connection.transact(self._create)
                self._verify()
        except BaseException:
            self._close()
            raise
        self._connection.tidies_up = True  # A reader may be the last to leave.

    def close(self) -> None:
        self._close()

    def latest(self, key: str, model: str) -> Record | None:
        records = self._select(f"{_SELECT} DESC LIMIT 1", key, model)
        return records[0] if records else None

    def history(self, key: str, model: str) -> list[Record]:
        return self._select(_SELECT, key, model)

    def append(self, key: str, model: str, record: Record, after: Record | None) -> bool:
        """Adds a record, unless someone else has added one since `after` was read."""
        columns = [*_encoded(key, model), record.to_json()]

        def insert() -> bool:
            if is_unchanged := self.latest(key, model) == after:
                self._connection.execute(_INSERT, (*columns, _checksum(*columns)))
            return is_unchanged

        with in_use, self._while_open():
            self._connection.start_log()
            return self._connection.transact(insert)

    def _select(self, query: str, key: str, model: str) -> list[Record]:
        identity = _encoded(key, model)
        with in_use, self._while_open():
            rows = self._connection.execute(query, identity)
        if any(not isinstance(text, bytes) or _checksum(*identity, text) != checksum for text, checksum in rows):
            raise self._damaged(f"the record of {key!r} does not match its checksum")
        return [Record.from_json(text) for text, _ in rows]

    def _value(self, query: str) -> object:
        rows = self._connection.execute(query)
        return rows[0][0] if rows else None

    def _is_blank(self) -> bool:
        self._value("PRAGMA schema_version")  # Reading rolls back a creation that was cut short.
        return self._path.stat().st_size == 0

    def _create(self) -> None:
        if self._is_blank():  # Or another process was quicker.
            for statement in _SCHEMA:
                self._connection.execute(statement)

    def _verify(self) -> None:
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise self._foreign()
        version = self._value("PRAGMA user_version")
        if version != _FORMAT_VERSION:
            raise FormatError(
                f"{self._path} is a store of format {version}, but this pyhip reads format {_FORMAT_VERSION}. "
                "Upgrade pyhip. The file was not changed."
            )
        # A damaged key would look like a missing record, and be recorded afresh. The index holds a second copy of it.
        verdict = self._value("PRAGMA integrity_check(1)")
        if verdict != b"ok":
            raise self._damaged("it fails SQLite's integrity check")
        if self._value("SELECT hash_algorithm FROM about") != _HASH_ALGORITHM.encode():
            raise FormatError(
                f"the store {self._path} names another hash algorithm than this pyhip's {_HASH_ALGORITHM}. "
                "Upgrade pyhip, or use another file. This one was not changed."
            )

    @contextlib.contextmanager
    def _while_open(self) -> Iterator[None]:
        """Translates errors. It holds no lock, which a generator could keep after Ctrl-C."""
        if not self._close.alive:
            raise ClosedError(f"the store {self._path} is closed. Use it before close(), or open it again.")
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            # By their text, because Python gives SQLite's error codes only from 3.11 on.
            if "not a database" in str(error):
                raise self._foreign() from None
            if isinstance(error, UnicodeDecodeError) or any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise self._damaged(str(error)) from None
            raise StoreError(
                f"cannot use the store {self._path}: {error}. Check that the file and its folder can be written, that "
                "the disk has room, and that no other program holds the file."
            ) from error

    def _foreign(self) -> FormatError:
        return FormatError(f"{self._path} is not a store of pyhip's, and was not changed. Use another path.")

    def _damaged(self, sign: str) -> FormatError:
        return FormatError(
            f"the store {self._path} is damaged, and was not changed: {sign}. Restore it, or move it away."
        )
