"""Other libraries' arrays and streams. PyTorch and CuPy are used where they are installed."""

import ctypes
import gc
from types import SimpleNamespace

import numpy as np
import pytest

import pyhip
from pyhip.graph import GraphBuilder, create_executor
from pyhip.runtime.interop import borrowing, dlpack

QUICK = {"timeout_s": 0}
TORCH_TYPES = ["bool", "int8", "int64", "float16", "bfloat16", "float32", "complex64", "float8_e4m3fn", "float8_e5m2"]
needs_versioned_capsules = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs NumPy 2.1")


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torch_device(torch, device):
    if device.platform != "cpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU support")
    return "cpu" if device.platform == "cpu" else "cuda"


@pytest.fixture
def gpu_torch(gpu, torch, torch_device):
    return torch


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def test_a_dlpack_array_is_read_where_it_lies():
    host = np.arange(24, dtype=np.float32).reshape(4, 6)[1:, ::2].T
    array = pyhip.to_device(np.arange(24, dtype=np.float32).reshape(4, 6))[1:, ::2].T
    assert pyhip.hash_buffer(OnlyDlpack(host)) == pyhip.hash_buffer(OnlyDlpack(array)) == pyhip.hash_buffer(host)
    adopted = pyhip.from_dlpack(OnlyDlpack(array))
    assert (adopted.ptr, adopted.strides, adopted.device) == (array.ptr, array.strides, array.device)


def test_an_export_holds_the_memory_until_the_consumer_lets_go(device):
    gc.collect()
    before, array = device.allocated_bytes, pyhip.full(100, 1, "i4")
    adopted, unused = pyhip.from_dlpack(OnlyDlpack(array)), array.__dlpack__()
    array.close()
    assert device.allocated_bytes == before + 400
    assert set(adopted.to_numpy()) == {1}
    del adopted, unused
    assert device.allocated_bytes == before


def test_numpy_shares_memory_with_the_cpu_platform(device, kernels):
    if device.platform != "cpu":
        pytest.skip("a GPU's memory is out of NumPy's reach")
    host = np.ones(8, np.float32)
    array = pyhip.from_dlpack(host)
    kernels["saxpy"].launch(1, 8, array, array, 2.0, 8)
    assert set(host) == {3}
    assert np.shares_memory(np.from_dlpack(array), host)
    assert not hasattr(array, "__cuda_array_interface__")


def test_an_export_that_dlpack_cannot_make_is_a_buffer_error():
    with pytest.raises(BufferError, match="cannot describe"):
        pyhip.zeros(2, "i4,f4").__dlpack__()
    with pytest.raises(BufferError, match="reversed view"):
        pyhip.zeros(2, "i4")[::-1].__dlpack__()
    with pytest.raises(BufferError, match="cannot be exported"):
        pyhip.zeros(2, "i4").__dlpack__(dl_device=(7, 0))


def test_a_stream_that_dlpack_does_not_know_is_refused():
    for stream in (-2, 2**64, "main", pyhip.Stream()):
        with pytest.raises(BufferError, match="None, -1 or a raw handle"):
            pyhip.zeros(2, "i4").__dlpack__(stream=stream)


def test_an_empty_view_exports_a_null_pointer_and_comes_back():
    view = pyhip.zeros((4, 3), "i4")[2:2]
    assert dlpack.open_capsule(capsule := view.__dlpack__())[0].data is None, capsule
    assert pyhip.from_dlpack(OnlyDlpack(view)).to_numpy().shape == (0, 3)


@needs_versioned_capsules
@pytest.mark.parametrize("copy", [False, True])
def test_a_versioned_capsule_has_a_version_with_fp8_and_says_whether_it_is_a_copy(copy):
    array = pyhip.zeros(2, "float8_e5m2")
    managed = dlpack._versioned(capsule := array.__dlpack__(max_version=(1, 1), copy=copy))
    assert (managed.major, managed.minor >= 1, managed.tensor.data != array.ptr) == (1, True, copy), capsule
    assert managed.flags == dlpack.COPIED_FLAG * copy


