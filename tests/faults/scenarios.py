"""A small use of each public feature, which checks its own results. They run on the CPU platform."""

import contextlib
import io
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import pyhip
from pyhip.cli import devinfo, hash as hash_command
from pyhip.graph import GraphBuilder, create_executor
from pyhip.runtime.platforms.hip import CpuDriver
from pyhip.timing import sampling, stopwatch

SOURCE = """
__device__ float step = 1;
__global__ void add(float* x) { x[threadIdx.x] += step; }
template <int Times> __global__ void add_times(float* x) { x[threadIdx.x] += Times * step; }
"""
VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@scenario
def starting():
    device = pyhip.device()
    assert device.free_bytes <= device.properties.total_global_mem
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        devinfo.run(mock.Mock(json=True))
    assert device.name in shown.getvalue()


@scenario
def arrays():
    array = pyhip.to_device(VALUES)
    array[1:] = array[:-1]
    array[0] = 7
    out = array.T.copy().to_numpy(out=pyhip.pinned_empty((4, 3), "f4"))
    assert out[1].tolist() == [7, 1, 5]
    assert np.from_dlpack(array)[1, 2] == pyhip.from_dlpack(VALUES).to_numpy()[0, 2]
    assert pyhip.RotatingBuffer(VALUES, 100).next().to_numpy().tolist() == VALUES.tolist()


@scenario
def transfers():
    with mock.patch.object(CpuDriver, "shares_host_memory", False):  # They then go as they do to a GPU.
        for host in (VALUES.T, np.full(2**23 + 1, 3, np.uint8)):
            assert np.array_equal(pyhip.to_device(host).to_numpy(), host)


@scenario
def streams():
    first, second = pyhip.Stream(), pyhip.Stream()
    with first:
        start = pyhip.Event().record()
        pyhip.zeros(4, "f4")
        array = pyhip.full(4, 2, "f4")
        done = pyhip.Event().record()
    second.wait(done)
    array[2:].fill(3, stream=second.handle)
    second.synchronize()
    assert done.seconds_since(start) >= 0
    assert (first.is_done, done.is_done, array.to_numpy().tolist()) == (True, True, [2, 2, 3, 3])
    pyhip.synchronize()


@scenario
def kernels():
    array = pyhip.zeros(4, "f4")
    with pyhip.compile(SOURCE, instances=["add_times<10>"]) as module:
        module.symbol("step", "f4").fill(2)
        for _ in range(2):  # The second takes the short way.
            module["add"].launch(1, 4, array)
        module["add"].bind(1, 4, array)()
        module["add_times<10>"].launch(1, 4, array)
        assert module["add"].resident_blocks(4)
    assert array.to_numpy().tolist() == [26] * 4


@scenario
def checking():
    array = pyhip.to_device(VALUES)
    assert pyhip.hash_buffer(array) == pyhip.hash_buffer(VALUES)
    assert pyhip.compare(array, VALUES.clip(0, 10)).first_mismatch == (2, 3)


@scenario
def files():
    with tempfile.NamedTemporaryFile() as file, contextlib.redirect_stdout(io.StringIO()) as shown:
        VALUES.tofile(file.name)
        hash_command.run(mock.Mock(files=[Path(file.name)], dtype="float32", shape="3,4", json=False))
    assert str(pyhip.hash_buffer(VALUES)) in shown.getvalue()


@scenario
def reproducing():
    array = pyhip.zeros(1, "f4")
    assert pyhip.check_determinism(lambda x: x.fill(1), array, runs=2)
    with tempfile.TemporaryDirectory() as folder, pyhip.ReproStore(Path(folder, "bits")) as store:
        assert [store.check("key", array) for _ in range(2)] == ["recorded", "matched"]


@scenario
def queue():
    with pyhip.WaveQueue(3) as slots:
        slots.extend([5, 6])
        assert slots.to_list() == [5, 6]


@scenario
def graphs():
    builder = GraphBuilder()
    a, b = builder.input((3, 4)), builder.input((4, 3))
    y = builder.pointwise("add", builder.matmul(a, b), 1.0)
    graph, executor = builder.build(), create_executor("gpu")
    buffers = {a.uid: pyhip.to_device(VALUES), b.uid: pyhip.to_device(VALUES.T), y.uid: pyhip.empty((3, 3), "f4")}
    for _ in range(2):
        executor.execute(graph, buffers)
    assert np.array_equal(buffers[y.uid].to_numpy(), pyhip.reference.matmul(VALUES, VALUES.T).values + 1)


@scenario
def timing():
    # As few repeats as reach each of the timer's calls.
    with (
        mock.patch.multiple(sampling, _MAX_CALLS_PER_BATCH=1, _SETTLING_BATCHES=1),
        mock.patch.multiple(stopwatch, _CALIBRATION_CALLS=1, _CALLS_PER_GATE=1, _SHORT_CHAIN=1, _LONG_CHAIN=2),
        # On a busy machine a lone sample of the empty kernel could outlast the work, which would count as none.
        mock.patch.object(stopwatch, "statistics", mock.Mock(median=lambda spans: 0.0)),
    ):
        array = pyhip.zeros(4, "f4")
        stopwatch.stopwatch_of(array.device)._calibrations.clear()
        assert pyhip.bench(lambda x: x.fill(1), array, timeout_s=0).count
    assert not array.to_numpy().any()
