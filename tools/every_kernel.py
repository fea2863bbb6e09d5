"""Launches every built-in kernel on awkward inputs, for a sanitizer to watch. tools/sanitize.py runs it.

Each array and scratch tensor has an allocation of its own that ends with its last element, and nothing is pooled. The
status is 1 if a kernel of the platform's code objects was never launched. With `--overrun` it only writes past the end
of an array.
"""

import itertools
import sys
from collections.abc import Iterator
from unittest import mock

import numpy as np

import pyhip
from pyhip.graph import Graph, GraphBuilder, create_executor, ops, staging
from pyhip.graph.layout import dense_strides
from pyhip.graph.plan import Plan, _Place
from pyhip.graph.seeding import seeded_values
from pyhip.graph.tensor import ELEMENTS, DataType, Tensor
from pyhip.runtime import memory
from pyhip.runtime.builtins import built_code, built_files, builtin_kernel
from pyhip.runtime.code.code_object import read_code_object
from pyhip.runtime.copying import copy_on_device
from pyhip.runtime.elements import ELEMENT_TYPES, parse_dtype
from pyhip.runtime.image import Image
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.shapes import Shape, byte_range
from pyhip.timing.caching import pull_into_cache

SHAPES = [(1,), (3, 5), (4099,), (64, 128), (67, 131), (1031, 3), (3, 5, 7, 33)]
LARGE_SHAPES = [(260, 1028), (300_007,)]
TYPES_OF_EACH_WIDTH = ["uint8", "float16", "float32", "float64", "complex32", "complex64", "complex128", "S3", "S8"]
LAYOUTS = ["dense", "misaligned", "transposed", "spaced", "reversed"]


def steps_of(shape: Shape, layout: str) -> Shape:
    if layout == "transposed":
        return dense_strides(shape, tuple(reversed(range(len(shape)))))
    if layout == "spaced":
        return tuple(2 * step for step in dense_strides([size + 1 for size in shape]))
    return tuple(-step if layout == "reversed" else step for step in dense_strides(shape))


def placed(image: np.ndarray, shape: Shape, strides: Shape, dtype: np.dtype, layout: str) -> pyhip.DeviceArray:
    """A view of the bytes in `image`, on the device."""
    lead = (dtype[0] if dtype.names else dtype).alignment * (layout == "misaligned")
    allocation = pyhip.to_device(np.concatenate([np.zeros(lead, np.uint8), image]))
    return allocation.restrided(lead - byte_range(shape, strides, dtype.itemsize)[0], shape, strides, dtype)


def random_array(shape: Shape, name: str, layout: str) -> pyhip.DeviceArray:
    dtype = parse_dtype(name)
    strides = tuple(step * dtype.itemsize for step in steps_of(shape, layout))
    low, high = byte_range(shape, strides, dtype.itemsize)
    image = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, high - low, np.uint8)
    return placed(image, shape, strides, dtype, layout)


def hash_copy_and_fill() -> None:
    cases = itertools.chain(
        itertools.product(SHAPES, TYPES_OF_EACH_WIDTH, LAYOUTS),
        itertools.product(LARGE_SHAPES, TYPES_OF_EACH_WIDTH, ["dense", "transposed"]),
    )
    for shape, name, layout in cases:
        array = random_array(shape, name, layout)
        pyhip.hash_buffer(array)
        array.copy_from(array.copy())
        if array.device.driver.shares_host_memory:
            copy_on_device(array, array.copy(), None, past_caches=True)
        array.fill(b"abc" if array.dtype.kind == "S" else 1)
        if shape in SHAPES[:3]:
            pyhip.hash_buffer(array.broadcast_to((3, *shape)), offset=(2**31, *[0] * len(shape)), shape=(2**32, *shape))


def compare() -> None:
    names = [*ELEMENT_TYPES, "complex32", "complex64", "complex128"]
    turns = itertools.cycle(itertools.product([*SHAPES, LARGE_SHAPES[0]], LAYOUTS[1:]))
    for name in names:
        for other in dict.fromkeys([name, "float64", "float32"]):
            for shape, layout in ((SHAPES[2], "dense"), (SHAPES[4], "transposed"), next(turns)):
                pyhip.compare(random_array(shape, name, layout), random_array(shape, other, "dense"))


