"""Every exception that pyhip raises on purpose."""


class Error(Exception):
    """Base of all failures of the runtime, and of all inputs that pyhip refuses."""


class ArgumentTypeError(Error, TypeError):
    """An argument is of the wrong kind."""


class ArgumentValueError(Error, ValueError):
    """An argument is of the right kind, but its value cannot be used."""


class ClosedError(ArgumentValueError):
    """An object was used after its `close()`."""


class FormatError(ArgumentValueError):
    """A file or buffer is damaged, foreign or past a stated limit."""


class WrongTargetError(FormatError):
    """A code object was built for another device."""


class UnsupportedError(ArgumentValueError):
    """The input is valid, but asks for something that pyhip does not provide."""


class UnknownNameError(ArgumentValueError, LookupError):
    """A module has no kernel or variable of that name."""


class ExportError(ArgumentValueError, BufferError):
    """An array cannot be handed to another library in the way that it asked for."""


class IndexingError(ArgumentValueError, IndexError):
    """An index lies outside its array."""


class PlatformError(Error, RuntimeError):
    """No runtime or compiler can be used here, or the compiler was stopped."""


class CompileError(Error):
    """The compiler rejected the source. The message holds its diagnostics."""


class DriverError(Error, RuntimeError):
    """A call of the runtime failed. `status` is the runtime's own error code."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class OutOfMemoryError(DriverError, MemoryError):
    """An allocation did not fit. The device stays usable."""


class ReproError(Error, AssertionError):
    """A result's bits are not those on record."""


class StoreError(Error, RuntimeError):
    """A store's file cannot be opened, locked or written."""


class QueueFullError(ArgumentValueError):
    """The values do not fit into the queue, which is left as it was."""


class QueueTimeoutError(Error, RuntimeError):
    """A kernel gave up waiting for a queue, so it did not finish its work."""


class TimingError(Error, RuntimeError):
    """The callable cannot be timed truthfully."""