@needs_versioned_capsules
def test_read_only_memory_stays_so_and_only_a_versioned_capsule_carries_it():
    repeated = pyhip.zeros(2, "i4").broadcast_to((3, 2))
    assert (repeated.readonly, pyhip.from_dlpack(OnlyDlpack(repeated)).readonly) == (True, True)
    for max_version in (None, (0, 8)):
        with pytest.raises(BufferError):
            repeated.__dlpack__(max_version=max_version)


@pytest.mark.parametrize("index", [np.s_[1:], np.s_[2, 1, ...]], ids=["rows", "no axes"])
def test_a_legacy_producer_may_use_an_offset_and_leave_out_the_strides(index):
    host = np.arange(12, dtype="i4").reshape(3, 4)
    view = pyhip.to_device(host)[index]

    def export(stream=None):
        tensor, _ = dlpack.open_capsule(capsule := view.__dlpack__(stream=stream))
        tensor.data, tensor.byte_offset, tensor.strides = tensor.data - 16, 16, None
        tensor.shape = tensor.shape if view.ndim else ctypes.POINTER(ctypes.c_int64)()
        return capsule

    producer = SimpleNamespace(__dlpack__=export, __dlpack_device__=view.__dlpack_device__)
    assert pyhip.from_dlpack(producer).to_numpy().tolist() == host[index].tolist()


def test_the_array_interface_names_only_a_stream_that_the_runtime_takes(gpu, kernels, slow_steps):
    target, stream = pyhip.zeros(32, "f4"), pyhip.Stream()
    kernels["slow_copy"].launch(1, 32, target, pyhip.full(32, 1, "f4"), slow_steps // 100, stream=stream)
    named = target.__cuda_array_interface__["stream"]
    assert named == 1 if gpu.platform == "nvidia" else named is None and stream.is_done


def test_the_array_interface_is_read_in_each_version(gpu):
    host = np.arange(6, dtype="f4").reshape(2, 3)
    array = pyhip.to_device(host)

    def offering(**entries):
        required = {"version": 2, "shape": (2, 3), "typestr": "<f4", "data": (array.ptr, False)}
        return SimpleNamespace(__cuda_array_interface__=required | entries)

    for optional in ({}, {"strides": None, "mask": None}, *({"version": 3, "stream": n} for n in (None, 1, 2))):
        pyhip.assert_close(offering(**optional), host)
    pyhip.assert_close(offering(shape=(3, 2), strides=(4, 12)), host.T)
    of_numpy = offering(shape=tuple(np.int64([3, 2])), strides=tuple(np.int64([4, 12])), data=(np.uint64(array.ptr), 0))
    assert pyhip.hash_buffer(of_numpy) == pyhip.hash_buffer(host.T)
    borrowed = pyhip.from_dlpack(of_numpy)
    assert {type(number) for number in (*borrowed.shape, *borrowed.strides, borrowed.ptr)} == {int}
    assert pyhip.from_dlpack(offering(data=(array.ptr, True))).readonly
    assert pyhip.to_device(offering(shape=(0, 3), data=(0, False))).shape == (0, 3)
    assert array[:0].__cuda_array_interface__["data"] == (0, False)
    with pytest.raises(ValueError, match="mask"):
        pyhip.to_device(offering(mask=array))


@pytest.mark.parametrize(
    ("typestr", "descr", "dtype"),
    [
        ("<c8", [("real", "<f4"), ("imag", "<f4")], "c8"),
        ("|V8", [("flag", "|u1"), ("", "|V3"), ("count", "<i4")], np.dtype([("flag", "u1"), ("count", "i4")], True)),
        ("|V8", [("", "|V8")], "V8"),
    ],
)
def test_the_array_interface_s_fields_describe_only_records_and_may_be_padding(gpu, typestr, descr, dtype):
    array = pyhip.zeros(3, "u8")
    interface = {"version": 3, "shape": (3,), "typestr": typestr, "descr": descr, "data": (array.ptr, False)}
    assert pyhip.from_dlpack(SimpleNamespace(__cuda_array_interface__=interface)).dtype == dtype


def test_cupy_on_the_thread_s_own_stream_is_never_read_early(cupy, kernels):
    theirs, ours, own = cupy.zeros(32, "f4"), pyhip.zeros(32, "f4"), pyhip.Stream()
    wait = cupy.RawKernel(
        'extern "C" __global__ void wait() { for (auto end = clock64() + 2e7; clock64() < end;); }', "wait"
    )
    for value in (1, 2, 3):
        with cupy.cuda.Stream.ptds:
            wait((1,), (1,), ())
            theirs.fill(value)
            kernels["slow_copy"].launch(1, 32, ours, theirs, 1, stream=own)
        assert set(ours.to_numpy()) == {value}


def test_the_thread_s_default_stream_is_not_handed_to_other_threads(kernels):
    """Its handle, 2, means another stream in each thread, and a bound launch may be called from any."""
    assert kernels["saxpy"].bind(1, 1, None, None, 0.0, 0, stream=2).stream is None


def test_a_raw_handle_is_a_stream(kernels, slow_steps):
    owner, target = pyhip.Stream(), pyhip.zeros(32, "f4")
    for n, stream in enumerate((owner.handle, SimpleNamespace(__cuda_stream__=lambda: (0, owner.handle)), 0)):
        kernels["slow_copy"].launch(1, 32, target, pyhip.full(32, n, "f4", stream=stream), slow_steps, stream=stream)
        assert set(target.to_numpy()) == {n}
    for wrong in ("main", target, -1, True):
        with pytest.raises(TypeError, match="stream= takes"):
            target.fill(0, stream=wrong)


@pytest.mark.parametrize("name", TORCH_TYPES)
def test_torch_tensors_pass_both_ways_without_a_copy(torch, torch_device, name):
    tensor = (torch.arange(24, device=torch_device) % 2).to(getattr(torch, name)).reshape(4, 6)[1:, ::2]
    for given in (tensor, OnlyDlpack(tensor)):
        pyhip.assert_close(given, np.zeros((3, 3)))
        pyhip.assert_close(pyhip.to_device(given), np.zeros((3, 3)))
    pyhip.assert_close(tensor.T.contiguous().T, tensor)
    array = pyhip.from_dlpack(tensor)
    back = torch.from_dlpack(array)
    assert (back.data_ptr(), back.dtype, back.stride()) == (tensor.data_ptr(), tensor.dtype, tensor.stride())
    assert pyhip.hash_buffer(tensor) == pyhip.hash_buffer(array.to_numpy())


def test_torch_s_small_floats_keep_their_values(torch, torch_device):
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2):
        tensor = torch.tensor([1.5, -0.25, 12], device=torch_device).to(dtype)
        pyhip.assert_close(OnlyDlpack(tensor), [1.5, -0.25, 12], rtol=0, atol=0)