def read_packed_host_arrays() -> None:
    """A NumPy array may start at any byte, as a tensor in a mapped file does."""
    for name in ("float16", "float32", "float64", "int64", "complex64", "complex128"):
        packed = np.zeros(1 + 4099 * np.dtype(name).itemsize, np.uint8)[1:].view(name)
        for view in (packed, packed[::2]):
            pyhip.hash_buffer(view)
            pyhip.compare(view, view)
            pyhip.to_device(view).to_numpy(out=view)


class Case(GraphBuilder):
    """A graph whose tensors all have one layout, and are all the caller's."""

    def __init__(self, dtype: str, layout: str) -> None:
        super().__init__(dtype=dtype)
        self.layout = layout

    def of(self, *dims: int) -> Tensor:
        return self.input(dims, strides=steps_of(dims, self.layout))

    def add(self, *operation: type, **fields: object) -> dict[str, Tensor]:
        results = super().add(*operation, **fields)
        return {role: self.output(one, strides=steps_of(one.dims, self.layout)) for role, one in results.items()}


def add_nodes_of_any_type(case: Case) -> None:
    for dims in ((3, 5), (67, 131)):
        x = case.of(*dims)
        case.pointwise("binary_select", case.pointwise("neg", x), case.pointwise("add", x, case.of(1, dims[1])), x)
    for axes in ([0], [1], [0, 1]):
        for dims in ((259, 131), (1031, 3), (67, 17)):
            case.reduce("add", case.of(*dims), axes)
    for m, k, n in ((67, 35, 69), (131, 33, 13), (1, 1031, 3)):
        case.matmul(case.of(2, m, k), case.of(2, k, n))
    case.pool("maxpool", case.of(2, 3, 9, 11), 3, stride=2, padding=1)


