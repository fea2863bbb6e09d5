"""What the timer runs and refuses. Its accuracy is a benchmark."""

import collections
import contextlib
import itertools
import os

import numpy as np
import pytest

import pyhip
from pyhip.timing.sampling import _until_settled

QUICK = {"timeout_s": 0}


@pytest.fixture
def saxpy(kernels):
    return lambda y, x, **options: kernels["saxpy"].launch(1, 64, y, x, 2.0, 64, **options)


@pytest.fixture
def arrays():
    return pyhip.full(64, 1, "float32"), pyhip.full(64, 3, "float32")


def test_a_timing_has_its_spread_count_rates_and_device(device, saxpy, arrays):
    timing = pyhip.bench(saxpy, *arrays, nbytes=768, flops=128, **QUICK)
    assert timing.cold
    assert timing.count == len(timing.samples_s) >= 3
    assert min(timing.samples_s) <= timing.median_s <= max(timing.samples_s)
    assert 0 <= timing.spread_s <= max(timing.samples_s) - min(timing.samples_s)
    assert (timing.gb_per_s, timing.flops_per_s) == pytest.approx((768e-9 / timing.median_s, 128 / timing.median_s))
    assert all(text in str(timing) for text in ("cold", "GB/s", "GFLOP/s", device.name))


@pytest.mark.parametrize("cold", [True, False])
@pytest.mark.parametrize("bound", [True, False])
def test_an_in_place_kernel_always_sees_the_same_input_and_the_caller_s_array_stays(kernels, cold, bound):
    values, drift = pyhip.full(32, 5, "float32"), kernels["drift"]
    calls, unexpected = (kernels.symbol(name, "uint32") for name in ("calls", "unexpected_inputs"))
    calls.fill(0)
    work = (drift.bind(1, 32, values, 5.0),) if bound else (drift.launch, 1, 32, values, 5.0)
    timing = pyhip.bench(*work, cold=cold, **QUICK)
    assert timing.cold == cold
    assert calls.to_numpy()[0] > timing.count
    assert unexpected.to_numpy()[0] == 0
    assert set(values.to_numpy()) == {5}


def test_cold_calls_go_round_copies_that_keep_strides_alignment_and_aliasing(saxpy, arrays, monkeypatch):
    monkeypatch.setattr("pyhip.timing.sampling._BATCH_S", 1.0)  # On a busy device a batch could shrink to one call.
    host = np.arange(60, dtype=np.int16).reshape(6, 10)
    base, seen = pyhip.to_device(host), []

    def record(whole, nested, y, x):
        seen.append((whole, nested["views"][0], nested["views"][1]))
        saxpy(y, x)

    pyhip.bench(record, base[1:], {"views": [base[::-2, 3:].T, base]}, *arrays, **QUICK)
    assert len({same.ptr for _, _, same in seen} - {base.ptr}) > 1
    for tail, turned, same in (seen[0], seen[-1]):
        assert (tail.ptr - same.ptr, turned.ptr - same.ptr, same.ptr % 256) == (20, 106, base.ptr % 256)
        assert turned.strides == (2, -40)
        np.testing.assert_array_equal(turned.to_numpy(), host[::-2, 3:].T)


def test_with_nothing_to_rotate_the_cache_is_flushed_before_each_call(device, saxpy, arrays, monkeypatch):
    log = []
    monkeypatch.setattr("pyhip.timing.sampling.pull_into_cache", lambda words, stream: log.append(words.nbytes))
    timing = pyhip.bench(lambda: (log.append("call"), saxpy(*arrays)), **QUICK)
    assert timing.method == "flush"
    assert log[-2 * timing.count :] == [2 * device.cache_bytes, "call"] * timing.count


def test_a_warm_figure_is_called_warm(saxpy, arrays):
    timing = pyhip.bench(saxpy, *arrays, cold=False, **QUICK)
    assert (timing.method, timing.cold) == ("warm", False)
    assert "cold" not in str(timing)


def test_warm_up_batches_are_dropped_once_the_figure_settles():
    batches = iter([[9.0], [5.0], [2.0], [1.0], [1.01], [1.02], [7.0]])
    assert _until_settled(lambda: next(batches), timeout_s=60) == ([1.0, 1.01, 1.02], True)


def test_a_figure_that_keeps_moving_is_reported_as_not_settled(device):
    rising = itertools.count(1.0)
    samples, settled = _until_settled(lambda: [next(rising)], timeout_s=0)
    assert not settled
    assert "NOT SETTLED" in str(pyhip.Timing(tuple(samples), "warm", settled, device))


def test_work_on_a_stream_is_timed_there_and_refused_elsewhere(kernels, saxpy, arrays):
    stream = pyhip.Stream()
    assert pyhip.bench(saxpy, *arrays, stream=stream, **QUICK).count
    assert pyhip.bench(kernels["saxpy"].bind(1, 64, *arrays, 2.0, 64, stream=stream), **QUICK).count
    with pytest.raises(pyhip.TimingError, match="another stream"):
        pyhip.bench(lambda y, x: (saxpy(y, x), saxpy(y, x, stream=stream)), *arrays, **QUICK)