def test_a_tensor_that_requires_grad_is_accepted(torch, torch_device):
    weights = torch.nn.Parameter(torch.ones(5, device=torch_device))
    assert pyhip.hash_buffer(weights * 2) == pyhip.hash_buffer(np.full(5, 2, "f4"))
    assert pyhip.compare(weights, np.ones(5))


def test_a_tensor_whose_memory_is_not_its_value_is_refused(torch, torch_device):
    with pytest.raises(ValueError, match="resolve_conj"):
        pyhip.hash_buffer(torch.tensor([1j], device=torch_device).conj())
    freed = torch.ones(8, device=torch_device)[2:]
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory of its own"):
        pyhip.hash_buffer(freed)
    with pytest.raises(ValueError, match="dense tensors"):
        pyhip.hash_buffer(torch.eye(3).to_sparse())


def test_a_tensor_on_a_gpu_does_not_start_the_cpu_platform(torch, device, monkeypatch):
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda ordinal: 0, raising=False)
    monkeypatch.setattr(borrowing, "_gpu", lambda ordinal: device)
    monkeypatch.setattr(borrowing, "host_device", lambda: pytest.fail("it started the CPU platform"))
    assert borrowing._torch_form.__wrapped__(torch.float32, (3,), (1,), torch.device("cuda:0"))[0] is device


