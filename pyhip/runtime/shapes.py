"""The arithmetic of shapes, strides and views. Strides count bytes, as NumPy's do."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from pyhip.errors import ArgumentTypeError, ArgumentValueError, IndexingError

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, multiple: int) -> int:
    return ceil_div(total, multiple) * multiple


def power_of_two_within(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


def common_power_of_two(*numbers: int) -> int:
    """The largest that divides them all."""
    divisor = math.gcd(*numbers)
    return divisor & -divisor


def to_integers(values: ShapeLike, what: str) -> Shape:
    if type(values) is int:
        return (values,)
    try:
        if type(values) is tuple or isinstance(values, Iterable):
            return tuple(map(operator.index, values))
        return (operator.index(values),)
    except TypeError:
        raise ArgumentTypeError(f"{what} is an integer or a sequence of integers, not {values!r}") from None


def to_shape(shape: ShapeLike) -> Shape:
    if type(shape) is tuple:
        for size in shape:
            if type(size) is not int or size < 0:
                break
        else:
            return shape
    sizes = to_integers(shape, "a shape")
    if sizes and min(sizes) < 0:
        raise ArgumentValueError(f"a shape has no negative sizes, but this one is {sizes}")
    return sizes


@functools.lru_cache(maxsize=1024)
def c_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size or 1
    return tuple(reversed(strides))


def is_contiguous(shape: Shape, strides: Shape, itemsize: int) -> bool:
    dense = c_strides(shape, itemsize)
    return (
        strides == dense or 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))
    )


def alignment(address: int, shape: Shape, strides: Shape) -> int:
    """The largest power of two, up to 256, that divides the address of every element."""
    bits = address | 256  # This is `common_power_of_two` without a list, since small calls come here.
    for size, stride in zip(shape, strides, strict=True):
        if size > 1:
            bits |= stride
    return bits & -bits


@functools.lru_cache(maxsize=1024)
def byte_range(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The offsets of an array's lowest byte and of the one after its highest, from its first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0) + itemsize


def index_view(shape: Shape, strides: Shape, index: Any) -> tuple[int, Shape, Shape]:
    """The offset, shape and strides that NumPy's basic indexing gives."""
    items = index if isinstance(index, tuple) else (index,)
    added = ellipses = 0
    for item in items:
        added += item is None
        ellipses += item is ...
    unindexed = len(shape) - len(items) + added + ellipses
    if unindexed < 0 or ellipses > 1:
        raise IndexingError(f"an array of shape {shape} takes at most {len(shape)} indices and one ellipsis")

    offset = axis = 0
    sizes: Shape = ()
    steps: Shape = ()
    for item in items:
        if item is None:
            sizes, steps = (*sizes, 1), (*steps, 0)
        elif item is ...:
            start, axis = axis, axis + unindexed
            sizes, steps = sizes + shape[start:axis], steps + strides[start:axis]
        else:
            chosen, stride = _select(shape[axis], item), strides[axis]
            if isinstance(chosen, range):
                size = len(chosen)
                sizes, steps = (*sizes, size), (*steps, stride * chosen.step if size > 1 else stride)
                chosen = chosen.start if size else 0
            offset, axis = offset + chosen * stride, axis + 1
    return offset, sizes + shape[axis:], steps + strides[axis:]


def _select(size: int, item: Any) -> int | range:
    try:
        if isinstance(item, bool):  # NumPy would take it for a mask.
            raise TypeError
        chosen: int | range = range(size)[item]
    except IndexError:
        raise IndexingError(f"index {item} is outside an axis of size {size}") from None
    except ValueError as error:
        raise ArgumentValueError(str(error)) from None
    except TypeError:
        raise ArgumentTypeError(
            f"a device array takes integers, slices, None and ... as indices, not {item!r}. "
            "For masks and lists, index its to_numpy()."
        ) from None
    return chosen


@functools.lru_cache(maxsize=1024)
def reshaped(shape: Shape, strides: Shape, itemsize: int, sizes: Shape) -> tuple[Shape, Shape]:
    """The shape and strides of a view with those sizes, of which one may be -1."""
    new_shape = complete_shape(sizes, math.prod(shape))
    return new_shape, _reshaped_strides(shape, strides, itemsize, new_shape)


def complete_shape(sizes: Shape, size: int) -> Shape:
    """Fills in a -1, and checks that the shape has `size` elements."""
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        completed = tuple(size // known if n == -1 else n for n in sizes)
    else:
        completed = sizes
    if math.prod(to_shape(completed)) != size:
        raise ArgumentValueError(f"an array of {size} elements cannot have the shape {sizes}")
    return completed


def _reshaped_strides(shape: Shape, strides: Shape, itemsize: int, new_shape: Shape) -> Shape:
    """The strides that give the same elements, in the same order, under `new_shape`."""
    if is_contiguous(shape, strides, itemsize):
        return c_strides(new_shape, itemsize)
    old_axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    new_strides = []
    left, step = 1, itemsize  # The run of evenly spaced elements that the new axes are being cut from.
    for size in reversed(new_shape):
        while left % size:
            old_size, old_stride = old_axes.pop()
            if left == 1:
                step = old_stride
            elif old_stride != left * step:
                raise ArgumentValueError(f"no view of shape {new_shape} fits these strides. Reshape a copy() instead.")
            left *= old_size
        new_strides.append(step)
        left //= size
        step *= size
    return tuple(reversed(new_strides))


def broadcast_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape:
    added = len(new_shape) - len(shape)
    if added < 0 or any(size not in (1, new) for size, new in zip(shape, new_shape[added:], strict=True)):
        raise ArgumentValueError(f"an array of shape {shape} cannot be broadcast to {new_shape}")
    return (0,) * added + tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
