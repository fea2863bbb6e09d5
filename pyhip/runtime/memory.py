"""Device memory, and the pool that spares most allocations a call of the driver."""

import ctypes
import gc
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable

from pyhip.errors import OutOfMemoryError
from pyhip.runtime.api import Api
from pyhip.runtime.handles import RawEvent, Resource, clean_up, when_idle
from pyhip.runtime.platforms.calls import EVENT_WITHOUT_TIME, OUT_OF_MEMORY
from pyhip.units import format_bytes

# What the pool holds is lost to other libraries. So it grows only for a program that asks again for a size that it had
# to give up, and only while much of the device is free.
_POOL_SHARE_OF_MEMORY, _MOST_GROWTH, _LEAST_FREE_SHARE = 1 / 64, 8, 1 / 2
_REMEMBERED_SIZES = 16
_MAX_ENTRIES = 8192  # Of blocks and of their sizes.


class MemoryPool:
    """Keeps freed blocks for requests of the same size.

    Work that uses a block may still be queued when the block is freed. While everything runs on the default stream,
    whoever gets the block next queues behind that work. Once other streams exist, reuse first puts an event on the
    default stream. All streams take turns with that one, so the event orders them, and the host does not wait.
    """

    def __init__(self, api: Api, device_name: str, memory_bytes: int) -> None:
        self._api, self._driver, self._device_name = api, api.driver, device_name
        self._capacity = self._least_capacity = int(memory_bytes * _POOL_SHARE_OF_MEMORY)
        self._least_free_bytes = int(memory_bytes * _LEAST_FREE_SHARE)
        self._sizes_given_up = deque[int](maxlen=_REMEMBERED_SIZES)
        # Reentrant, because the garbage collector may free a block in the middle of any method.
        self._lock = threading.RLock()
        self._by_size: OrderedDict[int, list[Resource]] = OrderedDict()  # Least recently freed first.
        self._pooled_bytes = self._pooled_blocks = 0
        self._ordering_event: RawEvent | None = None
        self._may_be_in_use = False
        self.in_use: dict[weakref.ref[Allocation], tuple[Resource | None, int]] = {}
        """Held here, a block is not freed by the garbage collector that lets its allocation put it in the pool."""

    @property
    def allocated_bytes(self) -> int:
        return sum(nbytes for _, nbytes in list(self.in_use.values()))

    def allocate(self, nbytes: int) -> "Allocation":
        if self._driver.forked:
            self._driver.refuse_if_forked()
        with self._lock:
            block = self._take(nbytes)
            if block and self._may_be_in_use:
                self._order_reuse()
        if not block and nbytes:
            self._fit_capacity(nbytes)
            block = self._allocate_anew(nbytes)
        return Allocation(self, block, nbytes)

    def release(self, block: Resource, nbytes: int, lent: bool) -> None:
        """A block that Ctrl-C keeps from getting into the pool goes back to the driver, as any dropped one does."""
        if self._driver.saw_fork and self._driver.is_inherited():  # The first spares most releases a system call.
            return
        if lent:
            clean_up(self._driver, self._api.synchronize)
        with self._lock:
            if nbytes <= self._capacity:
                self._may_be_in_use = self._ordering_event is not None
                self._by_size.setdefault(nbytes, []).append(block)
                self._by_size.move_to_end(nbytes)
                self._pooled_bytes += nbytes
                self._pooled_blocks += 1
                if self._pooled_bytes > self._capacity or self._pooled_blocks + len(self._by_size) > _MAX_ENTRIES:
                    self._trim(self._capacity)
                return
        self._free(block, nbytes)

    def trim(self) -> None:
        """Returns every pooled block to the driver."""
        self._driver.refuse_if_forked()
        with self._lock:
            self._trim(-sys.maxsize)
            self._capacity = self._least_capacity
            self._sizes_given_up.clear()

    def expect_other_streams(self) -> None:
        """Must be called before any stream but the default one touches this pool's memory."""
        self._driver.refuse_if_forked()
        with self._lock:
            self._ordering_event = self._ordering_event or RawEvent(self._api, EVENT_WITHOUT_TIME)

    def join_streams(self) -> None:
        """Puts the default stream, and all later work, behind what pyhip's streams hold now."""
        if self._ordering_event:
            self._api.event_record(self._ordering_event.handle, 0)

    def free_bytes(self) -> int:
        return self._unclaimed_bytes() + self._pooled_bytes

    def _unclaimed_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._api.memory_info(free, total)
        return free.value

    def _fit_capacity(self, nbytes: int) -> None:
        """Comes before each block that the driver has to supply."""
        least, most = self._least_capacity, self._least_capacity * _MOST_GROWTH
        wanted = (
            min(self._capacity + nbytes, most) if nbytes <= most and nbytes in self._sizes_given_up else self._capacity
        )
        if wanted > least:
            is_roomy = self._unclaimed_bytes() - nbytes >= self._least_free_bytes
            with self._lock:
                self._capacity = wanted if is_roomy else least
                self._trim(self._capacity)

    def _order_reuse(self) -> None:
        try:
            self._may_be_in_use = False
            self.join_streams()
        except BaseException:
            self._may_be_in_use = True
            raise

    def _take(self, nbytes: int) -> Resource | None:
        blocks = self._by_size.get(nbytes)
        if not blocks:
            return None
        self._pooled_bytes -= nbytes
        self._pooled_blocks -= 1
        return blocks.pop()

    def _trim(self, capacity: int) -> None:
        while self._by_size:
            if self._pooled_bytes <= capacity and self._pooled_blocks + len(self._by_size) <= _MAX_ENTRIES:
                return
            oldest = next(iter(self._by_size))
            if block := self._take(oldest):
                self._free(block, oldest)
            else:
                self._by_size.pop(oldest, None)
        self._pooled_bytes = self._pooled_blocks = 0  # Ctrl-C may have come between a change and its count.

    def _free(self, block: Resource, nbytes: int) -> None:
        self._sizes_given_up.append(nbytes)
        block.release()

    def _allocate_anew(self, nbytes: int) -> Resource:
        block = try_allocating(self._api, self._api.malloc, self._api.free, nbytes)
        if not block:
            gc.collect()  # Arrays in reference cycles may hold what is needed.
            self.trim()
            block = try_allocating(self._api, self._api.malloc, self._api.free, nbytes)
        if not block:
            raise OutOfMemoryError(
                f"{self._device_name} is out of memory: {format_bytes(nbytes)} ({nbytes} bytes) were asked for, and "
                f"{format_bytes(self.free_bytes())} are free. Close unused arrays, or use smaller ones.",
                OUT_OF_MEMORY,
            )
        return block


def try_allocating(
    api: Api, malloc: Callable[..., None], free: Callable[..., None], nbytes: int, *flags: int
) -> Resource | None:
    """New memory, or None if there is not enough."""
    if nbytes > sys.maxsize:  # ctypes would wrap it to a size that fits.
        return None
    try:
        return Resource(api.driver, when_idle(api, free), malloc, nbytes, *flags)
    except OutOfMemoryError:
        return None


class Allocation:
    """A block of device memory, which goes back to its pool with the last array that refers to it."""

    __slots__ = ("__weakref__", "_block", "_pool", "lent", "nbytes", "ptr")

    def __init__(self, pool: MemoryPool, block: Resource | None, nbytes: int) -> None:
        self._pool, self._block, self.nbytes = pool, block, nbytes
        self.ptr = block.value if block else 0
        pool.in_use[weakref.ref(self, pool.in_use.pop)] = block, nbytes
        self.lent = False

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting() and hasattr(self, "lent") and self._block:  # Ctrl-C may have come before `__init__` ended.
            self._pool.release(self._block, self.nbytes, self.lent)