def test_a_launch_refuses_a_host_tensor(torch, kernels):
    with pytest.raises(TypeError, match="host array"):
        kernels["saxpy"].launch(1, 8, torch.ones(8), None, 1.0, 0)


def test_the_timer_s_copies_are_tensors_too(torch, torch_device, kernels):
    tensor, spare, seen = torch.ones(4, 8, device=torch_device).T.requires_grad_(), pyhip.zeros(8, "f4"), []

    def work(given):
        seen.append(given)
        kernels["saxpy"].launch(1, 8, spare, spare, 1.0, 8)

    pyhip.bench(work, tensor, **QUICK)
    assert {(type(given), given.stride(), given.requires_grad) for given in seen} == {(torch.Tensor, (1, 8), True)}
    assert tensor.data_ptr() not in {given.data_ptr() for given in seen}


def test_launches_on_tensors_are_checked_every_time(gpu_torch, kernels):
    y, x = gpu_torch.ones(8, device="cuda"), gpu_torch.ones(16, device="cuda", requires_grad=True)
    for _ in range(3):
        kernels["saxpy"].launch(1, 8, y, x, 2.0, 8)
    assert y.tolist() == [7] * 8
    for wrong, message in ((x[::2], "not contiguous"), (x.double(), "must hold float32"), (x.cpu(), "host array")):
        with pytest.raises(pyhip.Error, match=message):
            kernels["saxpy"].launch(1, 8, y, wrong, 2.0, 8)


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDlpack])
def test_a_slow_torch_producer_on_another_stream_is_never_read_early(gpu_torch, kernels, wrap):
    target, tensor = pyhip.zeros(32, "f4"), gpu_torch.zeros(32, device="cuda")
    bound = kernels["slow_copy"].bind(1, 32, target, tensor, 1)
    readers = [
        lambda: pyhip.compare(wrap(tensor), np.zeros(32)).max_abs_error,
        lambda: pyhip.to_device(wrap(tensor)).to_numpy()[0],
        lambda: (kernels["slow_copy"].launch(1, 32, target, wrap(tensor), 1), target.to_numpy()[0])[1],
        lambda: (kernels["slow_copy"].launch(1, 32, target, wrap(tensor), 1, stream=own), target.to_numpy()[0])[1],
        lambda: (bound(), target.to_numpy()[0])[1],
    ]
    own = pyhip.Stream()
    # The first round loads every kernel, which would hide a missing wait behind one of its own.
    for value, read in enumerate(readers * 2, 1):
        gpu_torch.cuda.synchronize()
        with gpu_torch.cuda.stream(gpu_torch.cuda.Stream()):
            gpu_torch.cuda._sleep(20_000_000)
            tensor.fill_(value)
            assert read() == value


@pytest.mark.parametrize("own_stream", [False, True])
def test_torch_waits_for_our_kernel_and_does_not_reuse_its_temporary(gpu_torch, kernels, slow_steps, own_stream):
    stream = pyhip.Stream() if own_stream else None
    with gpu_torch.cuda.stream(gpu_torch.cuda.Stream()):
        for value in (1.0, 2.0):
            target = gpu_torch.zeros(32, device="cuda")
            kernels["slow_copy"].launch(
                1, 32, target, gpu_torch.full((32,), value, device="cuda"), slow_steps, stream=stream
            )
            gpu_torch.full((32,), 7.0, device="cuda")
            assert target.tolist() == [value] * 32


def test_a_consumer_on_another_stream_waits_for_our_slow_kernel(gpu_torch, kernels, slow_steps):
    side, own = gpu_torch.cuda.Stream(), pyhip.Stream()
    for value, stream in enumerate((None, own, side, None), 1):
        target = pyhip.zeros(32, "f4")
        kernels["slow_copy"].launch(1, 32, target, pyhip.full(32, value, "f4"), slow_steps, stream=stream)
        with gpu_torch.cuda.stream(gpu_torch.cuda.Stream()):
            assert gpu_torch.from_dlpack(target).tolist() == [value] * 32


