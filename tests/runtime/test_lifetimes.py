import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyhip
from pyhip.runtime.handles import clean_up


@pytest.fixture
def baseline(device):
    gc.collect()
    return device.allocated_bytes


def test_memory_is_freed_with_its_last_view(device, baseline):
    with pyhip.full(1000, 7, "i4") as array:
        view = array[10:20]
    pyhip.full(1000, 8, "i4")
    assert device.allocated_bytes == baseline + 4000
    assert set(view.to_numpy()) == {7}
    view.close()
    view.close()
    assert device.allocated_bytes == baseline


def test_memory_from_a_cycle_of_garbage_is_reused_and_not_freed(device):
    cycle = [pyhip.empty(4321, "u1")]
    cycle.append(cycle)
    address = cycle[0].ptr
    del cycle
    gc.collect()
    assert [block.value for block in device.pool._by_size[4321] if block] == [address]


def test_allocated_bytes_can_be_read_while_the_collector_frees_an_array(run_python):
    script = """
        import gc, pyhip
        device, kept = pyhip.device(), [pyhip.empty(8, "u1") for _ in range(20)]
        for attempt in range(50):
            gc.collect(), gc.disable()
            cycle = [pyhip.empty(8, "u1")]
            cycle.append(cycle)
            del cycle
            spare = [{"use up": "the free lists"} for _ in range(300)]
            gc.set_threshold(gc.get_count()[0] - 3 + attempt % 10), gc.enable()
            print(device.allocated_bytes)
            del spare
    """
    assert set(run_python(script).stdout.split()) <= {"160", "168"}


@pytest.mark.parametrize(
    "use",
    [
        *[lambda x: x.ptr, lambda x: x.to_numpy(), lambda x: x[1:], lambda x: x.copy(), lambda x: x.fill(0)],
        *[lambda x: x.copy_from([1.0] * 4), lambda x: x.__dlpack__(), lambda x: pyhip.compare(x, x)],
        *[pyhip.hash_buffer, pyhip.to_device, pyhip.RotatingBuffer],
    ],
)
def test_a_closed_array_raises(use):
    array = pyhip.zeros(4, "f4")
    array.close()
    with pytest.raises(pyhip.ClosedError):
        use(array)


@pytest.mark.parametrize("closed", ["array", "stream", "module"])
def test_no_launch_runs_on_anything_closed(closed):
    module, array, stream = (
        pyhip.compile("__global__ void one(int* x) { *x = 1; }"),
        pyhip.zeros(1, "i4"),
        pyhip.Stream(),
    )
    kernel = module["one"]
    launches = [kernel.bind(1, 1, array, stream=stream), lambda: kernel.launch(1, 1, array, stream=stream)]
    for launch in launches * 2:
        launch()
    {"array": array, "stream": stream, "module": module}[closed].close()
    for launch in launches:
        with pytest.raises(pyhip.ClosedError, match=closed):
            launch()


def test_a_closed_event_raises():
    with pyhip.Event() as event:
        event.record()
    with pytest.raises(pyhip.ClosedError, match="event is closed"):
        event.synchronize()


def test_a_variable_outlives_its_module():
    with pyhip.compile("__device__ int answer = 42; __global__ void k() { answer++; }") as module:
        answer = module.symbol("answer", "i4")
    del module
    gc.collect()
    assert answer.to_numpy().tolist() == [42]


@pytest.mark.parametrize("streams", ["default", "two"])
def test_an_argument_lives_until_its_launch_has_run(kernels, slow_steps, streams):
    first, second = (None, None) if streams == "default" else (pyhip.Stream(), pyhip.Stream())
    target, source = pyhip.zeros(32, "f4"), pyhip.full(33, 1, "f4")
    address = source.ptr
    kernels["slow_copy"].launch(1, 32, target, source, slow_steps, stream=first)
    del source
    usurper = pyhip.full(33, 2, "f4", stream=second)
    assert usurper.ptr == address
    assert set(target.to_numpy()) == {1}


def test_a_bound_launch_keeps_its_arrays_and_module():
    target = pyhip.zeros(1, "i4")
    kernel = pyhip.compile("__global__ void move(int* to, const int* from) { *to = *from; }")["move"]
    launch = kernel.bind(1, 1, target, pyhip.full(1, 5, "i4"))
    del kernel
    gc.collect()
    pyhip.full(1, 6, "i4")
    launch()
    assert target.to_numpy()[0] == 5