def add_products(case: Case) -> None:
    for channels, groups, filters in ((5, 1, 67), (33, 1, 13), (7, 7, 7)):
        x, w = case.of(2, channels, 13, 11), case.of(filters, channels // groups, 3, 3)
        for stride in (1, 2):
            y = case.conv(x, w, padding=1, stride=stride)
        case.conv_backward_data(case.of(*y.dims), w, x.dims, padding=1, stride=2)
        case.conv_backward_weights(x, case.of(*y.dims), w.dims, padding=1, stride=2)
    # On a large GPU it takes this many items for the widest tile to be chosen, and for no tile to be.
    case.matmul(case.of(263, 63, 9), case.of(263, 9, 61))
    case.matmul(case.of(1031, 63, 33), case.of(1031, 33, 13))
    case.matmul(case.of(1031, 31, 9), case.of(1031, 9, 29))
    case.conv(case.of(1, 9001, 2, 3), case.of(9001, 1, 3, 3), padding=1)


def add_nodes_of_floats(case: Case) -> None:
    q, k, v = case.of(1, 2, 37, 19), case.of(1, 1, 67, 19), case.of(1, 1, 67, 19)
    forward = case.add(ops.SdpaAttributes, q=q, k=k, v=v, causal_mask=True, also=["stats"])
    case.add(ops.SdpaBackwardAttributes, q=q, k=k, v=v, do=q, causal_mask=True, **forward)
    for dims, kept in (((3, 5, 7, 9), (1, 5, 1, 1)), ((67, 33, 1, 1), (1, 33, 1, 1))):
        x, scale = case.of(*dims), case.of(*kept)
        case.add(ops.BatchnormAttributes, x=x, scale=scale, bias=scale, epsilon=1e-5)
        case.add(ops.BatchnormBackwardAttributes, x=x, dy=x, scale=scale)
    for rows, length in ((5, 1031), (131, 7), (33, 19)):
        x, scale = case.of(rows, length), case.of(1, length)
        case.layernorm(x, scale, scale)
        case.rmsnorm(x, scale)
        case.add(ops.LayernormBackwardAttributes, x=x, dy=x, scale=scale, epsilon=1e-5, normalized_dim_count=1)
    x = case.of(2, 3, 9, 11)
    window = {"window": (3, 3), "stride": (2, 2), "pre_padding": (1, 1), "post_padding": (1, 1)}
    for mode, padding, also in (("maxpool", "neg_inf_pad", ["index"]), ("avgpool_exclude_padding", "zero_pad", [])):
        settings = {"resample_mode": mode, "padding_mode": padding, **window}
        pooled = case.add(ops.ResampleFwdAttributes, x=x, also=also, **settings)
        case.add(ops.ResampleBwdAttributes, dy=pooled.pop("y"), dims={"dx": x.dims}, **pooled, **settings)


def graphs() -> Iterator[tuple[Graph, str]]:
    floats = zip(["float32", "float16", "float32", "float64", "bfloat16"], LAYOUTS, strict=True)
    for dtype, layout in (*floats, ("float64", "dense"), ("int8", "misaligned"), ("int64", "transposed")):
        for add_nodes in (add_nodes_of_any_type, *[add_products, add_nodes_of_floats] * ("int" not in dtype)):
            case = Case(dtype, layout)
            add_nodes(case)
            yield case.build(), layout


def reserve_apart(plan: Plan, extent: range, data_type: DataType, uid: int | None) -> int:
    """Stands in for `Plan._reserve`. In the arena, an overrun would land unseen in the next tensor."""
    elements = pyhip.empty(len(extent), ELEMENTS[data_type].dtype, device=plan.device)
    plan._constants.append(elements)
    plan._places.append(_Place(elements.ptr - extent.start * elements.itemsize, in_arena=False, uid=uid))
    return len(plan._places) - 1


@mock.patch.object(Plan, "_reserve", reserve_apart)
def execute_graphs() -> None:
    # On a GPU the host's executor launches nothing that is being watched.
    executors = [create_executor(kind) for kind in (["gpu"] if pyhip.device().is_gpu else ["gpu", "cpu"])]
    for graph, layout in graphs():
        arrays = {}
        for tensor in (*graph.inputs, *graph.outputs):
            values = seeded_values(graph, tensor, 0) if tensor in graph.inputs else np.zeros(tensor.dims)
            image = staging.image_of(tensor, values)
            arrays[tensor.uid] = placed(image, tensor.dims, tensor.byte_strides, tensor.element.dtype, layout)
        for executor in executors:
            on_device = executor.requires_device_memory
            executor.execute(graph, {uid: array if on_device else array.as_host() for uid, array in arrays.items()})


def run_timer_kernels() -> None:
    """Not through bench, which refuses a device whose launches wait, as they may under a sanitizer."""
    device, gate = pyhip.device(), pyhip.zeros(2, np.uint32)
    builtin_kernel(device, "timer", "wait_at_gate").bind(1, 1, gate.pointer, 1000)()
    builtin_kernel(device, "timer", "do_nothing").bind(1, 1)()
    for layout in ("dense", "misaligned"):
        pull_into_cache(random_array((4099,), "uint64", layout), None)


def watch_launches() -> set[str]:
    """A set that collects the entry of each kernel whose launch is packed. Every job here then launches it."""
    entries, launched = {}, set()
    pack, find_function = Kernel.pack, Image.function

    def named_function(image: Image, entry: str) -> int:
        entries[handle := find_function(image, entry)] = entry
        return handle

    def noting_pack(kernel: Kernel, *launch: object) -> object:
        launched.add(entries[kernel.handle])
        return pack(kernel, *launch)

    Image.function, Kernel.pack = named_function, noting_pack
    return launched


def main(options: list[str]) -> int:
    with mock.patch.object(memory, "_POOL_SHARE_OF_MEMORY", 0):
        device = pyhip.device()
    if options == ["--overrun"]:
        pyhip.empty(5, np.uint8).restrided(0, (6,), (1,)).fill(1)
        pyhip.synchronize()
        return 0
    launched = watch_launches()
    for job in (hash_copy_and_fill, compare, read_packed_host_arrays, execute_graphs, run_timer_kernels):
        job()
        pyhip.synchronize()
        print(f"done: {job.__name__.replace('_', ' ')}", flush=True)
    kernels = {
        f"{file}.hip: {name}": kernel.entry
        for file in built_files(device.platform)
        for name, kernel in read_code_object(
            built_code(device.platform, file), device.platform, device.hardware.architecture
        ).kernels.items()
    }
    missed = sorted(name for name, entry in kernels.items() if entry not in launched)
    print(f"launched {len(kernels) - len(missed)} of {len(kernels)} built-in kernels on {device}")
    for name in missed:
        print(f"never launched, so add a case to {__spec__.name}: {name}")
    return int(bool(missed or not kernels))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