def test_torch_callables_are_timed_on_their_stream_or_refused(gpu_torch):
    tensor, side = gpu_torch.ones(2**26, device="cuda"), gpu_torch.cuda.Stream()
    assert pyhip.bench(lambda x: x.mul_(2) + 1, tensor, **QUICK).count
    with gpu_torch.cuda.stream(side):
        assert pyhip.bench(lambda x: x.mul_(2), tensor, **QUICK).count
    assert tensor.max() == 1

    def elsewhere(x):
        x[:1].add_(1)
        with gpu_torch.cuda.stream(side):
            for _ in range(10):
                x.mul_(2)

    with pytest.raises(pyhip.TimingError, match="another stream"):
        pyhip.bench(elsewhere, tensor, **QUICK)


def test_a_triton_callable_is_timed(gpu_torch):
    triton = pytest.importorskip("triton")
    global tl  # Triton looks names up in the module.
    tl = pytest.importorskip("triton.language")

    @triton.jit
    def double(x):
        at = x + tl.arange(0, 128)
        tl.store(at, 2 * tl.load(at))

    tensor = gpu_torch.ones(128, device="cuda")
    assert pyhip.bench(lambda x: double[(1,)](x), tensor, **QUICK).count
    assert tensor.max() == 1


def test_cupy_arrays_pass_both_ways_and_are_timed(cupy, kernels):
    theirs, ours = cupy.arange(8, dtype="f4"), pyhip.full(8, 1, "f4")
    for _ in range(2):
        kernels["saxpy"].launch(1, 8, theirs, ours, 2.0, 8)
    assert pyhip.hash_buffer(theirs[::-2]) == pyhip.hash_buffer(np.arange(4, 12, dtype="f4")[::-2])
    assert cupy.asarray(ours[2:]).data.ptr == cupy.from_dlpack(ours[2:]).data.ptr == ours.ptr + 8
    pyhip.assert_close(SimpleNamespace(__cuda_array_interface__=ours.__cuda_array_interface__), np.ones(8))
    seen = set()
    assert pyhip.bench(lambda x: (seen.add((type(x), x.strides)), cupy.add(x, 1, out=x)), theirs[::-1], **QUICK).count
    assert (seen, theirs[0]) == ({(cupy.ndarray, (-4,))}, 4)


def test_an_array_that_cupy_took_outlives_close(cupy):
    with pyhip.full(77, 1, "f4") as ours:
        theirs = cupy.asarray(ours)
    pyhip.full(77, 2, "f4")
    assert theirs.max() == 1


def test_cupy_on_another_stream_is_ordered_both_ways(cupy, kernels, slow_steps):
    side = cupy.cuda.Stream(non_blocking=True)
    for value in (1, 2):
        with side:
            source, theirs, ours = cupy.full(32, value, "f4"), cupy.zeros(32, "f4"), pyhip.zeros(32, "f4")
            kernels["slow_copy"].launch(1, 32, theirs, source, slow_steps, stream=side)
            assert pyhip.compare(theirs, np.full(32, value))
            kernels["slow_copy"].launch(1, 32, ours, source, slow_steps)
            source.fill(0)
            assert cupy.asarray(ours).tolist() == [value] * 32


@pytest.mark.parametrize("order", ["pyhip.zeros(1, 'f4'); import torch", "import torch; torch.zeros(1).cuda()"])
def test_either_library_may_start_first(gpu_torch, run_python, order):
    script = f"import pyhip; {order}; print(pyhip.compare(torch.ones(3).cuda(), pyhip.full(3, 1, 'f4')).ok)"
    assert run_python(script).stdout == "True\n"


def test_an_array_that_exports_a_new_copy_each_time_is_read_anew():
    class Copying:
        value = 0.0

        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, **options):
            return np.full(1000, self.value).__dlpack__(**options)

    builder, executor, given, result = GraphBuilder(dtype="float64"), create_executor("cpu"), Copying(), np.zeros(1000)
    x = builder.input((1000,))
    y, graph = builder.pointwise("neg", x), builder.build()
    for given.value in (1.0, 2.0, 3.0, 4.0):
        executor.execute(graph, {x.uid: given, y.uid: result})
        assert (result == -given.value).all()
