"""Generates a launch function for each signature. A loop over the parameters would cost half as much again.

The function handles the usual arguments, and decides nothing: whatever it does not recognise goes to `Kernel.bind`,
which either explains the mistake or accepts it. Only numbers from the signature enter the generated text.
"""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from pyhip.runtime.arguments import DeviceObject, pack_code
from pyhip.runtime.code.signature import Parameter
from pyhip.runtime.device import selection
from pyhip.runtime.interop.glancing import glance_for
from pyhip.runtime.span import Span
from pyhip.runtime.stream import Stream, stream_handle

_TEMPLATE = """
def make(kernel, device, driver, call, function, buffers, pack, geometries, max_grid, max_block, accepted):
    [{accepted}] = accepted

    def launch(grid, block, *arguments, shared_bytes=0, stream=None):
        try:
            [{names}] = arguments
            if (type(grid) is int is type(block) and 0 < grid <= max_grid and 0 < block <= max_block
                    and not shared_bytes):
                gx, gy, gz, bx, by, bz = grid, 1, 1, block, 1, 1
            else:
                gx, gy, gz, bx, by, bz, shared_bytes = geometries[grid, block, shared_bytes]
                # The key 1.0 finds what was checked for 1.
                if not (int is type(sum(grid) if type(grid) is tuple else grid)
                        is type(sum(block) if type(block) is tuple else block)):
                    raise Unusual
            if stream is None is selection.stream:
                handle, stream_pointer = 0, None
            elif type(stream or selection.stream) is Stream and stream != 0:
                stream_pointer = c_void_p(handle := stream_handle(device, stream))
            else:
                raise Unusual
{checks}
            if kernel._image is None or driver.forked:
                raise Unusual
            buffer, configuration, pointers = buffers.own
            pack(buffer, 0, gx, gy, gz, bx, by, bz, shared_bytes, handle, {names})
        except UNUSUAL:
            pass
        else:
            status = call({launch_arguments})
            if not status:
                return
            if status not in driver.wrong_context_statuses:
                kernel._fail(status)
        kernel.bind(grid, block, *arguments, shared_bytes=shared_bytes, stream=stream)()

    return launch
"""

_POINTER_CHECK = """\
            if isinstance({a}, OWN):
                if {a}.launch_tag not in accepted_{a} or ({a} := {a}._ptr) % {alignment}:
                    raise Unusual
            elif isinstance({a}, c_void_p):
                {a} = {a}.value or 0
            elif {a} is None:
                {a} = 0
            else:
                tag, {a} = glance_for(type({a}))({a}, handle)
                if tag not in accepted_{a} or {a} % {alignment}:
                    raise Unusual
"""
_VALUE_CHECK = """\
            if not ({condition}):
                raise Unusual
"""
# By pack code. Packing itself raises for a value that is too large, but it would turn a tiny float into zero.
_USUAL_VALUES = {
    "f": "(type({a}) is float or type({a}) is int) and ({a} > 1e-37 or {a} < -1e-37 or not {a})",
    "d": "type({a}) is float or type({a}) is int",
    "?": "type({a}) is bool",
    "s": "type({a}) is bytes and len({a}) == {size}",
}


class _Unusual(Exception):
    pass


_NAMESPACE = {
    "c_void_p": ctypes.c_void_p,
    "glance_for": glance_for,
    "OWN": (Span, DeviceObject),
    "Stream": Stream,
    "selection": selection,
    "stream_handle": stream_handle,
    "Unusual": _Unusual,
    "UNUSUAL": (_Unusual, AttributeError, KeyError, OverflowError, RuntimeError, TypeError, ValueError, struct.error),
}


def _check(parameter: Parameter, name: str) -> str:
    if parameter.is_pointer:
        return _POINTER_CHECK.format(a=name, alignment=parameter.alignment)
    condition = _USUAL_VALUES.get(pack_code(parameter)[-1], "type({a}) is int")
    return _VALUE_CHECK.format(condition=condition.format(a=name, size=parameter.size))


@functools.lru_cache(maxsize=256)
def launch_factory(parameters: tuple[Parameter, ...], launch_arguments: str) -> Callable[..., Callable[..., None]]:
    names = {f"a{n}": parameter for n, parameter in enumerate(parameters)}
    text = _TEMPLATE.format(
        accepted=", ".join(f"accepted_{name}" for name in names),
        names=", ".join(names),
        checks="".join(_check(parameter, name) for name, parameter in names.items()),
        launch_arguments=launch_arguments,
    )
    namespace: dict[str, Any] = dict(_NAMESPACE)
    exec(compile(text, "<pyhip launcher>", "exec"), namespace)
    factory: Callable[..., Callable[..., None]] = namespace["make"]
    return factory


@functools.cache
def call_arguments(launch_arguments: str) -> Callable[..., tuple[object, ...]]:
    """A function that puts a launch's parts in the order that the driver's launch call takes."""
    parts = "function, configuration, pointers, stream_pointer, gx, gy, gz, bx, by, bz, shared_bytes"
    ordering: Callable[..., tuple[object, ...]] = eval(f"lambda {parts}: ({launch_arguments})")
    return ordering