@pytest.mark.parametrize("nbytes", [2**46, 2**64 + 8])
def test_out_of_memory_gives_both_sizes_and_leaves_the_device_usable(device, baseline, nbytes):
    with pytest.raises(MemoryError, match=rf"\({nbytes} bytes\) were asked for, and [\d.]+ [MG]iB are free") as failure:
        pyhip.empty(nbytes, "u1")
    assert isinstance(failure.value, pyhip.OutOfMemoryError)
    assert device.allocated_bytes == baseline
    assert pyhip.full(2, 3, "i4").to_numpy().tolist() == [3, 3]


def test_a_handled_failure_leaves_no_error_for_another_library(device):
    if device.platform == "nvidia":
        pytest.skip("NVIDIA's driver keeps no last error")
    with pytest.raises(pyhip.OutOfMemoryError):
        pyhip.pinned_empty(2**46, "u1")
    assert device.driver.library.hipPeekAtLastError() == 0


def test_the_pool_is_bounded_and_gives_its_memory_back(run_python):
    script = """
        import ctypes, pyhip
        device, free, total = pyhip.device(), ctypes.c_size_t(), ctypes.c_size_t()
        def held():
            device.api.memory_info(free, total)
            return total.value - free.value
        for extra in range(20):
            pyhip.empty(device.hardware.memory_bytes // 256 + extra, "u1")
        print(0 < held() <= total.value // 64)
        device.trim()
        print(held())
    """
    assert run_python(script, PYHIP_PLATFORM="cpu").stdout == "True\n0\n"


def test_the_pool_grows_for_a_size_that_comes_back_while_the_device_has_room(run_python):
    script = """
        import pyhip
        device = pyhip.device()
        total = device.hardware.memory_bytes
        def kept_after(share):
            pyhip.empty(total // share, "u1")
            return device.pool._pooled_bytes == total // share
        print(kept_after(10), kept_after(10), kept_after(10), kept_after(7), kept_after(7))
        most = pyhip.empty(total // 2, "u1")
        print(device.pool._pooled_bytes, kept_after(10), kept_after(10))
        del most
        print(kept_after(10))
        device.trim()
        print(kept_after(10))
    """
    lines = run_python(script, PYHIP_PLATFORM="cpu").stdout.splitlines()
    assert lines == ["False True True False False", "0 False False", "True", "False"]


def test_threads_launch_one_kernel_without_mixing_their_arguments(kernels):
    counts, tally = pyhip.zeros(10, "u4"), kernels["tally"]
    shared = tally.bind(1, 1, counts, 9, 9)

    def work(slot):
        for _ in range(500):
            tally.launch(1, 1, counts, slot, slot)
            shared()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 9)))
    assert counts.to_numpy().tolist() == [0, *[500] * 8, 4000]


def test_threads_allocate_copy_hash_and_compare_at_once(device, baseline):
    def work(seed):
        with pyhip.Stream():
            for size in range(1000, 1020):
                host = np.random.default_rng([seed, size]).random(size)
                array = pyhip.to_device(host)[::-1].copy()
                assert pyhip.hash_buffer(array) == pyhip.hash_buffer(host[::-1])
                pyhip.assert_close(array, host[::-1], rtol=0, atol=0)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert device.allocated_bytes == baseline


def test_closing_waits_for_a_kernel_that_another_thread_runs(run_python):
    script = """
        import threading, time, pyhip
        module = pyhip.compile("__global__ void count(volatile int* n) { while (*n < 2000000) *n = *n + 1; }")
        counter = pyhip.zeros(1, "i4")
        threading.Thread(target=module["count"].launch, args=(1, 1, counter)).start()
        while not counter.as_host()[0]:
            time.sleep(0)
        module.close()
        pyhip.synchronize()
        print(counter.as_host()[0])
    """
    assert run_python(script, PYHIP_PLATFORM="cpu").stdout == "2000000\n"


def test_copies_of_handles_are_the_handles_and_results_can_be_pickled(device):
    stream = pyhip.Stream()
    assert copy.deepcopy({"stream": stream, "device": device}) == {"stream": stream, "device": device}
    result = pyhip.compare(pyhip.zeros(1, "f4"), [1])
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_pool_whose_count_was_interrupted_recovers(device):
    pyhip.empty(123, "u1")
    device.pool._pooled_bytes += 2**60
    device.trim()
    assert device.free_bytes <= device.hardware.memory_bytes


def test_what_is_released_after_a_kernel_s_fault_gives_no_warning(monkeypatch, device):
    def release(status):
        raise pyhip.DriverError("it failed", status)

    monkeypatch.setattr(device.driver, "asynchronous", True)
    with pytest.warns(ResourceWarning) as caught:
        clean_up(device.driver, release, 700), clean_up(device.driver, release, 1)
    assert len(caught) == 1
