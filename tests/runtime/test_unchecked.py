"""Built-in kernels are launched from memory that is packed once and then changed."""

import numpy as np
import pytest

import pyhip
from pyhip.graph import GraphBuilder, create_executor
from pyhip.runtime.builtins import builtin_kernel
from pyhip.runtime.cuts import Memory
from pyhip.runtime.platforms.driver import Driver
from pyhip.runtime.streaming import StreamingKernel
from pyhip.runtime.walk import Space


@pytest.fixture(params=["as the platform does", "one by one"])
def launching(request, monkeypatch, device):
    """The CPU platform has a call of its own for lists. Without it, it takes the way that AMD's runtime does."""
    if request.param == "one by one":
        monkeypatch.setattr(type(device.driver), "launching_calls", Driver.launching_calls)


def test_each_launch_of_a_kernel_has_its_own_blocks_arguments_and_stream(launching, device):
    kernel = StreamingKernel(builtin_kernel(device, "hash", "hash_real_8"))
    words = pyhip.to_device(np.arange(100_003, dtype="u8"))
    for size, blocks, stream in ((100_003, 7, None), (5, 1, pyhip.Stream()), (99_999, 3, None)):
        ((_, walk),) = kernel.plan(Space.of((size,), [(8,), (1,)]), [Memory(8)], 8)
        sums = np.frombuffer(kernel.collect(blocks, 16, (words.ptr, walk), stream), "u8")[::2]
        assert (np.count_nonzero(sums), sums.sum()) == (blocks, pyhip.hash_buffer(np.arange(size, dtype="u8")).real)


def test_a_long_list_of_launches_follows_its_buffers_and_outlives_a_stream(launching):
    builder = GraphBuilder()
    total = x = builder.input((5,))
    for _ in range(150):
        total = builder.pointwise("add", total, x)
    graph, executor = builder.build(), create_executor("gpu")
    arrays = [(pyhip.full(5, value, "f4"), pyhip.zeros(5, "f4")) for value in range(1, 5)]
    for n, (given, result) in enumerate(arrays):
        stream = pyhip.Stream() if n % 2 else None
        executor.execute(graph, {x.uid: given, total.uid: result}, stream=stream)
        if stream:
            stream.close()
    assert [set(result.to_numpy()) for _, result in arrays] == [{151}, {302}, {453}, {604}]


def test_a_signal_handler_may_launch_the_kernel_that_it_interrupted(run_python):
    script = """
        import signal, numpy, pyhip
        outer, inner, seen = numpy.arange(50_000), numpy.arange(7), []
        expected = pyhip.hash_buffer(outer), pyhip.hash_buffer(inner)
        signal.signal(signal.SIGALRM, lambda *_: seen.append(pyhip.hash_buffer(inner)))
        signal.setitimer(signal.ITIMER_REAL, 2e-3, 2e-3)
        while len(seen) < 50:
            assert pyhip.hash_buffer(outer) == expected[0]
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(set(seen) == {expected[1]})
    """
    assert run_python(script).stdout == "True\n"
