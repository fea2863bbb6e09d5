"""A line on a terminal that shows how much of a command's work is done."""

import sys
import time
from collections.abc import Callable

_INTERVAL_S = 0.2
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """Leaving `with progress:` erases the line, so that other text can be printed. `add` draws it again."""

    def __init__(self, total: int, format_amount: Callable[[float], str]) -> None:
        self._total, self._done, self._format = total, 0, format_amount
        self._is_wanted, self._is_shown = sys.stderr.isatty(), False
        self._started = self._drawn = time.monotonic()

    def add(self, amount: int) -> None:
        self._done += amount
        if not self._is_wanted or (now := time.monotonic()) - self._drawn < _INTERVAL_S:
            return
        rate = self._done / (now - self._started)
        self._write(
            f"{self._done / self._total:4.0%} of {self._format(self._total)}, {self._format(rate)}/s, "
            f"{(self._total - self._done) / rate:,.0f} s left"
        )
        self._drawn = now

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_shown:
            self._write("")

    def _write(self, text: str) -> None:
        print(_ERASE_LINE + text, end="", file=sys.stderr, flush=True)
        self._is_shown = bool(text)