def test_work_on_another_stream_is_refused_even_if_only_some_calls_queue_it_and_it_changes_no_argument(saxpy, arrays):
    timed, other, elsewhere = pyhip.Stream(), pyhip.Stream(), arrays[0].copy()
    streams = itertools.cycle([timed] * 6 + [other])

    def work(y, x):
        saxpy(y, x)
        saxpy(elsewhere, x, stream=next(streams))

    with pytest.raises(pyhip.TimingError, match="another stream"):
        pyhip.bench(work, *arrays, stream=timed, cold=False, **QUICK)


def test_a_callable_that_queues_nothing_is_refused():
    with pytest.raises(pyhip.TimingError, match="queued no work"):
        pyhip.bench(lambda: None, **QUICK)


def test_a_callable_that_allocates_or_first_compiles_is_timed(arrays):
    pyhip.Stream()  # With other streams about, reusing memory takes more care.
    modules = []

    def work(x):
        modules[:] = modules or [pyhip.compile("__global__ void late(float* x) { *x = 1; }")]
        modules[0]["late"].launch(1, 1, x.copy())

    assert pyhip.bench(work, arrays[0], **QUICK).count


def test_a_callable_that_synchronises_is_refused_and_does_not_hang(gpu, saxpy, arrays):
    with pytest.raises(pyhip.TimingError, match="waits for the device"):
        pyhip.bench(lambda y, x: (saxpy(y, x), pyhip.synchronize()), *arrays, **QUICK)


def test_a_callable_of_hundreds_of_launches_is_timed(saxpy, arrays):
    assert pyhip.bench(lambda y, x: [saxpy(y, x) for _ in range(300)], *arrays, **QUICK).count


def test_an_exception_of_the_callable_comes_through_and_frees_the_stream(device, saxpy, arrays):
    countdown = iter(range(6))
    with pytest.raises(StopIteration):
        pyhip.bench(lambda y, x: (next(countdown), saxpy(y, x)), *arrays, cold=False, **QUICK)
    assert pyhip.bench(saxpy, *arrays, **QUICK).count


def test_timing_leaves_no_memory_behind(device, saxpy, arrays):
    before = device.allocated_bytes
    pyhip.bench(saxpy, *arrays, **QUICK)
    assert device.allocated_bytes <= before


def test_bad_arguments_are_refused(kernels, arrays):
    with pytest.raises(TypeError, match="use its bind"):
        pyhip.bench(kernels["saxpy"])
    with pytest.raises(TypeError, match="already has its arguments"):
        pyhip.bench(kernels["saxpy"].bind(1, 64, *arrays, 2.0, 64), 1)
    with pytest.raises(ValueError, match="nbytes must be"):
        pyhip.bench(print, nbytes=-1)


def test_arrays_behind_pointers_and_in_any_dict_keep_their_values(kernels):
    values, drift = pyhip.zeros((2, 32), "float32"), kernels["drift"]
    pyhip.bench(drift.bind(1, 32, values[::-1, :][1].pointer, 0.0), **QUICK)
    pyhip.bench(lambda state: drift.launch(1, 32, state["w"], 0.0), collections.OrderedDict(w=values[1]), **QUICK)
    assert not values.to_numpy().any()


def test_an_array_behind_a_pointer_picks_the_device(run_python):
    script = """
        import pyhip
        array = pyhip.zeros(4, "f4", device=1)
        print(pyhip.bench(lambda pointer: pointer.span.fill(1), array.pointer, timeout_s=0).device.ordinal)
        print(array.to_numpy().any())
    """
    settings = {"PYHIP_PLATFORM": "cpu", "PYHIP_CPU_DEVICES": 2, "PYHIP_DEVICE_CACHE_BYTES": 4096}
    assert run_python(script, **settings).stdout == "1\nFalse\n"


@pytest.mark.parametrize(("forks", "joins"), [(False, False), (False, True), (True, True)])
def test_brief_work_on_another_library_s_stream_is_timed_only_if_it_takes_its_turn(gpu, kernels, forks, joins):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that uses the GPU")
    if not forks and int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1:
        pytest.skip("needs the GPU to itself, or the other stream may not run while the timed one is held back")
    side, tensors = torch.cuda.Stream(), [torch.ones(32, device="cuda") for _ in range(3)]

    def work(brief, target, source):
        if forks:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            brief.mul_(2)
        kernels["slow_copy"].launch(1, 32, target, source, 500_000)
        if joins:
            torch.cuda.current_stream().wait_stream(side)

    with contextlib.nullcontext() if forks else pytest.raises(pyhip.TimingError, match="another stream"):
        assert pyhip.bench(work, *tensors, **QUICK).count
