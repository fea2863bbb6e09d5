"""Transfers through pinned slabs. On the CPU platform they are made to go as they do to a GPU."""

import ctypes
import threading

import numpy as np
import pytest

import pyhip
from pyhip.runtime.device import host_device
from pyhip.runtime.staging import Staging
from tests.faults.stepping import each_interruption
from tests.views import random_bits

HOLDING = """
__global__ void hold(volatile int* flags) {
  flags[0] = 1;
  while (!flags[1]) {}
}
"""


@pytest.mark.parametrize(
    ("shape", "dtype", "index"),
    [
        (2, "u1", np.s_[1:]),
        (9_999_992, "u1", np.s_[:-1]),
        (70_000_001, "u1", np.s_[3:]),
        ((1201, 1202), "f4", np.s_[::-1, 1::2]),
        ((3, 2, 700_001), "u2", np.s_[::2, :, 1:]),  # A row is longer than a slab.
        (3, "V1500001", np.s_[::2]),  # So is an element.
    ],
)
@pytest.mark.parametrize("cores_are_free", [True, False])
def test_staging_moves_every_byte_and_no_more(device, monkeypatch, cores_are_free, shape, dtype, index):
    monkeypatch.setattr("pyhip.runtime.staging.is_done", lambda *_: cores_are_free)
    staging, whole = Staging(device), np.zeros(shape, dtype)
    host = random_bits(np.random.default_rng(3), whole.shape, dtype)[index]
    array, back = pyhip.zeros(host.nbytes + 1, "u1"), whole.copy()
    staging.upload(array.ptr, host, 0)
    staging.download(back[index], array.ptr, 0)
    whole[index] = host
    assert array.to_numpy().tobytes() == host.tobytes() + b"\0"
    assert back.tobytes() == whole.tobytes()


@pytest.mark.parametrize("side", [5, 1700])
@pytest.mark.parametrize("view", [lambda a: a.T, lambda a: a[::-1, ::2], lambda a: a[1:, :-1].T])
def test_strided_arrays_cross_the_bus_both_ways(device, monkeypatch, side, view):
    monkeypatch.setattr(type(device.driver), "shares_host_memory", False)
    host = random_bits(np.random.default_rng(4), (side, side), "u4")
    array, back, expected = pyhip.zeros(host.shape, "u4"), np.zeros_like(host), np.zeros_like(host)
    view(expected)[...] = view(host)
    target = view(array)
    target.copy_from(view(host))
    target.to_numpy(out=view(back))
    np.testing.assert_array_equal(array.to_numpy(), expected)
    np.testing.assert_array_equal(back, expected)


class LateBus:
    """Stands in for the runtime. Its copies happen as late as they may: when the stream is waited for."""

    def __init__(self):
        self.queued = []

    def upload(self, target, source, nbytes, stream):
        self.queued.append((target, source, nbytes))

    download = upload

    def stream_synchronize(self, stream):
        while self.queued:
            ctypes.memmove(*self.queued.pop(0))


def test_no_slot_is_used_while_the_bus_may_have_it(device):
    staging, host = Staging(device), random_bits(np.random.default_rng(5), (3_900_000,), "u1")
    staging._api, far, back = LateBus(), np.zeros_like(host), np.zeros_like(host)
    staging.upload(far.ctypes.data, host, 0)
    assert np.array_equal(far, host)
    staging.download(back, far.ctypes.data, 0)
    assert np.array_equal(back, host)


def round_trip(staging, array, value):
    back = np.empty(array.shape, array.dtype)
    staging.upload(array.ptr, np.full_like(back, value), 0)
    staging.download(back, array.ptr, 0)
    return back.min(), back.max()


def test_a_transfer_does_not_wait_for_another_thread_s_launch_on_the_host(device, monkeypatch):
    staging, array, flags = Staging(device), pyhip.empty(3 << 20, "u1"), np.zeros(2, np.int32)
    if not device.is_gpu:  # Its own streams do wait.
        monkeypatch.setattr(device.api, "stream_synchronize", int)
    with host_device() as cores:
        holder = threading.Thread(target=pyhip.compile(HOLDING)["hold"].bind(1, 1, pyhip.from_dlpack(flags)))
        stream = pyhip.Stream(cores)
    release = threading.Timer(60, flags.fill, [1])
    holder.start(), release.start()
    try:
        while not flags[0]:
            pass
        assert not stream.is_done
        assert (round_trip(staging, array, 7), flags[1]) == ((7, 7), 0)
    finally:
        flags.fill(1), release.cancel(), holder.join()
    assert stream.is_done


def test_a_child_whose_parent_used_the_host_s_cores_still_transfers(gpu, run_python):
    script = """
        import os, numpy, pyhip
        values = numpy.arange(1 << 20)
        pyhip.hash_buffer(values)
        if os.fork():
            os.wait()
        else:
            print(numpy.array_equal(pyhip.to_device(values).to_numpy(), values))
    """
    assert run_python(script).stdout == "True\n"


def test_ctrl_c_at_any_step_leaves_the_slots_to_the_next_transfer(device):
    staging, array = Staging(device), pyhip.empty(2 << 20, "u1")
    for _ in each_interruption(lambda: round_trip(staging, array, 1), ("staging", "contextlib")):
        assert not staging._lock.locked()
        assert round_trip(staging, array, 2) == (2, 2)
