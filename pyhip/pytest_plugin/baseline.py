"""The file of saved timings. docs/pytest.md describes its format, which every later version must still read."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pyhip.errors import FormatError
from pyhip.replacing import replace_file

Entry = dict[str, Any]
Identity = tuple[str, str, bool]
_FORMAT, _VERSION = "pyhip-timings", 1
_MAX_BYTES = 2**28


def identity(entry: Entry) -> Identity:
    """Only timings that agree in this are comparable."""
    return entry["name"], entry["device"], entry["cold"]


def read_timings(path: Path) -> dict[Identity, Entry]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_BYTES:,} bytes")
        document = json.loads(path.read_bytes())
        if document["format"] != _FORMAT:
            raise ValueError(f"its format is not {_FORMAT!r}")
        if document["version"] != _VERSION:
            raise ValueError(f"it is of version {document['version']}, which needs a newer pyhip")
        if not all(0 < entry["median_s"] < math.inf for entry in document["timings"]):
            raise ValueError("a median_s is not a positive number")
        return {identity(entry): entry for entry in document["timings"]}
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"cannot read timings from {path}: {cause}. Name a file from --pyhip-save-timings.") from None


def saved_timings(path: Path) -> dict[Identity, Entry]:
    """What saving to `path` has to keep."""
    return read_timings(path) if path.exists() and path.stat().st_size else {}


def save_timings(path: Path, entries: Iterable[Entry]) -> None:
    """Keeps the file's other timings, so that a run of a few tests, or on another device, loses none."""
    merged = saved_timings(path) | {identity(entry): entry for entry in entries}
    document = {"format": _FORMAT, "version": _VERSION, "timings": [merged[key] for key in sorted(merged)]}
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, (json.dumps(document, indent=1) + "\n").encode())
