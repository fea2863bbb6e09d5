"""What pyhip needs from a runtime library, whichever vendor made it."""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from pyhip.errors import DriverError, PlatformError
from pyhip.runtime.platforms.caches import Caches
from pyhip.runtime.platforms.calls import CALLS, NO_DEVICE

Dim3 = tuple[int, int, int]
Call = Callable[..., int]


class Hardware(NamedTuple):
    name: str
    architecture: str
    multi_processor_count: int
    memory_bytes: int
    wave_size: int
    max_block: Dim3
    max_grid: Dim3
    max_shared_bytes: int
    l2_bytes: int


class Packed(NamedTuple):
    """A launch in memory."""

    call: Callable[[], int]
    words: memoryview
    """Its configuration, and then its arguments. Each call reads anew those, the stream, and the blocks along x."""
    function: int
    pointers: Any
    """Its table of arguments."""
    blocks: ctypes.c_uint


class Driver(ABC):
    """A loaded and initialised runtime library."""

    platform: ClassVar[str]
    column: ClassVar[int]
    """Which column of the call table holds its symbols."""
    own_calls: ClassVar[dict[str, tuple[Any, ...]]]
    launch_symbol: ClassVar[str]
    launch_arguments: ClassVar[str]
    """The argument list of the launch call, as Python text over the names that the launcher defines."""
    wrong_context_statuses: ClassVar[tuple[int, ...]] = ()
    """What a launch returns, having done nothing, on a thread that has not selected the device."""
    max_threads_per_axis: ClassVar[int] = 2**63
    dlpack_device_type: ClassVar[int]
    dlpack_default_stream: ClassVar[int] = 0
    shares_host_memory: ClassVar[bool] = False
    asynchronous: ClassVar[bool] = True

    def __init__(self, library: ctypes.CDLL, path: str) -> None:
        self.library, self.path = library, path
        self.forked = self.saw_fork = False
        self._process = os.getpid()
        os.register_at_fork(
            before=lambda: setattr(self, "saw_fork", True), after_in_child=lambda: setattr(self, "forked", True)
        )
        self.device_count = self._count_devices()

    def bind(self, symbol: str, argtypes: tuple[Any, ...] | None = None, restype: Any = ctypes.c_int) -> Any:
        try:
            # Indexing makes a fresh function object, so other users of the library keep their own argument types.
            function = self.library[symbol]
        except AttributeError:
            raise PlatformError(f"{self.path} lacks {symbol}. Install a newer {self.platform} runtime.") from None
        if argtypes is not None:
            function.argtypes = argtypes
        function.restype = restype
        return function

    def bind_shared(self, name: str) -> Any:
        hip, cuda, argtypes = CALLS[name]
        return self.bind((hip, cuda)[self.column], argtypes)

    def call(self, symbol: str, *arguments: object) -> None:
        """Makes a call of this vendor alone. Unless `own_calls` has it, its arguments are C ints or ctypes objects."""
        self.check(self.bind(symbol, self.own_calls.get(symbol))(*arguments), symbol)

    def check(self, status: int, action: str) -> None:
        if status:
            raise DriverError(f"{action} failed: {self.take_error(status)}", status)

    def is_inherited(self) -> bool:
        """For finalizers. A child drops its parent's other threads before `forked` is set."""
        return os.getpid() != self._process

    def refuse_if_forked(self) -> None:
        if self.forked:
            raise PlatformError(
                f"this process was forked after its parent started the {self.platform} runtime, which does not survive "
                "a fork. Start workers with multiprocessing's 'spawn' method, or fork before pyhip is first used."
            )

    def _count_devices(self) -> int:
        count = ctypes.c_int()
        init, get_count = self.bind_shared("init"), self.bind_shared("device_count")
        init_status = init(0)
        init_error = self.take_error(init_status) if init_status else ""
        # With no device, HIP 5 fails to initialise with another status than NO_DEVICE, but counts like the others.
        count_status = get_count(count)
        if NO_DEVICE in (init_status, count_status):
            self.take_error(NO_DEVICE)
            return 0
        if init_status:
            raise DriverError(f"{init.__name__} failed: {init_error}", init_status)
        self.check(count_status, get_count.__name__)
        return count.value

    @property
    def version_number(self) -> int:
        number, get_version = ctypes.c_int(), self.bind_shared("version")
        self.check(get_version(number), get_version.__name__)
        return number.value

    @property
    def version(self) -> str:
        return self.format_version(self.version_number)

    @property
    def timer_event_flags(self) -> int:
        """The flags of an event that serves only to measure time."""
        return 0

    @abstractmethod
    def format_version(self, number: int) -> str: ...

    @abstractmethod
    def take_error(self, status: int) -> str:
        """Describes a status, and clears it so that no other library finds it later."""

    @abstractmethod
    def hardware(self, ordinal: int) -> Hardware: ...

    @abstractmethod
    def caches(self, ordinal: int, hardware: Hardware) -> Caches: ...

    @abstractmethod
    def on_device(self, ordinal: int, call: Call) -> Call:
        """Wraps `call` so that it acts on that device, and leaves the thread's own choice of device as it was."""

    def allow_shared_bytes(self, function: int, nbytes: int) -> None:  # noqa: B027
        """Prepares a kernel for launches with that much dynamic shared memory."""

    def launching_calls(self, launches: Sequence[Packed]) -> list[Callable[[], int]]:
        """Calls that queue those launches of built-in kernels, in order. They work while `launches` is alive."""
        return [launch.call for launch in launches]

    def replay_chain(self, function: int, count: int) -> Callable[[int], None] | None:
        """Queues `count` runs of a kernel without parameters on a stream, with less between them than launches have."""
        return None

    def list_functions(self, module: int) -> dict[str, list[int]]:
        """The sizes of each kernel's parameters, where only the runtime can read a code object."""
        return {}
