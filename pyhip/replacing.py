"""Writes a file in one step, so that no reader sees part of it, and a failure leaves the old one whole."""

import os
from pathlib import Path


def replace_file(path: Path, data: bytes | memoryview, draft_suffix: str = ".part") -> None:
    """The folder must exist. A killed process leaves a hidden draft there, whose name ends in `draft_suffix`."""
    draft = path.with_name(f".{os.urandom(16).hex()}{draft_suffix}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
